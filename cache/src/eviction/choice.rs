//! The policies that a user can choose from.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind};

/// The rule by which a full cache chooses what to keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Eviction {
    /// Keeps a fixed part of data that is read in epochs, and acts as LRU where that hits more.
    #[default]
    Adaptive,
    /// The block that was read longest ago leaves.
    Lru,
}

impl Eviction {
    /// The values of K to choose from. The first wins ties.
    pub(super) fn candidates(self) -> &'static [u8] {
        match self {
            // Within epochs no block is read 3 times between two reads of another, yet hot blocks and a new
            // dataset soon are. It takes 16 to tell those from several jobs that share their data.
            Self::Adaptive => &[3, 1, 16],
            Self::Lru => &[1],
        }
    }
}

impl FromStr for Eviction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().as_str() {
            "adaptive" => Ok(Self::Adaptive),
            "lru" => Ok(Self::Lru),
            _ => Err(Error::new(
                ErrorKind::Invalid,
                format!("{name:?} is no eviction policy; use adaptive or lru"),
            )),
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Adaptive => "adaptive",
            Self::Lru => "lru",
        })
    }
}
