//! Running reads on blocking threads, a few at a time, and telling a disk that hangs from one that is busy.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::health::{Access, Health};
use super::store::Store;

/// The most reads at once.
const TURNS: u32 = 32;

/// A disk on which no read makes any progress for this long has failed.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

/// After this many such spells on a disk that does make progress, one read goes to the origin instead.
const BUSY_SPELLS: u32 = 10;

pub(super) struct Turns {
    store: Arc<Store>,
    health: Arc<Health>,
    /// A read that hangs keeps its turns, so a dead disk ties up few threads and buffers.
    turns: Arc<Semaphore>,
    bytes_per_turn: u64,
    /// How many reads have a thread.
    running: Arc<AtomicUsize>,
}

impl Turns {
    /// The reads under way may hold `memory` bytes.
    pub(super) fn new(store: Arc<Store>, health: Arc<Health>, memory: u64) -> Self {
        let (turns, bytes_per_turn) = (Semaphore::new(TURNS as usize), (memory / u64::from(TURNS)).max(1));
        Self { store, health, turns: turns.into(), bytes_per_turn, running: Arc::default() }
    }

    /// The result of `read`, which holds `bytes` of memory, unless the disk fails, hangs or is being left alone.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        read: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let mut work = pin!(async {
            let count = (bytes as u64).div_ceil(self.bytes_per_turn).clamp(1, TURNS.into());
            let turns = Arc::clone(&self.turns).acquire_many_owned(count as u32).await.ok()?;
            let (store, running) = (Arc::clone(&self.store), Arc::clone(&self.running));
            let read = move || {
                running.fetch_add(1, Relaxed);
                let outcome = read(&store);
                store.read_progress.fetch_add(1, Relaxed);
                running.fetch_sub(1, Relaxed);
                drop(turns);
                outcome
            };
            // This fails only when the runtime shuts down, which says nothing of the disk.
            tokio::task::spawn_blocking(read).await.ok()
        });
        for _ in 0..BUSY_SPELLS {
            if !self.health.allows(Access::Read) {
                return None;
            }
            let before = self.store.read_progress.load(Relaxed);
            let error = match tokio::time::timeout(STALL_TIMEOUT, &mut work).await {
                Ok(outcome) => match outcome? {
                    Ok(value) => {
                        self.health.succeed(Access::Read);
                        return Some(value);
                    }
                    Err(error) => error,
                },
                Err(_) if self.store.read_progress.load(Relaxed) != before => continue,
                // All of the runtime's threads are taken, which is not the disk's fault.
                Err(_) if self.running.load(Relaxed) == 0 => return None,
                Err(late) => late.into(),
            };
            self.health.fail(Access::Read, &error);
            return None;
        }
        None
    }
}
