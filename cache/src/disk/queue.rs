//! The bounded way from readers to the writer's thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::health::{Access, Health};
use super::store::Store;
use super::writer::{Job, Writer};

/// The least that a job counts for, since it holds a key and a block's bookkeeping too.
const LEAST_COST: u64 = 512;

/// The most bytes that may wait, however large the memory is.
const MAX_CAPACITY: u64 = 1 << 30;

/// How many jobs without bytes may wait. They need not compete with blocks for room.
const SMALL_JOBS: usize = 4096;

/// How long a job is waited for while the writer gets nowhere.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    store: Arc<Store>,
    health: Arc<Health>,
    jobs: Sender<Job>,
    /// A permit for each byte.
    room: Arc<Semaphore>,
    capacity: u64,
    small_jobs: Arc<Semaphore>,
}

impl Queue {
    /// Starts the writer. Blocks that wait for it may hold `memory` bytes.
    pub(super) fn start(writer: Writer, memory: u64) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let (store, health) = (Arc::clone(&writer.store), Arc::clone(&writer.health));
        std::thread::Builder::new().name("weir-disk".into()).spawn(move || writer.run(&inbox))?;
        let capacity = memory.clamp(1, MAX_CAPACITY);
        let (room, small_jobs) = (Semaphore::new(capacity as usize), Semaphore::new(SMALL_JOBS));
        Ok(Self { store, health, jobs, room: room.into(), capacity, small_jobs: small_jobs.into() })
    }

    /// Room for a job that holds `bytes`, if there is any. One that is larger than the queue takes all of it.
    pub(super) fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let cost = (bytes as u64).max(LEAST_COST).min(self.capacity);
        Arc::clone(&self.room).try_acquire_many_owned(cost as u32).ok()
    }

    /// Room for a job that holds no bytes.
    pub(super) fn reserve_small(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.small_jobs).try_acquire_owned().ok().or_else(|| self.reserve(0))
    }

    pub(super) fn send(&self, job: Job) {
        // The writer ends only when the queue is dropped.
        let _ = self.jobs.send(job);
    }

    /// Waits for the jobs that are queued now, and says whether they were done. With `saves_reads`, the times of
    /// reads are written down too.
    pub(super) async fn flush(&self, saves_reads: bool) -> bool {
        let (done, answer) = mpsc::sync_channel(1);
        self.send(Job::Flush { saves_reads, done });
        let (store, health) = (Arc::clone(&self.store), Arc::clone(&self.health));
        // The writer's first job is to load the index, which counts as reading.
        let progress = move || {
            store.write_progress.load(Relaxed)
                + if store.is_loaded() { 0 } else { store.read_progress.load(Relaxed) }
        };
        // On a thread, so that the timeout is in real time even where a test has paused tokio's clock.
        let wait = move || {
            loop {
                let before = progress();
                match answer.recv_timeout(STALL_TIMEOUT) {
                    Err(RecvTimeoutError::Timeout) if progress() != before => {}
                    Err(RecvTimeoutError::Timeout) => {
                        health.fail(Access::Write, &io::ErrorKind::TimedOut.into());
                        return false;
                    }
                    outcome => return outcome.is_ok(),
                }
            }
        };
        tokio::task::spawn_blocking(wait).await.unwrap_or(false)
    }
}
