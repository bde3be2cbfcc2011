//! An `f64` that threads can share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub(super) struct AtomicF64(AtomicU64);

impl AtomicF64 {
    pub(super) fn new(value: f64) -> Self {
        Self(AtomicU64::new(value.to_bits()))
    }

    #[inline]
    pub(super) fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    #[inline]
    pub(super) fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }

    /// Applies `change` atomically, and says whether another writer got in the way.
    #[inline]
    pub(super) fn update(&self, change: impl Fn(f64) -> f64) -> bool {
        let (mut seen, mut contended) = (self.0.load(Relaxed), false);
        loop {
            let wanted = change(f64::from_bits(seen)).to_bits();
            if wanted == seen {
                return contended;
            }
            match self.0.compare_exchange(seen, wanted, Relaxed, Relaxed) {
                Ok(_) => return contended,
                Err(actual) => (seen, contended) = (actual, true),
            }
        }
    }
}
