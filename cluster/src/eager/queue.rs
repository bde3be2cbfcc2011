//! The work of one context that the worker has not answered yet. This file does no I/O.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use tensorweir_runtime_core::{Error, Result};

use super::batch::Batch;
use super::step::{Answer, Entry, Failure, Kind, Step};
use crate::rpc::malformed;

/// Unanswered steps, and their bytes, at which a submitter waits.
pub(super) const MAX_STEPS: usize = 4096;
pub(super) const MAX_BYTES: usize = 64 << 20;
/// Requests on their way. Further steps gather into larger ones, unless a fetch waits behind them.
const WINDOW: usize = 8;
const BATCH_ENTRIES: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
const MAX_UNSEEN: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Queue {
    waiting: VecDeque<Entry>,
    in_flight: VecDeque<Batch>,
    /// The unanswered steps, wherever they are; the fetches among them; and their bytes.
    steps: usize,
    fetches: usize,
    bytes: usize,
    /// Whether releases go now, with no step to ride on.
    flushing: bool,
    unseen: Vec<Arc<Failure>>,
    /// Why the context takes no more work.
    lost: Option<Error>,
}

impl Queue {
    pub(super) fn lost(&self) -> Option<&Error> {
        self.lost.as_ref()
    }

    /// A step above the bound goes alone.
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.steps == 0 || (self.steps < MAX_STEPS && self.bytes + bytes <= MAX_BYTES)
    }

    pub(super) fn has_steps(&self) -> bool {
        self.steps > 0
    }

    pub(super) fn unanswered(&self) -> Vec<Arc<Step>> {
        let sent = self.in_flight.iter().flat_map(Batch::steps);
        sent.chain(self.waiting.iter().filter_map(Entry::step)).cloned().collect()
    }

    pub(super) fn oldest(&self) -> Option<&Batch> {
        self.in_flight.front()
    }

    /// Queues an entry, unless what it needs has failed.
    pub(super) fn push(&mut self, entry: Entry) {
        match &entry {
            Entry::Release { step, .. } if step.failure().is_some() || self.lost.is_some() => return,
            Entry::Release { .. } => {}
            Entry::Step { step, needs, .. } => {
                if let Some(cause) = needs.iter().find_map(|need| need.failure()) {
                    // No output will tell that this step was passed over, so that is news even if the cause
                    // is not.
                    let is_news = step.kind == Kind::Run(0) && cause.is_seen();
                    return self.fail(step, if is_news { Failure::new(cause.see()) } else { cause.clone() });
                }
            }
        }
        self.steps += usize::from(entry.step().is_some());
        self.fetches += usize::from(entry.is_fetch());
        self.bytes += entry.bytes();
        self.waiting.push_back(entry);
    }

    pub(super) fn flush(&mut self) {
        self.flushing = !self.waiting.is_empty();
    }

    pub(super) fn can_send(&self) -> bool {
        let sent_steps = || self.in_flight.iter().map(|batch| batch.steps().count()).sum::<usize>();
        !self.waiting.is_empty()
            && (self.in_flight.len() < WINDOW || self.fetches > 0)
            // A fetch's reply may be refused for its size. That ends the stream, and would leave the fate of
            // later requests unknown.
            && !self.in_flight.back().is_some_and(Batch::has_fetch)
            && (self.flushing || self.steps > sent_steps())
    }

    /// Takes what has queued as the next request, if one is due.
    pub(super) fn send(&mut self) -> Option<&Batch> {
        if !self.can_send() {
            return None;
        }
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < BATCH_ENTRIES
            && let Some(entry) =
                self.waiting.pop_front_if(|next| bytes == 0 || bytes + next.bytes() <= BATCH_BYTES)
        {
            bytes += entry.bytes();
            entries.push(entry);
            // The failure of a later step would take the fetched value with it.
            if entries.last().is_some_and(Entry::is_fetch) {
                break;
            }
        }
        self.flushing &= !self.waiting.is_empty();
        self.in_flight.push_back(Batch { entries, sent: Instant::now() });
        self.in_flight.back()
    }

    /// Takes the reply to the oldest request.
    pub(super) fn answer(&mut self, reply: Bytes) -> Result<()> {
        let answers = self.oldest().ok_or_else(|| malformed("it answers no request"))?.read(reply)?;
        let entries = self.in_flight.pop_front().into_iter().flat_map(|batch| batch.entries);
        for (entry, answer) in entries.filter(|entry| entry.step().is_some()).zip(answers) {
            self.steps -= 1;
            self.fetches -= usize::from(entry.is_fetch());
            self.bytes -= entry.bytes();
            if let Some(step) = entry.step() {
                step.outcome.get_or_init(|| Ok(answer));
            }
        }
        Ok(())
    }

    /// In the oldest request, `done` steps succeeded and the next one failed. Nothing after that has run, so
    /// it is queued again. Gives the step that failed.
    pub(super) fn recover(&mut self, done: usize, error: Error) -> Option<Arc<Step>> {
        let oldest = self.in_flight.pop_front()?;
        let mut rest = oldest.entries.into_iter();
        let mut steps = rest.by_ref().filter_map(|entry| entry.step().cloned());
        for step in steps.by_ref().take(done) {
            step.outcome.get_or_init(|| Ok(Answer::Shapes(Vec::new())));
        }
        let failed = steps.next();
        let later = self.take_all();
        if let Some(step) = &failed {
            self.fail(step, Failure::new(error.context(&step.name)));
        }
        rest.chain(later).for_each(|entry| self.push(entry));
        self.flush();
        failed
    }

    /// Fails all unanswered steps, and refuses new ones.
    pub(super) fn lose(&mut self, error: Error) {
        let failure = Failure::new(self.lost.get_or_insert(error).clone());
        for step in self.take_all().iter().filter_map(Entry::step) {
            self.fail(step, failure.clone());
        }
    }

    /// The first failure that the job has not seen. The others are forgotten.
    pub(super) fn take_unseen(&mut self) -> Option<Error> {
        mem::take(&mut self.unseen)
            .into_iter()
            .find(|failure| !failure.is_seen())
            .map(|failure| failure.see())
    }

    fn fail(&mut self, step: &Step, failure: Arc<Failure>) {
        self.unseen.retain(|earlier| !earlier.is_seen());
        if self.unseen.len() < MAX_UNSEEN && !self.unseen.iter().any(|earlier| Arc::ptr_eq(earlier, &failure))
        {
            self.unseen.push(failure.clone());
        }
        step.outcome.get_or_init(|| Err(failure));
    }

    fn take_all(&mut self) -> Vec<Entry> {
        (self.steps, self.fetches, self.bytes) = (0, 0, 0);
        self.in_flight.drain(..).flat_map(|batch| batch.entries).chain(self.waiting.drain(..)).collect()
    }
}
