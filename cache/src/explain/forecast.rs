//! The hit ratio that caches of other sizes would have had on the same reads.

use tensorweir_inspect::Prediction;

use crate::Eviction;
use crate::eviction::Shadows;

/// Sizes double from an eighth of the real one, at most this often.
const MAX_SIZES: usize = 20;

/// All sizes that have not filled up behave alike, so one simulation stands for them. Whenever it is
/// about to overflow, a copy stays behind at that size and it doubles.
#[derive(Debug)]
pub(crate) struct Forecast {
    full: Vec<Shadows>,
    roomy: Shadows,
    read: u64,
}

impl Forecast {
    pub(crate) fn new(eviction: Eviction, capacity: u64) -> Self {
        Self { full: Vec::new(), roomy: Shadows::new(eviction, (capacity / 8).max(1)).predicting(), read: 0 }
    }

    pub(crate) fn read(&mut self, fingerprint: u64, bytes: u64) {
        while self.full.len() < MAX_SIZES && self.roomy.would_overflow(fingerprint, bytes) {
            self.full.push(self.roomy.clone());
            self.roomy.grow();
        }
        self.read = self.read.saturating_add(bytes);
        self.full.iter_mut().chain([&mut self.roomy]).for_each(|shadows| shadows.read(fingerprint, bytes));
    }

    /// By rising size. The last is the size of all that has been read, beyond which more room gains nothing.
    pub(crate) fn predictions(&self) -> Vec<Prediction> {
        let sizes = self.full.iter().map(|shadows| (shadows.capacity(), shadows));
        let least = self.full.last().map_or(0, |largest| largest.capacity() + 1);
        let predict = |(capacity, shadows): (u64, &Shadows)| {
            let mut prediction = Prediction::default();
            prediction.capacity_bytes = capacity;
            prediction.missed_bytes = shadows.missed().min(self.read);
            prediction.hit_ratio = 1.0 - prediction.missed_bytes as f64 / self.read as f64;
            prediction
        };
        sizes
            .chain([(self.roomy.used().max(least), &self.roomy)])
            .filter(|_| self.read > 0)
            .map(predict)
            .collect()
    }
}
