//! The bounded way from fetches to the writer's thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Shared;
use super::entry::Address;
use super::health::Access;
use super::writer::{Claim, Job, Writer};
use crate::FileKey;
use crate::memory::{BOOKKEEPING, Block};

/// The bytes that one place in the queue stands for. Tiny blocks take a whole one, as each costs a file.
const PLACE: u64 = 8 << 10;

/// How many removals may wait. They hold no blocks, so they need not compete with those for places.
const REMOVALS: usize = 1024;

/// How long a flush waits for a writer that gets nowhere.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    shared: Arc<Shared>,
    jobs: Sender<Job>,
    places: Arc<Semaphore>,
    capacity: u64,
    removals: Arc<Semaphore>,
}

impl Queue {
    /// Starts the writer. Blocks that wait for it may hold `memory` bytes.
    pub(super) fn start(shared: Arc<Shared>, budget: Option<u64>, memory: u64) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let writer = Writer::new(Arc::clone(&shared), budget);
        std::thread::Builder::new().name("weir-disk".into()).spawn(move || writer.run(inbox))?;
        let capacity = (memory / PLACE.min(shared.block_size + BOOKKEEPING)).clamp(1, 1 << 17);
        let removals = Arc::new(Semaphore::new(REMOVALS));
        Ok(Self { shared, jobs, places: Arc::new(Semaphore::new(capacity as usize)), capacity, removals })
    }

    /// Queues a block, unless there is no room.
    pub(super) fn store(&self, block: &Arc<Block>, claim: Claim) -> bool {
        let place = self.place(block.bytes().len() as u64);
        place.is_some_and(|place| self.jobs.send(Job::Store(Arc::clone(block), claim, place)).is_ok())
    }

    /// Queues the removal of a version, unless there is no room. Then its blocks leave by age.
    pub(super) fn remove(&self, file: &FileKey) {
        if let Some(place) = Arc::clone(&self.removals).try_acquire_owned().ok().or_else(|| self.place(1)) {
            let _ = self.jobs.send(Job::Remove(file.clone(), place));
        }
    }

    /// Queues marking a block as read, unless there is no room.
    pub(super) fn touch(&self, address: Address) {
        if let Some(place) = self.place(1) {
            let _ = self.jobs.send(Job::Touch(address, place));
        }
    }

    /// Waits for the jobs that are queued now, and says whether they were done.
    pub(super) async fn flush(&self) -> bool {
        let (done, answer) = mpsc::sync_channel(1);
        let shared = Arc::clone(&self.shared);
        let wait = move || {
            loop {
                let before = shared.progress.load(Relaxed);
                match answer.recv_timeout(PATIENCE) {
                    Err(RecvTimeoutError::Timeout) if shared.progress.load(Relaxed) != before => {}
                    Err(RecvTimeoutError::Timeout) => {
                        shared.health.fail(Access::Write, &io::ErrorKind::TimedOut.into());
                        return false;
                    }
                    outcome => return outcome.is_ok(),
                }
            }
        };
        self.jobs.send(Job::Flush(done)).is_ok() && tokio::task::spawn_blocking(wait).await.unwrap_or(false)
    }

    fn place(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.places).try_acquire_many_owned(bytes.div_ceil(PLACE).min(self.capacity) as u32).ok()
    }
}
