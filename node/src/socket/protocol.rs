//! What goes over the socket: one JSON object a line.
//!
//! The node speaks first, with its [`NodeInfo`]. Each request then gets one reply, after any number of events.
//! The greeting and `stop` must stay as they are, so that a new release can stop an old node.

use std::io;
use std::num::NonZeroUsize;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::Identity;
use crate::warm::{Event, Warmed};

/// More than a command line can hold.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// What a node says about itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    /// Its process, as numbered in its own namespace. This is for people to read, and is never signalled.
    pub pid: u32,
    /// The identity of its cache.
    pub identity: Identity,
    /// The dashboard's URL.
    pub dashboard: String,
    /// The S3 endpoint's URL.
    pub endpoint: Option<String>,
    /// What is mounted now.
    pub mounts: Vec<MountInfo>,
    /// Digests of the settings of its endpoint, mounts and dashboard. A node that has all those of another
    /// makes that one needless.
    pub offers: Vec<String>,
    /// Whether it has begun to end.
    pub is_stopping: bool,
}

/// One of a node's mounts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountInfo {
    /// What it shows, without any secret in the URL.
    pub url: String,
    /// Where.
    pub folder: String,
}

/// The replies of the dashboard's `/api/v1/diagnosis` and `/api/v1/snapshots`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Why the job is slow.
    pub diagnosis: Value,
    /// The state of the cache.
    pub snapshots: Value,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum Request {
    Status,
    /// Counts the connection as a user until it closes, and has the node stay for at least this long after.
    /// Without a time, it stays until it is stopped.
    Join {
        idle_seconds: Option<f64>,
    },
    /// The work ends if the connection closes.
    Warm {
        urls: Vec<String>,
        jobs: NonZeroUsize,
    },
    /// The reply comes when the node has flushed and unmounted, and the connection closes when it has gone.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Status(Status),
    Event(Event),
    Warmed(Warmed),
    Done {},
    Error(String),
}

/// One end of a connection.
#[derive(Debug)]
pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    /// The next message, or `None` if the other end has closed. If this is cancelled, a message may be lost.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
            // A socket that is closed with unread input resets its peer.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(None),
            Err(error) => Err(error),
            Ok(_) if line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&line)?)),
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                Err(io::Error::other(format!("a message is limited to {MAX_LINE_BYTES} bytes")))
            }
            Ok(_) => Ok(None),
        }
    }

    /// Completes when the other end closes, or speaks out of turn. It can be cancelled.
    pub(super) async fn interrupted(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}
