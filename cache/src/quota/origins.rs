//! What each origin's downloads may hold.
//!
//! A block that is being downloaded has pushed a cached one out. Without a limit, an origin that stalls in the
//! middle of many replies would empty the cache, and leave no memory for the other origins.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The bytes that one permit stands for.
const UNIT: u64 = 1 << 10;

/// An origin is near if a request has brought its first block at this rate, its latency included. A cloud's
/// store is ten times slower.
const NEAR_BYTES_PER_SECOND: f64 = 200e6;

pub(crate) struct Origins {
    permits: u32,
    /// By namespace, for as long as anything uses them.
    quotas: Mutex<HashMap<Box<str>, Weak<OriginQuota>>>,
}

#[derive(Debug)]
pub(crate) struct OriginQuota {
    permits: u32,
    downloads: Semaphore,
    /// The bytes that its readers have asked for ahead, and how many readers those are.
    pub(super) ahead: AtomicU64,
    pub(super) readers_ahead: AtomicU64,
    pub(super) is_near: AtomicBool,
}

impl Origins {
    pub(crate) fn new(budget: u64) -> Self {
        Self { permits: (budget / 4 / UNIT).clamp(1, 1 << 28) as u32, quotas: Mutex::default() }
    }

    pub(crate) fn quota(&self, namespace: &str) -> Arc<OriginQuota> {
        let mut quotas = self.quotas.lock();
        if let Some(quota) = quotas.get(namespace).and_then(Weak::upgrade) {
            return quota;
        }
        quotas.retain(|_, quota| quota.strong_count() > 0);
        let quota = Arc::new(OriginQuota {
            permits: self.permits,
            downloads: Semaphore::new(self.permits as usize),
            ahead: AtomicU64::new(0),
            readers_ahead: AtomicU64::new(0),
            is_near: AtomicBool::new(false),
        });
        quotas.insert(namespace.into(), Arc::downgrade(&quota));
        quota
    }
}

impl OriginQuota {
    /// Notes how long a request took to bring its first block.
    pub(crate) fn note_speed(&self, bytes: u64, time: Duration) {
        if bytes as f64 > NEAR_BYTES_PER_SECOND * time.as_secs_f64() {
            self.is_near.store(true, Relaxed);
        }
    }

    /// Waits until the origin may fill `bytes` more. A block that is larger than the limit is downloaded alone.
    pub(crate) async fn admit(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        self.downloads.acquire_many(bytes.div_ceil(UNIT).min(self.permits.into()) as u32).await.ok()
    }
}
