//! The question that every tier and simulation puts to its policy, and the rule that answers it.

use super::history::History;

/// Decides whether a full tier takes a missed block.
pub(crate) trait Policy {
    /// Whether the block that is read `now` may replace the oldest of `blocks`, which was last read at `oldest`.
    /// Time may have any unit.
    fn admits(&mut self, fingerprint: u64, now: u64, oldest: u64, blocks: usize) -> bool;
}

/// Admits a block that has had `needed` reads since the oldest block was last read.
#[derive(Debug, Clone, Default)]
pub(super) struct KReads {
    pub(super) needed: u8,
    history: History,
}

impl Policy for KReads {
    fn admits(&mut self, fingerprint: u64, now: u64, oldest: u64, blocks: usize) -> bool {
        self.history.admits(fingerprint, self.needed, now, oldest, blocks)
    }
}
