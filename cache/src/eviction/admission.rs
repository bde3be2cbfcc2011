//! The policy of the memory and the disk tier.

use super::choice::Eviction;
use super::policy::{KReads, Policy};
use super::shadows::Shadows;

/// The rule of K reads, with the K that is hitting most in the simulations.
#[derive(Debug)]
pub(crate) struct Admission {
    /// `None` for LRU, which has no K to choose.
    shadows: Option<Shadows>,
    rule: KReads,
}

impl Admission {
    pub(crate) fn new(eviction: Eviction, capacity: u64) -> Self {
        let shadows = (eviction != Eviction::Lru).then(|| Shadows::new(eviction, capacity));
        Self { shadows, rule: KReads::default() }
    }

    /// Notes a pass over a block that takes `bytes` of the tier, whether it hits or misses.
    pub(crate) fn observe(&mut self, fingerprint: u64, bytes: u64) {
        if let Some(shadows) = &mut self.shadows {
            shadows.read(fingerprint, bytes);
        }
    }

    /// Whether the tier is too small for its data, and yet hits often enough for its room to matter.
    pub(crate) fn is_room_precious(&self) -> bool {
        self.shadows.as_ref().is_some_and(Shadows::is_room_precious)
    }
}

impl Policy for Admission {
    fn admits(&mut self, fingerprint: u64, now: u64, oldest: u64, blocks: usize) -> bool {
        self.rule.needed = self.shadows.as_ref().map_or(1, Shadows::reads_needed);
        self.rule.admits(fingerprint, now, oldest, blocks)
    }
}
