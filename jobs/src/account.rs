//! Where one rank's figures are entered.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::identity::Identity;
use crate::loaders::Marks;
use crate::record::{End, Record};
use crate::timeline::{Point, now_ms};
use crate::timesheet::{Activity, Timesheet};
use crate::totals::{Figures, Totals};
use crate::working_set::{Footprint, Place};

const MAX_VALUES: usize = 256;
const MAX_VALUE_NAME_BYTES: usize = 256;
/// Evictions are told apart for this many other accounts.
const MAX_VICTIMS: usize = 64;
/// Steps that are marked one by one are entered together at this interval.
const BATCH_MS: u64 = 50;

/// Adds figures that a component of this process counts for itself to the process's own account.
pub trait Probe: Send + Sync {
    /// Adds all that it has counted so far.
    fn add_to(&self, totals: &mut Totals);
}

pub(crate) type Probes = Arc<Mutex<Vec<Weak<dyn Probe>>>>;

/// Where bytes came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The memory tier.
    Memory,
    /// The disk tier.
    Disk,
    /// The tier that machines share.
    Shared,
    /// The origin.
    Origin,
}

/// Why a block had to come from the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// This process has not had that part of that file.
    FirstRead,
    /// It has had the block, and could not keep it.
    Capacity,
    /// It has had that part of another version.
    Changed,
    /// The stored copy failed its checks.
    Damaged,
    /// The file has no signature.
    NotCacheable,
    /// Someone asked for the file to be evicted.
    Evicted,
}

/// The figures of one rank of one job. Clones refer to the same account.
#[derive(Clone)]
pub struct Account(Arc<Inner>);

struct Inner {
    id: u64,
    reader_key: u64,
    job_key: u64,
    /// By [`Source`] and by [`Miss`]. Apart from the rest, so that a hit takes no lock.
    bytes: [AtomicU64; 4],
    missed: [AtomicU64; 6],
    timesheet: Timesheet,
    is_current: AtomicBool,
    holds: AtomicUsize,
    /// Only the process's own account has any.
    probes: Option<Probes>,
    state: Mutex<State>,
}

struct State {
    record: Record,
    /// The figures that have no other place.
    counted: Totals,
    /// What had been done when steps last arrived.
    charged: Point,
    /// When the timeline was last brought up to date.
    sampled_ms: u64,
    /// Steps that wait to be entered.
    batch: Marks,
}

/// Keeps an account open whose process cannot be watched, for as long as its client is connected.
#[derive(Debug)]
pub struct Hold(Account);

impl Account {
    pub(crate) fn new(identity: Identity, reader_key: u64, job_key: u64, probes: Option<Probes>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, time_ms) = (NEXT_ID.fetch_add(1, Relaxed), now_ms());
        let record = Record { is_own: probes.is_some(), ..Record::new(id, identity, time_ms) };
        // The probes may have counted for an earlier account.
        let mut earlier = Totals::default();
        probe(probes.as_ref(), &mut earlier);
        let counted = earlier.combine(&earlier, |figure, _| -figure);
        let charged = record.timeline.first().clone();
        Self(Arc::new(Inner {
            id,
            reader_key,
            job_key,
            bytes: Default::default(),
            missed: Default::default(),
            timesheet: Timesheet::new(Instant::now),
            is_current: AtomicBool::new(true),
            holds: AtomicUsize::new(0),
            probes,
            state: Mutex::new(State {
                record,
                counted,
                charged,
                sampled_ms: time_ms,
                batch: Marks::default(),
            }),
        }))
    }

    /// Never 0, and no other account's.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The same for all accounts of one process and its workers, whose reads follow the same plans.
    pub fn reader_key(&self) -> u64 {
        self.0.reader_key
    }

    /// The same for all ranks of one job, which together get one share of the cache.
    pub fn job_key(&self) -> u64 {
        self.0.job_key
    }

    /// The job's name.
    pub fn name(&self) -> String {
        self.state().record.identity.name.clone()
    }

    /// Whether its client's reads still belong here. If not, [`Accounts`](crate::Accounts) has another for them.
    pub fn is_current(&self) -> bool {
        self.0.is_current.load(Relaxed)
    }

    /// See [`Hold`].
    pub fn hold(&self) -> Hold {
        self.0.holds.fetch_add(1, Relaxed);
        Hold(self.clone())
    }

    /// Where its readers' waits and its requests are timed.
    pub fn timesheet(&self) -> &Timesheet {
        &self.0.timesheet
    }

    /// Counts bytes that a reader got.
    pub fn count_read(&self, source: Source, bytes: u64) {
        self.0.bytes[source as usize].fetch_add(bytes, Relaxed);
    }

    /// Counts bytes that a reader got from the origin.
    pub fn count_miss(&self, miss: Miss, bytes: u64) {
        self.count_read(Source::Origin, bytes);
        self.0.missed[miss as usize].fetch_add(bytes, Relaxed);
    }

    /// Adds to any other figure.
    pub fn count(&self, add: impl FnOnce(&mut Totals)) {
        add(&mut self.state().counted);
    }

    /// Notes that a block is among those that it reads.
    pub fn note_use(&self, place: &Place, size: Footprint) {
        Arc::make_mut(&mut self.state().record.read).add(place, size);
    }

    /// Notes a file that it has been told of, and so may read.
    pub fn note_listed(&self, place: &Place, size: Footprint) {
        Arc::make_mut(&mut self.state().record.listed).add(place, size);
    }

    /// Notes that `done` of the `length` items of its plan have been read.
    pub fn note_plan(&self, done: u64, length: u64) {
        self.state().record.plan_progress = Some(done as f64 / length.max(1) as f64);
    }

    /// Notes that a block which the account `victim` had read last has left memory for one of this account's.
    pub fn note_eviction(&self, victim: u64, bytes: u64) {
        let evicted = &mut self.state().record.evicted;
        *evicted.entry(victim).or_default() += bytes;
        if evicted.len() > MAX_VICTIMS {
            evicted.pop_first();
        }
    }

    /// Keeps the latest of one of the job's own figures, such as its loss.
    pub fn report(&self, name: &str, value: f64) {
        let values = &mut self.state().record.values;
        if name.len() <= MAX_VALUE_NAME_BYTES && (values.len() < MAX_VALUES || values.contains_key(name)) {
            values.insert(name.to_owned(), Some(value).filter(|value| value.is_finite()));
        }
    }

    /// Enters what a loop says of itself.
    pub fn mark(&self, marks: &Marks) {
        let mut state = self.state();
        self.enter_batch(&mut state);
        self.enter(&mut state, marks);
    }

    /// Counts one step of a loader without a name. This is cheap enough for steps of a few microseconds.
    pub fn step(&self, total: Duration, waited: Duration) {
        let mut state = self.state();
        let Marks { steps, longest_step, .. } = &mut state.batch;
        steps.count += 1.0;
        steps.waited += waited.as_secs_f64();
        steps.worked += total.saturating_sub(waited).as_secs_f64();
        *longest_step = longest_step.max(total.as_secs_f64());
        if now_ms() >= state.charged.time_ms + BATCH_MS {
            self.enter_batch(&mut state);
        }
    }

    /// Closes the account. The first word on how it ended holds.
    pub fn end(&self, end: End) {
        self.sample();
        self.state().record.end.get_or_insert(end);
        self.set_current(false);
    }

    /// All that is known now.
    pub fn record(&self) -> Record {
        let mut state = self.state();
        self.enter_batch(&mut state);
        let mut record = state.record.clone();
        if record.end.is_none() {
            extend(&mut record, state.sampled_ms, self.totals(&state));
        }
        record
    }

    /// Brings the timeline up to date, and returns when the rank last did anything.
    pub(crate) fn sample(&self) -> u64 {
        let mut state = self.state();
        if state.record.end.is_none() {
            self.enter_batch(&mut state);
            let (totals, sampled_ms) = (self.totals(&state), state.sampled_ms);
            state.sampled_ms = extend(&mut state.record, sampled_ms, totals);
        }
        state.record.timeline.last().time_ms
    }

    pub(crate) fn describe(&self, identity: Identity, cores: Option<u32>) {
        let record = &mut self.state().record;
        (record.identity, record.cores) = (identity, cores.filter(|&cores| cores > 0));
    }

    pub(crate) fn identity(&self) -> Identity {
        self.state().record.identity.clone()
    }

    pub(crate) fn set_current(&self, is_current: bool) {
        self.0.is_current.store(is_current, Relaxed);
    }

    pub(crate) fn is_held(&self) -> bool {
        self.0.holds.load(Relaxed) > 0
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state().record.end.is_some()
    }

    pub(crate) fn expects_step(&self) -> bool {
        self.state().record.expects_step_since_ms.is_some()
    }

    fn enter_batch(&self, state: &mut State) {
        if state.batch.steps.count > 0.0 {
            let batch = std::mem::take(&mut state.batch);
            self.enter(state, &batch);
        }
    }

    fn enter(&self, state: &mut State, marks: &Marks) {
        state.counted.steps = state.counted.steps.plus(&marks.steps);
        let now = Point { time_ms: now_ms(), totals: self.totals(state).into() };
        state.record.mark(marks, &now, &state.charged);
        if marks.steps.count > 0.0 {
            state.charged = now;
        }
    }

    fn totals(&self, state: &State) -> Totals {
        let (mut totals, times) = (state.counted.clone(), self.0.timesheet.totals());
        let Totals { reads, missed, origin, .. } = &mut totals;
        let load = |count: &AtomicU64| count.load(Relaxed) as f64;
        [reads.memory_bytes, reads.disk_bytes, reads.shared_bytes, reads.origin_bytes] =
            self.0.bytes.each_ref().map(load);
        let evicted;
        [missed.first, missed.capacity, missed.changed, missed.damaged, missed.uncacheable, evicted] =
            self.0.missed.each_ref().map(load);
        missed.first += evicted;

        let seconds = |activity| times.of(activity).as_secs_f64();
        reads.stalled = times.stalled.as_secs_f64();
        reads.blocked = seconds(Activity::Blocked);
        reads.origin_wait = seconds(Activity::OriginWait);
        reads.disk_wait = seconds(Activity::DiskWait);
        reads.shared_wait = seconds(Activity::SharedWait);
        reads.memory_wait = seconds(Activity::MemoryWait);
        reads.check_wait = seconds(Activity::RevalidationWait);
        origin.busy = seconds(Activity::Request);
        origin.active = times.active.as_secs_f64();
        origin.retrying = times.retrying().as_secs_f64();
        probe(self.0.probes.as_ref(), &mut totals);
        totals
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

fn probe(probes: Option<&Probes>, totals: &mut Totals) {
    let alive: Vec<_> =
        probes.map_or_else(Vec::new, |all| all.lock().iter().filter_map(Weak::upgrade).collect());
    alive.iter().for_each(|probe| probe.add_to(totals));
}

/// Adds a point if the rank has done anything since `sampled_ms`, and returns the time. Idle time says nothing of a
/// job's pace, so it is left out of the `seconds`.
fn extend(record: &mut Record, sampled_ms: u64, mut totals: Totals) -> u64 {
    let (time_ms, last) = (now_ms(), record.timeline.last().clone());
    if totals.activity() != last.totals.activity() {
        totals.seconds = last.totals.seconds + time_ms.saturating_sub(sampled_ms) as f64 / 1e3;
        if sampled_ms > last.time_ms {
            record.timeline.push(sampled_ms, last.totals);
        }
        record.timeline.push(time_ms, totals);
    }
    time_ms
}

impl PartialEq for Account {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Account {}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Account").field(&self.name()).finish()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.0.holds.fetch_sub(1, Relaxed);
    }
}
