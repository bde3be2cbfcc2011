//! Which block leaves when room is needed.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// The rule by which a full cache chooses what to keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Eviction {
    /// The block that was read longest ago leaves.
    #[default]
    Lru,
}

impl FromStr for Eviction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().as_str() {
            "lru" => Ok(Self::Lru),
            _ => Err(Error::new(ErrorKind::Invalid, format!("{name:?} is no eviction policy; use lru"))),
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lru => "lru",
        })
    }
}
