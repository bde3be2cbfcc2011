//! The order in which a tier's blocks leave.

use foldhash::fast::RandomState;
use lru::LruCache;

use super::policy::Policy;

/// Values by id, each with the time of its last read.
type List<T> = LruCache<u64, (T, u64), RandomState>;

/// Blocks that were admitted, and those that only fill room that nothing else needs.
#[derive(Debug, Clone)]
pub(crate) struct Order<T> {
    kept: List<T>,
    /// These leave first, and the newest first. So misses pass through the same few places, and the rest
    /// can still be hit.
    spare: List<T>,
    /// Counts reads.
    now: u64,
    /// Until something has had to leave, everything is admitted.
    has_evicted: bool,
}

/// The block that would leave next.
pub(crate) struct Victim<'a, T> {
    pub(crate) value: &'a T,
    pub(crate) is_admitted: bool,
    /// How many reads there have been since its last.
    pub(crate) age: u64,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        let list = || LruCache::unbounded_with_hasher(RandomState::default());
        Self { kept: list(), spare: list(), now: 0, has_evicted: false }
    }
}

impl<T> Order<T> {
    pub(crate) fn len(&self) -> usize {
        self.kept.len() + self.spare.len()
    }

    pub(super) fn contains(&self, id: u64) -> bool {
        self.kept.contains(&id) || self.spare.contains(&id)
    }

    /// How many reads there have been.
    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    pub(crate) fn tick(&mut self) {
        self.now += 1;
    }

    /// Notes a read of an admitted block, or returns `false` if it is not one.
    pub(crate) fn touch(&mut self, id: u64) -> bool {
        self.tick();
        self.kept.get_mut(&id).map(|(_, read)| *read = self.now).is_some()
    }

    /// Notes a read of a block that is not admitted, and says whether it is now.
    pub(crate) fn admits(&self, policy: &mut impl Policy, fingerprint: u64) -> bool {
        let oldest = [&self.kept, &self.spare]
            .into_iter()
            .filter_map(List::peek_lru)
            .map(|(_, (_, read))| *read)
            .min();
        let oldest = oldest.filter(|_| self.has_evicted);
        oldest.is_none_or(|oldest| policy.admits(fingerprint, self.now, oldest, self.len()))
    }

    pub(crate) fn insert(&mut self, id: u64, value: T, admitted: bool) {
        if admitted { &mut self.kept } else { &mut self.spare }.put(id, (value, self.now));
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        self.spare.pop(&id).or_else(|| self.kept.pop(&id)).map(|(value, _)| value)
    }

    pub(crate) fn next_victim(&self) -> Option<Victim<'_, T>> {
        let (_, (value, read)) = self.spare.peek_mru().or_else(|| self.kept.peek_lru())?;
        Some(Victim { value, is_admitted: self.spare.is_empty(), age: self.now - read })
    }

    pub(crate) fn evict(&mut self) -> Option<T> {
        self.has_evicted = true;
        self.spare.pop_mru().or_else(|| self.kept.pop_lru()).map(|(_, (value, _))| value)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.kept.iter().chain(&self.spare).map(|(&id, _)| id)
    }
}
