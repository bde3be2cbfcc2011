//! Wraps each stage: counts and times it, catches its panics and ends it.
//!
//! A record passes a stage in less time than two exact readings of the clock take, and timing one call
//! in many would miss the rare long stall. So every call is timed by the kernel's tick, which costs a
//! few nanoseconds to read. Most calls then see no time pass and a few see a whole tick, which adds up
//! to the right total.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::metrics::StageCells;
use super::{Pass, Stage};
use crate::{Error, ErrorKind, Result};

thread_local! {
    /// Nanoseconds of this thread that some stage or wait has claimed, so that its caller does not.
    static CLAIMED: Cell<u64> = const { Cell::new(0) };
}

/// Runs `work`, and gives its own time and that of the stages and waits within it.
#[inline]
fn timed<R>(work: impl FnOnce() -> R) -> (R, u64, u64) {
    let (started, before) = (tick(), CLAIMED.get());
    let result = work();
    let elapsed = tick().saturating_sub(started);
    let within = CLAIMED.replace(before + elapsed) - before;
    (result, elapsed.saturating_sub(within), within)
}

/// Counts the time of `wait` as the current stage's waiting, not as its work.
pub(super) fn waiting<R>(wait: impl FnOnce() -> R) -> R {
    timed(wait).0
}

#[cfg(target_os = "linux")]
#[inline]
fn tick() -> u64 {
    // SAFETY: a `timespec` is plain integers, and the call writes only to the one that it is given.
    let now = unsafe {
        let mut now = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &raw mut now);
        now
    };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[cfg(not(target_os = "linux"))]
fn tick() -> u64 {
    use std::sync::LazyLock;
    use std::time::Instant;
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

#[derive(Clone)]
pub(super) struct Meter {
    pub(super) kind: &'static str,
    cells: StageCells,
    copies: usize,
}

impl Meter {
    pub(super) fn new(pass: &Pass, position: usize, kind: &'static str) -> Self {
        let cells = pass.context.metrics().pipeline.stage(&pass.pipeline, position, kind);
        let meter = Self { kind, cells, copies: pass.copies };
        meter.set_threads(1);
        meter
    }

    pub(super) fn set_threads(&self, threads: usize) {
        self.cells.parallelism.set(threads.saturating_mul(self.copies) as i64);
    }

    /// Runs some of the stage's work on one of its own threads.
    pub(super) fn work<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (result, busy, _) = timed(|| panic::catch_unwind(AssertUnwindSafe(work)));
        self.cells.busy_nanos.increment_by(busy);
        result.unwrap_or_else(|payload| Err(self.panicked(&*payload)))
    }

    /// A stage that could not start yields that error.
    pub(super) fn wrap<T: Send + 'static>(
        self,
        pass: &Pass,
        stage: Result<impl Iterator<Item = Result<T>> + Send + 'static>,
    ) -> Stage<T> {
        match stage {
            Ok(stage) => Box::new(Metered { stage: Some(stage), meter: self, pass: pass.clone() }),
            Err(error) => Box::new(std::iter::once(Err(error.context(self.kind)))),
        }
    }

    #[cold]
    fn panicked(&self, payload: &(dyn std::any::Any + Send)) -> Error {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::new(ErrorKind::Invalid, format!("the function of a `{}` stage panicked: {text}", self.kind))
    }
}

struct Metered<I> {
    /// Dropped at its end, which frees its files, buffers and threads, and hides what a panic left.
    stage: Option<I>,
    meter: Meter,
    pass: Pass,
}

impl<T, I: Iterator<Item = Result<T>>> Iterator for Metered<I> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        // Checked by every stage, since a filter or a shuffle may ask for any number of elements.
        // Whoever set the flag has gone, so nobody takes this for the end of the data.
        if self.pass.is_stopped() {
            return None;
        }
        let (stage, cells) = (self.stage.as_mut()?, &self.meter.cells);
        let (item, busy, waited) = timed(|| panic::catch_unwind(AssertUnwindSafe(|| stage.next())));
        if busy != 0 || waited != 0 {
            cells.busy_nanos.increment_by(busy);
            cells.waiting_nanos.increment_by(waited);
        }
        let item = item.unwrap_or_else(|payload| Some(Err(self.meter.panicked(&*payload))));
        match item {
            Some(Ok(_)) => cells.elements.increment(),
            _ => self.stage = None,
        }
        item
    }
}
