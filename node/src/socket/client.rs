//! The client's end of the socket.

use std::fmt::Display;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::geteuid;
use tensorweir_filesystem::{Error, ErrorKind, Result};
use tokio::sync::mpsc;

use super::file;
use super::protocol::{Connection, NodeInfo, Reply, Request, Status};
use tensorweir_filesystem::warm::{Event, Warmed};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Well above the sum of a node's own limits on draining, cleaning up and giving up on a disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

/// A connection to a running node.
#[derive(Debug)]
pub struct Client {
    connection: Connection,
    socket: PathBuf,
    info: NodeInfo,
}

impl Client {
    /// `None` if no node listens at `socket`.
    pub(super) async fn connect(socket: &Path) -> Result<Option<Self>> {
        let greet = async {
            let Some(stream) = file::connect(socket).await? else { return Ok(None) };
            // A named socket may lie where another user could have put theirs. Root may command any node.
            let (owner, user) = (stream.peer_cred()?.uid(), geteuid());
            if owner != user.as_raw() && !user.is_root() {
                return Err(io::Error::other(format!("it belongs to user {owner}")));
            }
            let mut connection = Connection::new(stream);
            // A node that is just ending closes without a word.
            Ok(connection.receive().await?.map(|info| Self { connection, socket: socket.to_owned(), info }))
        };
        within(TIMEOUT, greet).await.map_err(|error| failure(socket, error))
    }

    /// What the node said about itself when it was found.
    pub fn info(&self) -> &NodeInfo {
        &self.info
    }

    /// Where it listens.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Its diagnosis and figures. Asking does not keep an idle node alive.
    pub async fn status(&mut self) -> Result<Status> {
        match self.ask(&Request::Status, TIMEOUT).await? {
            Some(Reply::Status(status)) => Ok(status),
            other => Err(self.unexpected(other)),
        }
    }

    /// Keeps the node from leaving while this client lives, and for at least `idle_timeout` after. `None` keeps
    /// it until it is stopped. Returns false if it is too late for that.
    pub async fn join(&mut self, idle_timeout: Option<Duration>) -> Result<bool> {
        let request = Request::Join { idle_seconds: idle_timeout.map(|time| time.as_secs_f64()), job: None };
        Ok(matches!(self.ask(&request, TIMEOUT).await?, Some(Reply::Done {})))
    }

    /// Has the node [warm](tensorweir_filesystem::warm::run) `urls`, whose paths must be absolute. Dropping this stops the work.
    pub async fn warm(
        mut self,
        urls: Vec<String>,
        jobs: NonZeroUsize,
        events: mpsc::Sender<Event>,
    ) -> Result<Warmed> {
        // The origin's own timeouts bound each wait.
        let mut reply = self.ask(&Request::Warm { urls, jobs }, Duration::MAX).await?;
        while let Some(Reply::Event(event)) = reply {
            let _ = events.send(event).await;
            reply = self.connection.receive().await.map_err(|error| failure(&self.socket, error))?;
        }
        match reply {
            Some(Reply::Warmed(warmed)) => Ok(warmed),
            other => Err(self.unexpected(other)),
        }
    }

    /// Ends the node, and waits until it has flushed, unmounted and gone.
    pub async fn stop(mut self) -> Result<()> {
        match self.ask(&Request::Stop, STOP_TIMEOUT).await? {
            // Without a reply, it was already at its very end.
            Some(Reply::Done {}) | None => {}
            other => return Err(self.unexpected(other)),
        }
        let gone = within(STOP_TIMEOUT, self.connection.receive::<Reply>()).await;
        gone.map(drop).map_err(|error| failure(&self.socket, error))
    }

    /// The first reply to `request`, or `None` if the node has gone.
    async fn ask(&mut self, request: &Request, timeout: Duration) -> Result<Option<Reply>> {
        let exchange = async {
            match self.connection.send(request).await {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
                _ => self.connection.receive().await,
            }
        };
        within(timeout, exchange).await.map_err(|error| failure(&self.socket, error))
    }

    fn unexpected(&self, reply: Option<Reply>) -> Error {
        match reply {
            Some(Reply::Error(message)) => Error::new(ErrorKind::FailedPrecondition, message),
            Some(_) => failure(&self.socket, "its reply does not fit the request"),
            None => failure(&self.socket, "it ended before it had answered"),
        }
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::other(format!("no answer within {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, work).await.map_err(late)?
}

fn failure(socket: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the node at {}: {cause}", socket.display()))
}
