//! Warming in the background, one request at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tensorweir_inspect::{Refusal, Warming};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::scope::{Selection, ServedRoots};
use crate::filesystem::Shared;
use crate::warm::{self, EVENT_QUEUE, Event};
use crate::{Caller, ErrorKind, FileSystem};

/// How many files are fetched at once. Readers share the connections and the memory.
const PARALLEL: NonZeroUsize = NonZeroUsize::new(8).unwrap();

type Progress = Arc<Mutex<Option<Warming>>>;

pub(crate) struct Warmer {
    fs: Weak<Shared>,
    progress: Progress,
    /// Dropping it stops the warming that is under way.
    running: Mutex<Option<oneshot::Sender<()>>>,
    /// Where a reader last had to wait for a version.
    readers_runtime: Mutex<Option<Handle>>,
    pub(crate) roots: ServedRoots,
}

impl Warmer {
    pub(crate) fn new(fs: Weak<Shared>) -> Self {
        Self {
            fs,
            progress: Progress::default(),
            running: Mutex::default(),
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
        let (running, cancelled) = oneshot::channel();
        *self.running.lock() = Some(running);
        runtime.spawn(job.run(selection, cancelled));
        Ok(())
    }

    pub(super) fn cancel(&self) {
        self.running.lock().take();
    }

    /// Has the files that earlier processes left on disk shown, for the roots where that has not been done.
    pub(super) fn show_stored_files(&self) {
        let (Some(shared), Ok(runtime)) = (self.fs.upgrade(), Handle::try_current()) else { return };
        for root in self.roots.take_new().iter().filter_map(|root| shared.locate(root).ok()) {
            let versions = Arc::clone(&shared.versions);
            runtime.spawn(async move { versions.show_stored(&root).await });
        }
    }
}

struct Job {
    fs: FileSystem,
    progress: Progress,
    is_finished: bool,
}

impl Job {
    async fn run(mut self, selection: Selection, cancelled: oneshot::Receiver<()>) {
        let (events, mut queue) = mpsc::channel(EVENT_QUEUE);
        let work = async {
            let sizes = self.sizes(selection, &events).await;
            self.update(|warming| warming.files = sizes.len() as u64);
            warm::fill(&self.fs, None, sizes, PARALLEL, events).await
        };
        let follow = async {
            while let Some(event) = queue.recv().await {
                match event {
                    Event::Progress { done, total } => {
                        self.update(|it| (it.done_bytes, it.total_bytes) = (done, total))
                    }
                    Event::Failed(reason) => self.fail(reason),
                }
            }
        };
        tokio::select! {
            (outcome, ()) = futures::future::join(work, follow) => match outcome {
                // The last events may have been skipped.
                Ok(warmed) => self.update(|warming| warming.done_bytes = warmed.bytes),
                Err(error) => self.fail(error.to_string()),
            },
            _ = cancelled => self.fail("it was cancelled".into()),
        }
        self.is_finished = true;
    }

    async fn sizes(&self, selection: Selection, events: &mpsc::Sender<Event>) -> BTreeMap<String, u64> {
        match selection {
            Selection::Known(files) => files.into_iter().map(|file| (file.url, file.metadata.size)).collect(),
            Selection::Served { root, mut url } => {
                let is_missing =
                    async || self.fs.stat(&url).await.is_err_and(|it| it.kind() == ErrorKind::NotFound);
                // What names no file or folder may be the start of several names.
                if !url.starts_with("http")
                    && !url.ends_with('/')
                    && !crate::glob::has_syntax(&url)
                    && is_missing().await
                {
                    url.push('*');
                }
                let mut sizes = warm::sizes(&self.fs, &[url], events).await;
                // A root whose own name looks like a glob can match its neighbours.
                sizes.retain(|url, _| url.starts_with(&root));
                sizes
            }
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
