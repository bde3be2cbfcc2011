//! How much of the budget each origin's downloads may hold.
//!
//! A block that is being downloaded has pushed a cached one out. Without a limit, an origin that stalls in the
//! middle of many replies would empty the cache, and leave no memory for the other origins.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bytes that one permit stands for.
const UNIT: u64 = 1 << 10;

pub(crate) struct Downloads {
    permits: u32,
    /// By namespace, while any download holds or awaits a permit.
    origins: Mutex<HashMap<Box<str>, Weak<Semaphore>>>,
}

impl Downloads {
    pub(crate) fn new(budget: u64) -> Self {
        Self { permits: (budget / 4 / UNIT).clamp(1, 1 << 28) as u32, origins: Mutex::default() }
    }

    /// Waits until the origin may fill `bytes` more. A block that is larger than the limit is downloaded alone.
    pub(crate) async fn admit(&self, namespace: &str, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let permits = bytes.div_ceil(UNIT).min(self.permits.into()) as u32;
        self.of(namespace).acquire_many_owned(permits).await.ok()
    }

    fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut origins = self.origins.lock();
        if let Some(origin) = origins.get(namespace).and_then(Weak::upgrade) {
            return origin;
        }
        origins.retain(|_, origin| origin.strong_count() > 0);
        let origin = Arc::new(Semaphore::new(self.permits as usize));
        origins.insert(namespace.into(), Arc::downgrade(&origin));
        origin
    }
}
