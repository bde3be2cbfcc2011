//! Which blocks a full tier keeps.
//!
//! Blocks stand in LRU order. A missed block replaces the oldest only if it has been read K times, this
//! read included, since the oldest was last read. Under [`Eviction::Adaptive`], simulations of three values
//! of K run beside the tier, and it follows the one that hits most.

mod history;
mod order;
mod shadows;

use std::fmt;
use std::str::FromStr;

use self::history::History;
pub(crate) use self::order::Order;
pub(crate) use self::shadows::Shadows;
use crate::{Error, ErrorKind};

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
    fn candidates(self) -> &'static [u8] {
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

/// The rule, for a tier that keeps its own order.
#[derive(Debug)]
pub(crate) struct Admission {
    shadows: Shadows,
    history: History,
}

impl Admission {
    pub(crate) fn new(eviction: Eviction, capacity: u64) -> Self {
        Self { shadows: Shadows::new(eviction, capacity), history: History::default() }
    }

    /// Notes a pass over a block that takes `bytes` of the tier, whether it hits or misses.
    pub(crate) fn observe(&mut self, fingerprint: u64, bytes: u64) {
        self.shadows.read(fingerprint, bytes);
    }

    /// Whether a missed block may replace the oldest of `blocks`, which was last read at `oldest`.
    pub(crate) fn admits(&mut self, fingerprint: u64, now: u64, oldest: u64, blocks: usize) -> bool {
        self.history.admits(fingerprint, self.shadows.reads_needed(), now, oldest, blocks)
    }
}
