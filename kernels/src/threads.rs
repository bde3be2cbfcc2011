//! Shares the parts of one kernel among threads that stay awake for the next.
//!
//! The threads are those of the current rayon pool. Waking one takes longer than many ops do, so a helper that has
//! run out of parts watches its caller for a while before it goes back to the pool.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

/// How long a helper waits awake for the next kernel. It covers the small ops between two large ones.
const LINGER: Duration = Duration::from_micros(500);

/// How many threads a kernel may use here.
pub fn count() -> usize {
    if IS_WORKING.get() { 1 } else { rayon::current_num_threads() }
}

/// Calls `work` once with each number below `parts`, on this thread and others.
///
/// Each thread begins with a run of consecutive parts, the same in every kernel, so what it wrote in one op is in its
/// own cache in the next. It then takes what the others have left, and so a thread that is late holds nobody up.
pub fn for_each(parts: usize, work: &(dyn Fn(usize) + Sync)) {
    let threads = count();
    if parts < 2 || threads < 2 {
        return (0..parts).for_each(work);
    }
    let team = TEAM.with_borrow_mut(|team| {
        team.take_if(|team| team.members.len() != threads);
        Arc::clone(team.get_or_insert_with(|| Arc::new(Team::new(threads))))
    });
    team.run(parts, work);
}

/// As [`for_each`], for the consecutive chunks of `values`, each with its number.
pub fn for_each_chunk<T: Send>(values: &mut [T], length: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let chunks: Vec<_> = values.chunks_mut(length).map(Mutex::new).collect();
    for_each(chunks.len(), &|index| work(index, &mut chunks[index].lock()));
}

thread_local! {
    /// The helpers of this thread's kernels.
    static TEAM: RefCell<Option<Arc<Team>>> = const { RefCell::new(None) };
    /// Whether this thread is inside a part, whose own kernels then stay on it.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

struct Team {
    /// Helpers work under the read lock, so taking the write lock waits for just those that have begun.
    job: RwLock<Option<Job>>,
    /// Counts the jobs, so that helpers can watch for one without touching the lock.
    jobs: AtomicUsize,
    /// The caller is the first.
    members: Box<[Member]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Clone, Copy)]
struct Job {
    parts: usize,
    work: &'static (dyn Fn(usize) + Sync),
}

/// It has a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Member {
    /// The next part of its run.
    next: AtomicUsize,
    is_present: AtomicBool,
}

impl Team {
    fn new(threads: usize) -> Self {
        let members = (0..threads).map(|_| Member::default()).collect();
        Self { job: RwLock::new(None), jobs: AtomicUsize::new(0), members, panic: Mutex::new(None) }
    }

    fn run(self: &Arc<Self>, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        // SAFETY: helpers reach `work` only under the read lock, and it is removed under the write lock before this
        // function ends. Nothing in between unwinds: `take_parts` catches panics, and the helpers are started first.
        let work: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(work) };
        let (job, seen) = (Job { parts, work }, self.jobs.load(Ordering::Relaxed));
        for (index, member) in self.members.iter().enumerate() {
            member.next.store(self.start_of(index, parts), Ordering::Relaxed);
            if (1..parts).contains(&index) && !member.is_present.swap(true, Ordering::Relaxed) {
                let team = Arc::clone(self);
                rayon::spawn(move || team.help(index, seen));
            }
        }
        self.set_job(Some(job));
        self.jobs.fetch_add(1, Ordering::Release);
        self.take_parts(0, job);
        self.set_job(None);
        if let Some(cause) = self.panic.lock().take() {
            resume_unwind(cause);
        }
    }

    fn set_job(&self, job: Option<Job>) {
        // A helper is nearly always within moments of its last part's end, which is not worth a sleep.
        *spin_for(|| self.job.try_write()).unwrap_or_else(|| self.job.write()) = job;
    }

    fn help(&self, index: usize, mut seen: usize) {
        while let Some(jobs) =
            spin_for(|| Some(self.jobs.load(Ordering::Acquire)).filter(|&jobs| jobs != seen))
        {
            seen = jobs;
            if let Some(job) = self.job.try_read()
                && let Some(job) = *job
            {
                self.take_parts(index, job);
            }
        }
        self.members[index].is_present.store(false, Ordering::Relaxed);
    }

    fn take_parts(&self, index: usize, Job { parts, work }: Job) {
        IS_WORKING.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (index..self.members.len()).chain(0..index) {
                let (next, end) = (&self.members[owner].next, self.start_of(owner + 1, parts));
                while let part = next.fetch_add(1, Ordering::Relaxed)
                    && part < end
                {
                    work(part);
                }
            }
        }));
        IS_WORKING.set(false);
        if let Err(cause) = outcome {
            *self.panic.lock() = Some(cause);
        }
    }

    fn start_of(&self, member: usize, parts: usize) -> usize {
        (member * parts).div_ceil(self.members.len())
    }
}

/// Tries again and again, for up to [`LINGER`].
fn spin_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut began = None;
    loop {
        for _ in 0..64 {
            if let Some(value) = attempt() {
                return Some(value);
            }
            std::hint::spin_loop();
        }
        if began.get_or_insert_with(Instant::now).elapsed() > LINGER {
            return None;
        }
        // A thread with real work, such as a loader's, gets the core.
        std::thread::yield_now();
    }
}
