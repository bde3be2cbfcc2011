//! A small cache for keys that can only be compared.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::Result;

/// The `LIMIT` values that were used last, the latest first.
pub(super) struct Recent<K, V, const LIMIT: usize>(Mutex<VecDeque<(K, V)>>);

impl<K: PartialEq, V: Clone, const LIMIT: usize> Recent<K, V, LIMIT> {
    /// `make` runs unlocked, so that it holds up no other key. Of two threads that race, the later wins.
    pub(super) fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let mut entries = self.0.lock();
        let found = entries.iter().position(|(other, _)| *other == key).and_then(|at| entries.remove(at));
        let value = match found {
            Some((_, value)) => value,
            None => {
                drop(entries);
                let value = make()?;
                entries = self.0.lock();
                entries.retain(|(other, _)| *other != key);
                entries.truncate(LIMIT - 1);
                value
            }
        };
        entries.push_front((key, value.clone()));
        Ok(value)
    }

    pub(super) fn values(&self) -> Vec<V> {
        self.0.lock().iter().map(|(_, value)| value.clone()).collect()
    }
}

impl<K, V, const LIMIT: usize> Default for Recent<K, V, LIMIT> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
