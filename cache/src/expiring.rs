//! An LRU cache whose entries expire, which holds the results of `stat`.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

use crate::{Clock, Result};

/// Large caches are split so that threads seldom meet. Small ones keep one exact order.
const SHARDS: usize = 64;
const SMALLEST_SHARD: usize = 256;

/// How many keys a walk sees before it lets others have the lock.
const STRIDE: usize = 128;

/// A bounded map whose values are trusted for a while. A hit renews an entry's recency but not its age.
///
/// An expired entry stays until it is replaced or evicted, so that [`peek`](Self::peek) can still tell
/// what was last seen.
pub struct ExpiringLru<K, V> {
    shards: Box<[Mutex<Shard<K, V>>]>,
    shard_limit: usize,
    hasher: RandomState,
    is_indexed: fn(&V) -> bool,
    max_age: Duration,
    clock: Arc<dyn Clock>,
}

struct Shard<K, V> {
    /// Each value with the time at which it was known to be true.
    entries: LruCache<K, (V, Instant), RandomState>,
    /// The keys of those that are indexed.
    index: BTreeSet<K>,
    /// Computations whose results may still be shared and stored, oldest first.
    running: HashMap<K, Vec<Computation<V>>, RandomState>,
    /// When something was last removed. What was observed before may be what was removed.
    last_removal: Option<Instant>,
}

#[derive(Clone)]
struct Computation<V> {
    started: Instant,
    outcome: Shared<oneshot::Receiver<Result<V>>>,
}

impl<K: Hash + Ord + Clone, V: Clone> ExpiringLru<K, V> {
    /// A cache that trusts a value up to and including `max_age`, or never if that is 0, and holds at
    /// most `max_entries`, or any number if that is 0.
    pub fn new(max_age: Duration, max_entries: usize, clock: Arc<dyn Clock>) -> Self {
        let limit = if max_entries == 0 { usize::MAX } else { max_entries };
        let count = (limit / SMALLEST_SHARD).clamp(1, SHARDS);
        let shard = |_| {
            let entries = LruCache::unbounded_with_hasher(RandomState::default());
            Mutex::new(Shard {
                entries,
                index: BTreeSet::new(),
                running: HashMap::default(),
                last_removal: None,
            })
        };
        let shards = (0..count).map(shard).collect();
        Self {
            shards,
            shard_limit: limit / count,
            hasher: RandomState::default(),
            is_indexed: |_| false,
            max_age,
            clock,
        }
    }

    /// From now on, keeps the keys of the values that `is_indexed` in order, for [`visit_keys`](Self::visit_keys).
    #[must_use]
    #[doc(hidden)]
    pub fn indexing(self, is_indexed: fn(&V) -> bool) -> Self {
        Self { is_indexed, ..self }
    }

    /// How many keys are indexed.
    #[doc(hidden)]
    pub fn indexed_len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().index.len()).sum()
    }

    /// Shows the indexed keys `after` one, in several runs that each rise. A break skips the rest of its run.
    ///
    /// Other callers wait for a few keys at most. `visit` must not call this cache.
    #[doc(hidden)]
    pub fn visit_keys(&self, after: Option<&K>, mut visit: impl FnMut(&K) -> ControlFlow<()>) {
        for shard in &self.shards {
            let mut start = after.cloned().map_or(Bound::Unbounded, Bound::Excluded);
            loop {
                let shard = shard.lock();
                let mut keys = shard.index.range((start, Bound::Unbounded)).take(STRIDE);
                let last = keys.try_fold(None, |_, key| visit(key).map_continue(|()| Some(key)));
                let ControlFlow::Continue(Some(last)) = last else { break };
                start = Bound::Excluded(last.clone());
                MutexGuard::unlock_fair(shard);
            }
        }
    }

    /// The value, unless it has expired.
    pub fn get(&self, key: &K) -> Option<V> {
        self.get_in(&mut self.shard(key).lock(), key, self.clock.now())
    }

    /// The value and its age, expired or not. Its recency stays as it is.
    #[doc(hidden)]
    pub fn peek(&self, key: &K) -> Option<(V, Duration)> {
        let (value, observed) = self.shard(key).lock().entries.peek(key).cloned()?;
        Some((value, self.clock.now().saturating_duration_since(observed)))
    }

    /// The value, expired or not, if it was known to be true at `time` or later.
    #[doc(hidden)]
    pub fn peek_since(&self, key: &K, time: Instant) -> Option<V> {
        let shard = self.shard(key).lock();
        shard.entries.peek(key).filter(|(_, observed)| *observed >= time).map(|(value, _)| value.clone())
    }

    /// Stores a value that is true now. A computation under way will not replace it.
    pub fn insert(&self, key: K, value: V) {
        let mut shard = self.shard(&key).lock();
        shard.running.remove(&key);
        self.store(&mut shard, key, value, self.clock.now());
    }

    /// Stores a value that was true at `observed`, such as the start of a listing, unless something
    /// newer is known or the key may have been removed since.
    #[doc(hidden)]
    pub fn insert_observed(&self, key: K, value: V, observed: Instant) {
        let mut shard = self.shard(&key).lock();
        if shard.last_removal.is_none_or(|removal| removal < observed) {
            self.store(&mut shard, key, value, observed);
        }
    }

    /// Forgets a key, and says whether it had a value. A computation under way will not bring it back.
    pub fn remove(&self, key: &K) -> bool {
        self.shard(key).lock().remove(key, self.clock.now())
    }

    /// As [`remove`](Self::remove), if the key has a value that is `unwanted`.
    #[doc(hidden)]
    pub fn remove_if(&self, key: &K, unwanted: impl FnOnce(&V) -> bool) -> bool {
        let mut shard = self.shard(key).lock();
        shard.entries.peek(key).is_some_and(|(value, _)| unwanted(value))
            && shard.remove(key, self.clock.now())
    }

    /// Forgets every key.
    pub fn clear(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.entries.clear();
            shard.index.clear();
            shard.running.clear();
            shard.last_removal = Some(self.clock.now());
        }
    }

    /// Shows each key with its value and age, in no order. `visit` must not call this cache.
    #[doc(hidden)]
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V, Duration)) {
        let now = self.clock.now();
        for shard in &self.shards {
            for (key, (value, observed)) in &shard.lock().entries {
                visit(key, value, now.saturating_duration_since(*observed));
            }
        }
    }

    /// The value, computed if it is missing or has expired. Failures are not stored.
    ///
    /// A value's age runs from the start of its computation. Callers share a computation while it is
    /// young enough for them, so none gets a value that was older than the limit when it asked. If the
    /// caller who computes is cancelled, another takes over. No lock is held while computing.
    pub async fn get_or_compute<F>(&self, key: &K, compute: impl FnOnce() -> F) -> Result<V>
    where
        F: Future<Output = Result<V>>,
    {
        self.get_or_compute_if(key, |_| true, compute).await
    }

    /// As [`get_or_compute`](Self::get_or_compute), but a stored value must also `suffice`.
    #[doc(hidden)]
    pub async fn get_or_compute_if<F>(
        &self,
        key: &K,
        suffice: impl Fn(&V) -> bool,
        compute: impl FnOnce() -> F,
    ) -> Result<V>
    where
        F: Future<Output = Result<V>>,
    {
        let asked = self.clock.now();
        let (sender, mine) = loop {
            let theirs = {
                let mut shard = self.shard(key).lock();
                if let Some(value) = self.get_in(&mut shard, key, asked).filter(&suffice) {
                    return Ok(value);
                }
                let running = shard.running.entry(key.clone()).or_default();
                match running.last().filter(|newest| self.is_fresh(newest.started, asked)) {
                    Some(newest) => newest.outcome.clone(),
                    None => {
                        let (sender, receiver) = oneshot::channel();
                        let mine = Computation { started: self.clock.now(), outcome: receiver.shared() };
                        running.push(mine.clone());
                        break (sender, mine);
                    }
                }
            };
            if let Ok(outcome) = theirs.await {
                return outcome;
            }
        };
        let mut turn = Turn { cache: self, key, mine, value: None };
        let outcome = compute().await;
        turn.value = outcome.as_ref().ok().cloned();
        drop(turn);
        let _ = sender.send(outcome.clone());
        outcome
    }

    fn shard(&self, key: &K) -> &Mutex<Shard<K, V>> {
        &self.shards[self.hasher.hash_one(key) as usize % self.shards.len()]
    }

    fn is_fresh(&self, observed: Instant, now: Instant) -> bool {
        !self.max_age.is_zero() && now.saturating_duration_since(observed) <= self.max_age
    }

    fn get_in(&self, shard: &mut Shard<K, V>, key: &K, now: Instant) -> Option<V> {
        let (value, observed) = shard.entries.get(key)?;
        self.is_fresh(*observed, now).then(|| value.clone())
    }

    fn store(&self, shard: &mut Shard<K, V>, key: K, value: V, observed: Instant) {
        let old = shard.entries.peek(&key);
        if old.is_some_and(|(_, known)| *known > observed) {
            return;
        }
        match (old.is_some_and(|(old, _)| (self.is_indexed)(old)), (self.is_indexed)(&value)) {
            (false, true) => _ = shard.index.insert(key.clone()),
            (true, false) => _ = shard.index.remove(&key),
            _ => {}
        }
        shard.entries.put(key, (value, observed));
        if shard.entries.len() > self.shard_limit
            && let Some((oldest, _)) = shard.entries.pop_lru()
        {
            shard.index.remove(&oldest);
        }
    }
}

impl<K: Hash + Ord, V> Shard<K, V> {
    fn remove(&mut self, key: &K, now: Instant) -> bool {
        self.running.remove(key);
        self.last_removal = Some(now);
        self.index.remove(key);
        self.entries.pop(key).is_some()
    }
}

/// Ends a computation however its caller ends, and stores its value if that is still wanted.
struct Turn<'a, K: Hash + Ord + Clone, V: Clone> {
    cache: &'a ExpiringLru<K, V>,
    key: &'a K,
    mine: Computation<V>,
    value: Option<V>,
}

impl<K: Hash + Ord + Clone, V: Clone> Drop for Turn<'_, K, V> {
    fn drop(&mut self) {
        let mut shard = self.cache.shard(self.key).lock();
        let Some(running) = shard.running.get_mut(self.key) else { return };
        let Some(at) = running.iter().position(|other| other.outcome.ptr_eq(&self.mine.outcome)) else {
            return;
        };
        running.remove(at);
        if running.is_empty() {
            shard.running.remove(self.key);
        }
        if let Some(value) = self.value.take() {
            self.cache.store(&mut shard, self.key.clone(), value, self.mine.started);
        }
    }
}

impl<K, V> fmt::Debug for ExpiringLru<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExpiringLru").field("max_age", &self.max_age).finish_non_exhaustive()
    }
}
