//! What goes over the socket: one JSON object a line.
//!
//! The node speaks first, with its [`NodeInfo`]. Each request then gets one reply, after any number of events or
//! pages. Bytes follow the line that tells their length. `python/tensorweir/_connection.py` is the other end.
//! The greeting and `stop` must stay as they are, so that a new release can stop an old node.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::time::UNIX_EPOCH;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tensorweir_filesystem::{Error, Metadata};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;

use crate::Identity;
use tensorweir_filesystem::warm::{Event, Warmed};
use tensorweir_monitoring::jobs::Declaration;

/// More than a command line can hold. It also bounds the bytes that follow a line.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// What a node says about itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    /// Its process, as numbered in its own namespace. This is for people to read, and is never signalled.
    pub pid: u32,
    /// A random number that tells it, and so its segments of memory, from any node before or after.
    pub instance: u64,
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

/// The replies of the dashboard's `/api/v1/diagnosis`, `/api/v1/jobs` and `/api/v1/snapshots`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Why the job is slow.
    pub diagnosis: Value,
    /// The same for each job and rank.
    #[serde(default)]
    pub jobs: Value,
    /// The state of the cache.
    pub snapshots: Value,
    /// The plans that have items left.
    #[serde(default)]
    pub plans: Vec<PlanInfo>,
}

/// How far a job has come in its plan.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlanInfo {
    /// The job's name, if it has told one.
    pub job: Option<String>,
    /// The plan's, which may be empty.
    pub name: String,
    /// How many items it has told.
    pub items: u64,
    /// How many have been read or skipped.
    pub done: u64,
    /// The position up to which they have been prefetched.
    pub prefetched_to: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum Request {
    Status,
    /// Counts the connection as a user until it closes, and has the node stay for at least this long after.
    /// Without a time, it stays until it is stopped.
    Join {
        idle_seconds: Option<f64>,
        /// Whose reads and plans those of this connection are.
        job: Option<Declaration>,
    },
    /// The work ends if the connection closes.
    Warm {
        urls: Vec<String>,
        jobs: NonZeroUsize,
    },
    /// The reply comes when the node has flushed and unmounted, and the connection closes when it has gone.
    Stop,
    /// The replies are [`Frame`]s. With a `version` from an open, that one is read.
    Read {
        items: Vec<Item>,
        version: Option<Version>,
        lock: Option<LockName>,
    },
    /// Answers a frame that lends memory or has more to follow: the client has copied what it wants. It has no reply.
    Release,
    /// May come before a release. The reply is one byte, which carries that segment of memory as a file.
    Segment {
        index: usize,
    },
    /// Appends to this connection's plan, which ends when it closes. The reply waits while the plan is full.
    Plan {
        items: Vec<Item>,
        name: Option<String>,
        lock: Option<LockName>,
    },
    /// The reply comes when all of the plan has been read.
    FinishPlan,
    /// Reads a lock file. Its digest and folder come first, and then pages of its URLs.
    Lock {
        url: String,
    },
    /// Has all later requests go by this lock file, unless they name another. With a digest, it must still have that.
    UseLock {
        url: String,
        digest: Option<String>,
    },
    Files {
        #[serde(flatten)]
        operation: FileRequest,
        lock: Option<LockName>,
    },
    /// Begins a file, which `write` fills and `commit` publishes. Closing the connection discards it.
    Create {
        url: String,
        mode: CreateMode,
    },
    Write {
        length: usize,
    },
    Commit,
}

/// A URL, a start and an end. Those count from the file's end if they are negative.
pub(super) type Item = (String, i64, Option<i64>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub(super) enum FileRequest {
    Stat {
        url: String,
    },
    /// As a stat, but a file's entry has the version that reads would get.
    Open {
        url: String,
    },
    /// Pages of entries come before the reply.
    List {
        url: String,
        recursive: bool,
    },
    /// Pages of the URLs of the files that a file, a folder or a glob stands for come before the reply.
    Expand {
        url: String,
    },
    Copy {
        from: String,
        to: String,
    },
    Delete {
        url: String,
        recursive: bool,
    },
    CreateDir {
        url: String,
    },
    DeleteDir {
        url: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CreateMode {
    Replace,
    New,
    Append,
}

/// Some of the bytes of a read. Those of one item come in order, and the items in any.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Frame {
    /// The item, the segment of memory, the offset, the length, and whether the item ends with it. Without a
    /// segment, the offset is in the bytes that follow the frame.
    pub(super) parts: Vec<(usize, Option<usize>, usize, usize, bool)>,
    /// The items that have ended with an error.
    pub(super) failures: Vec<(usize, Failure)>,
    /// How many bytes follow.
    pub(super) length: usize,
    pub(super) needs_release: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EntryInfo {
    pub(super) url: String,
    pub(super) is_dir: bool,
    #[serde(flatten)]
    pub(super) version: Version,
}

/// One version of a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    size: u64,
    etag: Option<String>,
    version_id: Option<String>,
    /// In microseconds since 1970.
    modified: Option<u64>,
}

impl Version {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let modified = metadata
            .modified
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok());
        Self {
            size: metadata.size,
            etag: metadata.etag.clone(),
            version_id: metadata.version_id.clone(),
            modified,
        }
    }

    /// What finds this version again. Without a strong ETag, nothing does.
    pub(super) fn to_metadata(&self) -> Option<Metadata> {
        let mut metadata = Metadata::file(self.size, self.etag.as_deref());
        metadata.version_id.clone_from(&self.version_id);
        metadata.strong_etag().is_some().then_some(metadata)
    }
}

/// A lock that a client has had the node read. Another node can read it again from its URL.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LockName {
    pub(super) url: String,
    pub(super) digest: String,
}

/// An error of the filesystem, with the name of its kind.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    kind: String,
    message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: format!("{:?}", error.kind()), message: error.to_string() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Status(Status),
    Event(Event),
    Warmed(Warmed),
    Done {},
    Error(String),
    Failure(Failure),
    Frame(Frame),
    Entries(Vec<EntryInfo>),
    Urls(Vec<String>),
    Lock {
        digest: String,
        folder: String,
    },
    /// Where writing to a new file begins.
    Position(u64),
}

impl From<Result<(), Error>> for Reply {
    fn from(outcome: Result<(), Error>) -> Self {
        outcome.map_or_else(|error| Self::Failure(error.into()), |()| Self::Done {})
    }
}

/// One end of a connection.
#[derive(Debug)]
pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[]).await
    }

    pub(super) async fn send_with(&mut self, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all_buf(&mut bytes::Buf::chain(&line[..], bytes)).await
    }

    pub(super) async fn send_file(&mut self, file: BorrowedFd<'_>) -> io::Result<()> {
        let stream = self.0.get_ref();
        let send = || {
            let (files, mut space) = ([file], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            Ok(sendmsg(stream, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty()).map(drop)?)
        };
        stream.async_io(Interest::WRITABLE, send).await
    }

    pub(super) async fn receive_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        if length as u64 > MAX_LINE_BYTES {
            return Err(too_long());
        }
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    /// The next message, or `None` if the other end has closed. If this is cancelled, a message may be lost.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
            // A socket that is closed with unread input resets its peer.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(None),
            Err(error) => Err(error),
            Ok(_) if line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&line)?)),
            Ok(length) if length as u64 == MAX_LINE_BYTES => Err(too_long()),
            Ok(_) => Ok(None),
        }
    }

    /// Completes when the other end closes, or speaks out of turn. It can be cancelled.
    pub(super) async fn interrupted(&mut self) -> io::Error {
        let _ = self.0.fill_buf().await;
        io::ErrorKind::ConnectionAborted.into()
    }

    /// Does `work`, unless the client goes first, as it does on Ctrl-C.
    pub(super) async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            error = self.interrupted() => Err(error),
        }
    }
}

fn too_long() -> io::Error {
    io::Error::other(format!("a message is limited to {MAX_LINE_BYTES} bytes"))
}
