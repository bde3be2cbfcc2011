//! The node's end of the socket.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;
use tensorweir_dashboard::Recording;
use tensorweir_filesystem::{FileSystem, Result};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Claim;
use super::protocol::{Connection, NodeInfo, Reply, Request, Status};
use crate::node::stop_requested;
use crate::usage::Usage;
use crate::warm;

/// Further clients wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// How long the end of the node waits for a client that does not read.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
const STOPPING: &str = "the node is stopping";

/// What the node and its connections share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) fs: FileSystem,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) recording: Recording,
    pub(crate) info: watch::Sender<NodeInfo>,
    pub(crate) usage: Usage,
    /// Becomes true when the node begins to end.
    pub(crate) stop: watch::Sender<bool>,
}

/// The connections of those who wait for the node's end.
#[derive(Debug, Default)]
pub struct Waiters(Vec<Connection>);

/// Answers clients until it is finished or dropped.
pub(crate) struct Server {
    finish: oneshot::Sender<()>,
    task: JoinHandle<Waiters>,
}

impl Server {
    pub(crate) fn spawn(claim: Claim, shared: Arc<Shared>) -> Self {
        let (finish, finished) = oneshot::channel();
        Self { finish, task: tokio::spawn(accept(claim, shared, finished)) }
    }

    /// Removes the socket, and tells those who asked the node to stop how that went.
    pub(crate) async fn finish(self, outcome: &Result<()>) -> Waiters {
        drop(self.finish);
        let mut waiters = self.task.await.unwrap_or_default();
        let reply =
            outcome.as_ref().map_or_else(|error| Reply::Error(error.to_string()), |()| Reply::Done {});
        for connection in &mut waiters.0 {
            let _ = timeout(FAREWELL_TIMEOUT, connection.send(&reply)).await;
        }
        waiters
    }
}

async fn accept(claim: Claim, shared: Arc<Shared>, mut finished: oneshot::Receiver<()>) -> Waiters {
    let (mut connections, mut waiters) = (JoinSet::new(), Waiters::default());
    loop {
        tokio::select! {
            biased;
            Some(ended) = connections.join_next() => match ended {
                Ok(Ok(waiter)) => waiters.0.extend(waiter),
                failure => tracing::debug!("a client of the socket failed: {failure:?}"),
            },
            _ = &mut finished => return waiters,
            accepted = claim.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(stream, Arc::clone(&shared))),
                // Most likely out of file descriptors. Trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(50)).await,
            },
        }
    }
}

/// Answers one client. Returns its connection if it has asked the node to stop.
async fn converse(stream: UnixStream, shared: Arc<Shared>) -> io::Result<Option<Connection>> {
    // The file's mode says the same, but a named socket may lie where modes are not kept or enforced.
    let user = stream.peer_cred()?.uid();
    if user != 0 && user != geteuid().as_raw() {
        return Ok(None);
    }
    let mut connection = Connection::new(stream);
    let greeting = NodeInfo { is_stopping: *shared.stop.borrow(), ..shared.info.borrow().clone() };
    connection.send(&greeting).await?;

    let mut _in_use = None;
    loop {
        let reply = match connection.receive().await {
            Ok(None) => return Ok(None),
            Err(error) => return connection.send(&Reply::Error(error.to_string())).await.and(Err(error)),
            Ok(Some(Request::Status)) => Reply::Status(status(shared.recording.clone()).await?),
            Ok(Some(Request::Warm { urls, jobs })) => warm(&mut connection, &shared, urls, jobs).await?,
            Ok(Some(Request::Join { idle_seconds })) => {
                _in_use = Some(shared.usage.begin());
                let time =
                    idle_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
                shared.usage.extend(time.unwrap_or(Duration::MAX));
                if *shared.stop.borrow() { Reply::Error(STOPPING.into()) } else { Reply::Done {} }
            }
            Ok(Some(Request::Stop)) => {
                shared.stop.send_replace(true);
                return Ok(Some(connection));
            }
        };
        connection.send(&reply).await?;
    }
}

async fn status(recording: Recording) -> io::Result<Status> {
    // A diagnosis takes locks and goes through the whole history, which must not hold up readers.
    let collect = move || Status {
        diagnosis: serde_json::json!(recording.diagnosis()),
        snapshots: recording.snapshots_json(),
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
                () = connection.interrupted() => return Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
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
