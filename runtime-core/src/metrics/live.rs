//! What a snapshot lists for as long as it exists.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Values in the order of their arrival, which this does not keep alive.
pub(crate) struct Live<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Live<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Live<T> {
    /// Lists `value` until the last clone of the result is dropped.
    pub(crate) fn add(&self, value: T) -> Arc<T> {
        let (value, mut all) = (Arc::new(value), self.0.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&value));
        value
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
