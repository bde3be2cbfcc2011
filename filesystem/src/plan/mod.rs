//! Plans: a job says what it will read, and its files are fetched before it asks.
//!
//! The cache follows a plan's reader and says what is due. This opens the files.

mod prefetcher;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_cache::{PlanProgress, ReadPlan};
use tensorweir_monitoring::jobs::Account;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use self::prefetcher::Prefetcher;
use crate::origin::Object;
use crate::{Error, ErrorKind, FileSystem, Result};

/// How many items a plan holds that are still to be read, and how many all plans hold together. Each takes about
/// 200 bytes beside its URL.
const MAX_ITEMS: usize = 1 << 18;
const MAX_ITEMS_OF_ALL: usize = 1 << 21;
/// What a plan may always hold, so that none is starved by those that came first.
const LEAST_ITEMS: usize = 4096;
const MAX_PLANS: usize = 1024;
/// Readers wait for the cache's lock on plans while this many items are added.
const ITEMS_AT_ONCE: usize = 512;
/// Longer than any store's keys.
const MAX_URL_BYTES: usize = 8192;
/// How much of an announced file is fetched. Its reader's own read-ahead does the rest.
const ANNOUNCED_BLOCKS: u64 = 4;
/// How long announced files that nobody reads may hold up later ones.
const ANNOUNCEMENT_LIFE: Duration = Duration::from_secs(5);

/// The files, or ranges of them, that a job will read, in order. Dropping it stops the prefetching.
///
/// It is only a hint: the job reads as ever, through any handle with the same [job](crate::Caller::job), and may
/// skip items or read them somewhat out of order. An item that cannot be read fails when it is read.
pub struct Plan {
    state: Arc<PlanState>,
    prefetcher: JoinHandle<()>,
}

/// A plan, as [`FileSystem::plans`] shows it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PlanSummary {
    /// Whose it is, if that is known.
    pub job: Option<Account>,
    /// What it was called.
    pub name: Arc<str>,
    /// How far it has come.
    pub progress: PlanProgress,
}

/// What a plan shares with its prefetcher.
struct PlanState {
    plan: ReadPlan,
    job: Option<Account>,
    name: Arc<str>,
    objects: Mutex<Objects>,
    /// Rung when the first items have been read.
    advanced: Notify,
}

/// The files of a plan's items, from the position `first` on.
#[derive(Default)]
struct Objects {
    first: u64,
    objects: VecDeque<Object>,
}

/// The plans of a filesystem.
#[derive(Default)]
pub(crate) struct Plans {
    all: Mutex<Vec<Weak<PlanState>>>,
    /// The plan that each job's announcements go to.
    announced: Mutex<HashMap<u64, Plan>>,
}

impl FileSystem {
    /// Starts an empty plan for this handle's job. The name is only for people to tell plans apart. It needs a tokio
    /// runtime.
    pub fn plan(&self, name: &str) -> Result<Plan> {
        let refuse = |message: String| Error::new(ErrorKind::FailedPrecondition, message);
        let runtime = Handle::try_current().map_err(|_| refuse("a plan needs a tokio runtime".into()))?;
        let (job, mut all) = (&self.caller.job, self.shared.plans.all.lock());
        all.retain(|plan| plan.strong_count() > 0);
        if all.len() >= MAX_PLANS {
            return Err(refuse(format!("a cache follows at most {MAX_PLANS} plans")));
        }
        let state = Arc::new(PlanState {
            plan: self.shared.cache.plan(job.as_ref()),
            job: job.clone(),
            name: name.into(),
            objects: Mutex::default(),
            advanced: Notify::new(),
        });
        all.push(Arc::downgrade(&state));
        let prefetcher = runtime.spawn(Prefetcher::new(self, Arc::clone(&state)).run());
        Ok(Plan { state, prefetcher })
    }

    /// The plans that have items left.
    pub fn plans(&self) -> Vec<PlanSummary> {
        let summarize = |state: Arc<PlanState>| PlanSummary {
            job: state.job.clone(),
            name: Arc::clone(&state.name),
            progress: state.plan.progress(),
        };
        let all = self.shared.plans.states().into_iter().map(summarize);
        all.filter(|plan| plan.progress.head < plan.progress.length).collect()
    }

    /// Says that `url` will be read soon, by adding its start to a plan that is kept for this handle's job. This never
    /// waits, and does nothing outside a tokio runtime. Errors are left for the open to report.
    pub fn announce(&self, url: &str) {
        let (job, mut announced) = (self.meter().account().id(), self.shared.plans.announced.lock());
        // Nobody ends these plans, so files that were never read must not hold up later ones for ever.
        announced.retain(|_, plan| !plan.is_spent());
        if !announced.contains_key(&job) {
            announced.extend(self.plan("announcements").ok().map(|plan| (job, plan)));
        }
        if let Some(plan) = announced.get(&job).filter(|plan| plan.state.len() < LEAST_ITEMS) {
            plan.push(self, &[(url, 0..self.block_size().saturating_mul(ANNOUNCED_BLOCKS))]);
        }
    }
}

impl Plan {
    /// Appends items, each a URL and a range, which may run past the end. They are prefetched in the versions that
    /// `fs` reads, which is a handle on the same cache. While the plan is full, this waits for the reader. If it is
    /// cancelled, only some may have been added.
    pub async fn extend(&self, fs: &FileSystem, items: &[(impl AsRef<str> + Sync, Range<u64>)]) {
        for items in items.chunks(ITEMS_AT_ONCE) {
            self.wait_until(|plan| plan.has_room(fs)).await;
            self.push(fs, items);
            tokio::task::yield_now().await;
        }
    }

    /// Waits until all its items have been read or given up. An item is given up only while later ones are being read.
    pub async fn finished(&self) {
        self.wait_until(|plan| plan.state.len() == 0).await;
    }

    /// How far it has come.
    pub fn progress(&self) -> PlanProgress {
        self.state.plan.progress()
    }

    fn push(&self, fs: &FileSystem, items: &[(impl AsRef<str>, Range<u64>)]) {
        let usable = items.iter().filter(|(url, _)| url.as_ref().len() <= MAX_URL_BYTES);
        let items: Vec<_> = usable
            .filter_map(|(url, range)| Some((fs.locate_file(url.as_ref()).ok()?, range.clone())))
            .collect();

        // Under this lock, so that positions mean the same here and in the cache.
        let mut objects = self.state.objects.lock();
        let names =
            items.iter().map(|(object, range)| (object.namespace(), object.public_key(), range.clone()));
        self.state.plan.extend(names);
        objects.objects.extend(items.into_iter().map(|(object, _)| object));
    }

    async fn wait_until(&self, is_met: impl Fn(&Self) -> bool) {
        loop {
            let advanced = self.state.advanced.notified();
            if is_met(self) {
                return;
            }
            advanced.await;
        }
    }

    fn has_room(&self, fs: &FileSystem) -> bool {
        let of_all = || fs.shared.plans.states().iter().map(|state| state.len()).sum::<usize>();
        let length = self.state.len();
        length < LEAST_ITEMS || (length < MAX_ITEMS && of_all() < MAX_ITEMS_OF_ALL)
    }

    /// Whether its runtime has gone, or it waits for a reader that has.
    fn is_spent(&self) -> bool {
        let PlanProgress { head, frontier, length, .. } = self.progress();
        self.prefetcher.is_finished()
            || ((frontier < length || head == length) && self.state.plan.idle_time() >= ANNOUNCEMENT_LIFE)
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.prefetcher.abort();
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.progress()).finish()
    }
}

impl Plans {
    fn states(&self) -> Vec<Arc<PlanState>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl PlanState {
    /// How many items it holds.
    fn len(&self) -> usize {
        self.objects.lock().objects.len()
    }

    fn object(&self, position: u64) -> Option<Object> {
        let Objects { first, objects } = &*self.objects.lock();
        objects.get(usize::try_from(position.checked_sub(*first)?).ok()?).cloned()
    }

    fn forget_before(&self, head: u64) {
        let Objects { first, objects } = &mut *self.objects.lock();
        if head > *first {
            objects.drain(..(head - *first) as usize);
            *first = head;
            self.advanced.notify_waiters();
        }
    }
}
