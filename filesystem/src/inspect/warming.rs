//! Warming in the background, one request at a time.

use std::sync::{Arc, Weak};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tensorweir_inspect::{Refusal, Warming};
use tokio::runtime::Handle;

use super::scope::{Selection, ServedRoots};
use crate::filesystem::Shared;
use crate::location::Shown;
use crate::{Caller, Entry, FileSystem, Result, format_size};

/// How many files are fetched at once. Readers share the connections and the memory.
const PARALLEL: usize = 8;

type Progress = Arc<Mutex<Option<Warming>>>;

pub(crate) struct Warmer {
    fs: Weak<Shared>,
    progress: Progress,
    /// Where a reader last had to wait for a version.
    readers_runtime: Mutex<Option<Handle>>,
    pub(crate) roots: ServedRoots,
}

impl Warmer {
    pub(crate) fn new(fs: Weak<Shared>) -> Self {
        Self {
            fs,
            progress: Progress::default(),
            readers_runtime: Mutex::default(),
            roots: ServedRoots::default(),
        }
    }

    pub(crate) fn note_readers_runtime(&self) {
        *self.readers_runtime.lock() = Handle::try_current().ok();
    }

    pub(super) fn progress(&self) -> Option<Warming> {
        self.progress.lock().clone()
    }

    /// Prefers the runtime of the readers, since they may come to wait for its fetches and connections.
    pub(super) fn start(&self, selection: Selection) -> Result<(), Refusal> {
        let refusal = |reason: &str| Refusal::Invalid(reason.into());
        let runtime = self.readers_runtime.lock().clone().or_else(|| Handle::try_current().ok());
        let runtime = runtime.ok_or_else(|| refusal("warming needs a tokio runtime"))?;
        let fs = FileSystem {
            shared: self.fs.upgrade().ok_or(Refusal::Unsupported)?,
            caller: Caller::background(),
            view: None,
        };
        {
            let mut progress = self.progress.lock();
            if progress.as_ref().is_some_and(|warming| warming.is_running) {
                return Err(refusal("another warming is under way; try again when it has ended"));
            }
            progress.insert(Warming::default()).is_running = true;
        }
        let job = Job { fs, progress: Arc::clone(&self.progress), is_finished: false };
        runtime.spawn(job.run(selection));
        Ok(())
    }
}

struct Job {
    fs: FileSystem,
    progress: Progress,
    is_finished: bool,
}

impl Job {
    async fn run(mut self, selection: Selection) {
        match self.expand(selection).await {
            Ok(files) => {
                let files = self.plan(files);
                stream::iter(files).for_each_concurrent(PARALLEL, |file| self.warm(file.url)).await;
                self.fs.flush_disk().await;
            }
            Err(error) => self.fail(error.to_string()),
        }
        self.is_finished = true;
    }

    async fn expand(&self, selection: Selection) -> Result<Vec<Entry>> {
        match selection {
            Selection::Known(files) => Ok(files),
            Selection::Served { root, url } => {
                let mut files = self.fs.expand(&url).await?;
                // A root whose own name looks like a glob can match its neighbours.
                files.retain(|file| file.url.starts_with(&root));
                Ok(files)
            }
        }
    }

    /// The first of `files` that fit the larger tier. More would only push those out again.
    fn plan(&self, mut files: Vec<Entry>) -> Vec<Entry> {
        let room = self.fs.cache_memory().max(self.fs.cache_disk().unwrap_or(0));
        let sums = files.iter().scan(0, |sum: &mut u64, file| {
            *sum = sum.saturating_add(file.metadata.size);
            Some(*sum)
        });
        let (fitting, bytes) =
            sums.take_while(|&sum| sum <= room).fold((0, 0), |(count, _), sum| (count + 1, sum));
        if fitting < files.len() {
            let (all, room) = (files.len(), format_size(room));
            self.fail(format!("only {fitting} of {all} files fit in the cache of {room}"));
        }
        files.truncate(fitting);
        self.update(|warming| (warming.files, warming.total_bytes) = (fitting as u64, bytes));
        files
    }

    async fn warm(&self, url: String) {
        match self.fs.warm(&url, |bytes| self.update(|warming| warming.done_bytes += bytes)).await {
            Ok(file) if file.metadata().strong_etag().is_none() && file.size() > 0 => {
                self.fail(format!("{} has no strong ETag, so it cannot be cached", Shown(&url)));
            }
            Ok(_) => {}
            Err(error) => self.fail(error.to_string()),
        }
    }

    fn fail(&self, error: String) {
        self.update(|warming| _ = warming.error.get_or_insert(error));
    }

    fn update(&self, change: impl FnOnce(&mut Warming)) {
        if let Some(warming) = &mut *self.progress.lock() {
            change(warming);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_finished {
            self.fail("the runtime that was warming has shut down".into());
        }
        self.update(|warming| warming.is_running = false);
    }
}
