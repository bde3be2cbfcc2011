//! Answering one client of the socket.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;
use serde_json::json;
use tensorweir_dashboard::Recording;
use tensorweir_filesystem::{Caller, Error, ErrorKind, FileSystem, Plan, PlanSummary, Result, Writer, warm};
use tensorweir_monitoring::jobs::{Declaration, Hold};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::protocol::{Connection, Item, LockName, NodeInfo, PlanInfo, Reply, Request, Status};
use super::{Locks, files, read};
use crate::mounts::MountedUrl;
use crate::node::stop_requested;
use crate::usage::{InUse, Usage};

const STOPPING: &str = "the node is stopping";
const MAX_NAME_BYTES: usize = 128;

/// What the node and its connections share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) fs: FileSystem,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) mounted: Vec<MountedUrl>,
    pub(crate) locks: Locks,
    pub(crate) recording: Recording,
    pub(crate) info: watch::Sender<NodeInfo>,
    pub(crate) usage: Usage,
    /// Becomes true when the node begins to end.
    pub(crate) stop: watch::Sender<bool>,
}

/// What a client holds. All of it ends with the connection, however the client ends.
struct Session {
    connection: Connection,
    shared: Arc<Shared>,
    /// On behalf of the client's job.
    fs: FileSystem,
    /// The same, by the lock that it named last.
    locked: Option<FileSystem>,
    plan: Option<Plan>,
    writer: Option<Writer>,
    /// What the client has said of itself.
    declared: Option<Declaration>,
    /// Its process.
    pid: Option<u32>,
    _account: Option<Hold>,
    _in_use: Option<InUse>,
}

/// Answers one client. Returns its connection if it has asked the node to stop.
pub(super) async fn converse(stream: UnixStream, shared: Arc<Shared>) -> io::Result<Option<Connection>> {
    // The file's mode says the same, but a named socket may lie where modes are not kept or enforced.
    let peer = stream.peer_cred()?;
    let user = peer.uid();
    if user != 0 && user != geteuid().as_raw() {
        return Ok(None);
    }
    let mut connection = Connection::new(stream);
    let greeting = NodeInfo { is_stopping: *shared.stop.borrow(), ..shared.info.borrow().clone() };
    connection.send(&greeting).await?;

    let mut session = Session {
        connection,
        fs: shared.fs.clone(),
        shared,
        locked: None,
        plan: None,
        writer: None,
        declared: None,
        pid: peer.pid().and_then(|pid| pid.try_into().ok()),
        _account: None,
        _in_use: None,
    };
    loop {
        match session.connection.receive().await {
            Ok(None) => return Ok(None),
            Err(error) => {
                return session.connection.send(&Reply::Error(error.to_string())).await.and(Err(error));
            }
            Ok(Some(Request::Stop)) => {
                session.shared.stop.send_replace(true);
                return Ok(Some(session.connection));
            }
            Ok(Some(request)) => session.answer(request).await?,
        }
    }
}

impl Session {
    async fn answer(&mut self, request: Request) -> io::Result<()> {
        if self.fs.caller().job.as_ref().is_some_and(|job| !job.is_current()) {
            self.find_account().await?;
        }
        let reply = match request {
            Request::Read { items, version, lock } => match self.handle_for(lock).await {
                Ok(fs) => {
                    let items = self.unmounted(items);
                    return read::send(&mut self.connection, &fs, items, version).await;
                }
                Err(error) => Reply::Failure(error.into()),
            },
            Request::Lock { url } => match self.shared.locks.open(&self.shared.fs, &url).await {
                Ok(fs) => match fs.lock() {
                    Some(lock) => files::send_lock(&mut self.connection, &self.fs, lock).await?.into(),
                    None => Reply::Done {},
                },
                Err(error) => Reply::Failure(error.into()),
            },
            Request::UseLock { url, digest } => {
                self.use_lock(url, digest).await.unwrap_or_else(|error| Reply::Failure(error.into()))
            }
            Request::Status => Reply::Status(status(&self.shared).await?),
            Request::Warm { urls, jobs } => warm(&mut self.connection, &self.shared, urls, jobs).await?,
            Request::Join { idle_seconds, job } => {
                self.declared = job;
                self.find_account().await?;
                self.join(idle_seconds)
            }
            Request::Plan { items, name, lock } => match self.handle_for(lock).await {
                Ok(fs) => self.plan(&fs, items, &name.unwrap_or_default()).await?.into(),
                Err(error) => Reply::Failure(error.into()),
            },
            Request::FinishPlan => {
                if let Some(plan) = self.plan.take() {
                    self.connection.unless_interrupted(plan.finished()).await?;
                }
                Reply::Done {}
            }
            Request::Files { operation, lock } => match self.handle_for(lock).await {
                Ok(fs) => files::answer(&mut self.connection, &fs, operation).await?,
                Err(error) => Reply::Failure(error.into()),
            },
            Request::Create { url, mode } => {
                match self.connection.unless_interrupted(files::create(&self.fs, &url, mode)).await? {
                    Ok(writer) => Reply::Position(self.writer.insert(writer).position()),
                    Err(error) => Reply::Failure(error.into()),
                }
            }
            Request::Write { length } => {
                let bytes = self.connection.receive_bytes(length).await?;
                self.write(bytes).await.into()
            }
            Request::Commit => async { self.take_writer()?.finish().await.map(drop) }.await.into(),
            Request::Stop | Request::Release | Request::Segment { .. } => {
                Reply::Error("no read is under way".into())
            }
        };
        self.connection.send(&reply).await
    }

    async fn find_account(&mut self) -> io::Result<()> {
        let Some(said) = self.declared.clone() else { return Ok(()) };
        let (accounts, pid) = (self.fs.registry().accounts(), self.pid);
        let account = tokio::task::spawn_blocking(move || accounts.declare(&said, pid, None)).await?;
        self._account = Some(account.hold());
        (self.fs, self.locked) = (self.fs.with_caller(Caller::of(account)), None);
        Ok(())
    }

    fn join(&mut self, idle_seconds: Option<f64>) -> Reply {
        self._in_use = Some(self.shared.usage.begin());
        let time = idle_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        self.shared.usage.extend(time.unwrap_or(Duration::MAX));
        if *self.shared.stop.borrow() { Reply::Error(STOPPING.into()) } else { Reply::Done {} }
    }

    async fn use_lock(&mut self, url: String, digest: Option<String>) -> Result<Reply> {
        let Shared { locks, fs, .. } = &*self.shared;
        let fs = match digest {
            Some(digest) => locks.find(fs, &LockName { url, digest }).await?,
            None => locks.open(fs, &url).await?,
        };
        self.fs = fs.with_caller(self.fs.caller().clone());
        Ok(fs.lock().map_or(Reply::Done {}, files::describe_lock))
    }

    async fn handle_for(&mut self, lock: Option<LockName>) -> Result<FileSystem> {
        let Some(name) = lock else { return Ok(self.fs.clone()) };
        let locked = match self.locked.take().filter(|fs| name.is_of(fs)) {
            Some(same) => same,
            None => {
                self.shared.locks.find(&self.shared.fs, &name).await?.with_caller(self.fs.caller().clone())
            }
        };
        Ok(self.locked.insert(locked).clone())
    }

    async fn plan(&mut self, fs: &FileSystem, items: Vec<Item>, name: &str) -> io::Result<Result<()>> {
        // Where a range lies that counts from the end cannot be told yet, so it is not prefetched.
        let placed = |(url, start, end): Item| Some((url, read::known_range(start, end)?));
        let items: Vec<_> = self.unmounted(items).into_iter().filter_map(placed).collect();
        let plan = match self.plan.take().map_or_else(|| self.fs.plan(shortened(name)), Ok) {
            Ok(plan) => self.plan.insert(plan),
            Err(error) => return Ok(Err(error)),
        };
        self.connection.unless_interrupted(plan.extend(fs, &items)).await.map(Ok)
    }

    /// After an error there is no file any more, so what is left of it cannot be committed.
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let mut writer = self.take_writer()?;
        writer.write(bytes).await?;
        self.writer = Some(writer);
        Ok(())
    }

    fn take_writer(&mut self) -> Result<Writer> {
        self.writer
            .take()
            .ok_or_else(|| Error::new(ErrorKind::FailedPrecondition, "no file is being written"))
    }

    /// Replaces paths in the node's own mounts with the URLs that they show.
    fn unmounted(&self, mut items: Vec<Item>) -> Vec<Item> {
        let info = self.shared.info.borrow();
        for mount in self.shared.mounted.iter().filter(|mount| info.mounts.contains(&mount.info)) {
            for (url, ..) in &mut items {
                if let Some(shown) = mount.url_of(url) {
                    *url = shown;
                }
            }
        }
        items
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

async fn status(shared: &Shared) -> io::Result<Status> {
    let plans = shared.fs.plans().into_iter().map(|PlanSummary { job, name, progress, .. }| PlanInfo {
        job: job.map(|job| job.name()),
        name: name.to_string(),
        items: progress.length,
        done: progress.done,
        prefetched_to: progress.frontier,
    });
    let (plans, recording) = (plans.collect(), shared.recording.clone());
    // A diagnosis takes locks and goes through the whole history, which must not hold up readers.
    let collect = move || {
        let (diagnosis, jobs) = recording.verdicts();
        Status {
            diagnosis: json!(diagnosis),
            jobs: json!(jobs),
            snapshots: recording.snapshots_json(),
            plans,
        }
    };
    Ok(tokio::task::spawn_blocking(collect).await?)
}

/// Sends the events of the work, and returns its reply.
async fn warm(
    connection: &mut Connection,
    shared: &Shared,
    urls: Vec<String>,
    jobs: NonZeroUsize,
) -> io::Result<Reply> {
    let _in_use = shared.usage.begin();
    let (events, mut queue) = mpsc::channel(warm::EVENT_QUEUE);
    let work = warm::run(&shared.fs, shared.cache_dir.as_deref(), &urls, jobs, events);
    let forward = async {
        loop {
            tokio::select! {
                event = queue.recv() => match event {
                    Some(event) => connection.send(&Reply::Event(event)).await?,
                    None => return Ok(()),
                },
                error = connection.interrupted() => return Err(error),
            }
        }
    };
    let work = async {
        tokio::select! {
            outcome = work => Ok(outcome.map_or_else(|error| Reply::Error(error.to_string()), Reply::Warmed)),
            () = stop_requested(&shared.stop) => Ok(Reply::Error(STOPPING.into())),
        }
    };
    // An error drops the work, which is how a client's Ctrl-C stops it.
    Ok(tokio::try_join!(work, forward)?.0)
}
