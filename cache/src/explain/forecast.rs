//! The hit ratio that caches of other sizes would have had on the same reads.
//!
//! The models know nothing of plans or read-ahead. Their sample knows the size of the data only to a few percent.
//! So where the hit ratio jumps, as LRU's does at the size of ordered epochs, a size that close may fall on the
//! wrong side.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use tensorweir_inspect::Prediction;

use super::model::{Model, Read};
use crate::Eviction;

/// Sizes double from this part of the real one.
const FIRST_SHARE: u64 = 4096;
/// A size is given up once it is less than this part of both the data and the real one.
const LEAST_SHARE: u64 = 32;
/// Sizes below this part of the real one make do with the sample of the largest, so that they cost hits little.
const EXACT_SHARE: u64 = 8;
const MAX_SIZES: usize = 20;

/// All sizes that have not filled up behave alike, so one model stands for them. Whenever it is about to overflow,
/// a copy stays behind at that size and it doubles.
#[derive(Debug)]
pub(crate) struct Forecast {
    eviction: Eviction,
    capacity: u64,
    /// The lowest of the models' levels, so that a read which none of them samples takes no lock.
    level: AtomicU32,
    models: Mutex<Models>,
}

#[derive(Debug)]
struct Models {
    full: Vec<Model>,
    roomy: Model,
}

impl Forecast {
    pub(crate) fn new(eviction: Eviction, capacity: u64) -> Self {
        let models = Models { full: Vec::new(), roomy: Model::new(capacity, FIRST_SHARE.ilog2()) };
        Self { eviction, capacity, level: AtomicU32::new(0), models: Mutex::new(models) }
    }

    /// Whether reads of the cell with this fingerprint are of any use.
    pub(crate) fn samples(&self, fingerprint: u64) -> bool {
        fingerprint.leading_zeros() >= self.level.load(Relaxed)
    }

    pub(crate) fn read(&self, read: &Read) {
        let Models { full, roomy } = &mut *self.models.lock();
        while full.len() < MAX_SIZES && roomy.would_overflow(read) {
            let least = roomy.used().min(self.capacity) / LEAST_SHARE;
            full.retain(|model| model.capacity() >= least);
            full.push(roomy.filled(self.eviction));
            roomy.grow();
        }
        roomy.read(read);
        for model in full.iter_mut() {
            if model.capacity() < self.capacity / EXACT_SHARE {
                model.thin_to(roomy.level());
            }
            model.read(read);
        }
        self.level.store(full.iter().map(Model::level).fold(roomy.level(), u32::min), Relaxed);
    }

    /// By rising size, when readers have been given `read` bytes. The last is the size of all that has been read,
    /// beyond which more room gains nothing.
    pub(crate) fn predictions(&self, read: u64) -> Vec<Prediction> {
        let Models { full, roomy } = &*self.models.lock();
        let least = full.last().map_or(0, |largest| largest.capacity() + 1);
        let predict = |(capacity, model): (u64, &Model)| {
            let mut prediction = Prediction::default();
            prediction.capacity_bytes = capacity;
            prediction.missed_bytes = model.missed().min(read);
            prediction.hit_ratio = 1.0 - prediction.missed_bytes as f64 / read as f64;
            prediction
        };
        let smallest = roomy.used().min(self.capacity) / LEAST_SHARE;
        let sizes = full.iter().map(|model| (model.capacity(), model)).filter(|&(size, _)| size >= smallest);
        sizes.chain([(roomy.used().max(least), roomy)]).filter(|_| read > 0).map(predict).collect()
    }
}
