//! Why a block had to come from the origin.

use parking_lot::Mutex;

use super::Cause;
use crate::key::BlockKey;

const WAYS: usize = 4;
const VERSION_BITS: u32 = 12;
const VERSION_MASK: u32 = (1 << VERSION_BITS) - 1;
/// In the place of a version.
const DAMAGED: u32 = 0;
const EVICTED: u32 = 1;

/// Which blocks have been in memory, in four bytes each. A block that it forgets counts as read for the
/// first time again.
#[derive(Debug)]
pub(crate) struct Causes {
    /// Each entry is a tag of the block's place above a tag of its version, or 0.
    entries: Mutex<Vec<u32>>,
}

impl Causes {
    pub(crate) fn new(budget: u64) -> Self {
        let entries = (budget / 1024).clamp(1 << 18, 1 << 24) as usize;
        Self { entries: Mutex::new(vec![0; entries.next_multiple_of(WAYS)]) }
    }

    /// Notes that a block has arrived, and says why it was missing.
    pub(crate) fn arrived(&self, key: &BlockKey) -> Cause {
        let version = (key.fingerprint() as u32 & VERSION_MASK).max(EVICTED + 1);
        match self.replace(key, version) {
            None => Cause::FirstRead,
            Some(DAMAGED) => Cause::Damaged,
            Some(EVICTED) => Cause::Evicted,
            Some(old) if old == version => Cause::Capacity,
            Some(_) => Cause::Changed,
        }
    }

    pub(crate) fn damaged(&self, key: &BlockKey) {
        self.replace(key, DAMAGED);
    }

    pub(crate) fn evicted(&self, key: &BlockKey) {
        self.replace(key, EVICTED);
    }

    fn replace(&self, key: &BlockKey, version: u32) -> Option<u32> {
        let place = key.place();
        let tag = ((place >> 44) as u32).max(1);
        let mut entries = self.entries.lock();
        let start = place as usize % (entries.len() / WAYS) * WAYS;
        let set = &mut entries[start..start + WAYS];
        let known = set.iter().position(|entry| entry >> VERSION_BITS == tag);
        let old = known.map(|way| set[way] & VERSION_MASK);
        // In a full set only the last way is replaced, or epochs would sweep all the others out unseen.
        let way = known.or_else(|| set.iter().position(|&entry| entry == 0)).unwrap_or(WAYS - 1);
        set[way] = tag << VERSION_BITS | version;
        old
    }
}
