//! Runs a stage on threads of its own, behind a bounded queue.
//!
//! The threads take turns to read the input, so it is read in order, and then work side by side.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};

use super::meter::{Meter, waiting};
use super::{Pass, Stage, within};
use crate::thread::Thread;
use crate::{Context, Result};

pub(super) const MAX_THREADS: usize = 1024;

/// From this capacity on, a full queue is refilled in runs, not with a wake-up for each element.
const LONG_QUEUE: usize = 32;

/// When a result may leave the queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Release {
    InTurn,
    WhenReady,
}

pub(super) struct Workers<U> {
    queue: Arc<Queue<U>>,
    stop: Arc<AtomicBool>,
    threads: Vec<Thread<()>>,
}

struct Queue<U> {
    state: Mutex<State<U>>,
    /// Bounds the elements being read, worked on and waiting, together.
    capacity: usize,
    room: Condvar,
    ready: Condvar,
}

struct State<U> {
    /// In the order of the input.
    slots: VecDeque<Slot<U>>,
    issued: u64,
    /// No more input is to be read.
    closed: bool,
}

struct Slot<U> {
    ticket: u64,
    result: Option<(Result<U>, Release)>,
}

impl<U: Send + 'static> Workers<U> {
    /// Applies `work` to the elements of `input`. An error is always released in its turn.
    pub(super) fn start<T: 'static>(
        pass: &Pass,
        meter: &Meter,
        threads: usize,
        capacity: usize,
        input: impl FnOnce(&Pass) -> Stage<T>,
        work: impl Fn(&Context, T) -> Result<(U, Release)> + Send + Sync + 'static,
    ) -> Result<Self> {
        meter.set_threads(within("the number of parallel calls", threads, MAX_THREADS)?);
        let state = Mutex::new(State { slots: VecDeque::new(), issued: 0, closed: false });
        let queue = Arc::new(Queue { state, capacity, room: Condvar::new(), ready: Condvar::new() });
        let mut workers = Self { queue, stop: Arc::default(), threads: Vec::new() };
        let shared = Arc::new((Mutex::new(input(&pass.until(&workers.stop))), work));
        for _ in 0..threads {
            let (queue, shared) = (Arc::clone(&workers.queue), Arc::clone(&shared));
            let (context, name, meter) =
                (pass.context.clone(), format!("weir-{}", meter.kind), meter.clone());
            workers.threads.push(pass.context.spawn(name, move || {
                let (input, work) = &*shared;
                while let Some((ticket, item)) = queue.admit(input, &meter) {
                    queue.finish(ticket, item.and_then(|item| meter.work(|| work(&context, item))));
                }
            })?);
        }
        Ok(workers)
    }
}

impl<U> Queue<U> {
    /// Waits for room, then reads an element and gives it a slot.
    fn admit<T>(&self, input: &Mutex<Stage<T>>, meter: &Meter) -> Option<(u64, Result<T>)> {
        // Only its holder adds slots, so the room stays free while the input is read.
        let mut input = input.lock();
        let mut state = self.state.lock();
        self.room.wait_while(&mut state, |state| !state.closed && state.slots.len() >= self.capacity);
        if state.closed {
            return None;
        }
        drop(state);
        let item = meter.work(|| input.next().transpose()).transpose();
        let mut state = self.state.lock();
        let Some(item) = item else {
            state.closed = true;
            self.ready.notify_one();
            return None;
        };
        let ticket = state.issued;
        state.issued += 1;
        state.slots.push_back(Slot { ticket, result: None });
        Some((ticket, item))
    }

    fn finish(&self, ticket: u64, result: Result<(U, Release)>) {
        let release = result.as_ref().map_or(Release::InTurn, |(_, release)| *release);
        let mut state = self.state.lock();
        state.closed |= result.is_err();
        if let Some(slot) = state.slots.iter_mut().rfind(|slot| slot.ticket == ticket) {
            slot.result = Some((result.map(|(value, _)| value), release));
        }
        drop(state);
        self.ready.notify_one();
    }
}

impl<U> State<U> {
    fn releasable(&self) -> Option<usize> {
        self.slots.iter().enumerate().position(|(index, slot)| {
            slot.result.as_ref().is_some_and(|(_, release)| index == 0 || *release == Release::WhenReady)
        })
    }
}

impl<U> Iterator for Workers<U> {
    type Item = Result<U>;

    fn next(&mut self) -> Option<Result<U>> {
        let Queue { state, capacity, room, ready } = &*self.queue;
        let mut state = state.lock();
        loop {
            if let Some(index) = state.releasable() {
                let (result, _) = state.slots.remove(index)?.result?;
                if *capacity < LONG_QUEUE || state.slots.len() <= capacity / 2 {
                    drop(state);
                    room.notify_one();
                }
                return Some(result);
            }
            if state.closed && state.slots.is_empty() {
                return None;
            }
            room.notify_one();
            waiting(|| ready.wait(&mut state));
        }
    }
}

impl<U> Drop for Workers<U> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.queue.state.lock().closed = true;
        self.queue.room.notify_all();
        for thread in self.threads.drain(..) {
            // The threads turn panics into results, and nobody wants those any more.
            let _ = thread.join();
        }
    }
}
