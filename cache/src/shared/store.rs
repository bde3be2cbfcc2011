//! What the tier needs of its servers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

/// What a block and its lease are filed under: a digest of the block's whole key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub(crate) u128);

/// Why a request came to nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The server works, but not for this request: it is full or a replica, or the block's slot is moving.
    Refused,
    /// The server is of no use for now. The text is for users, and holds no secret.
    Failed(String),
}

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// The answer to a node that wants to download a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bid {
    Granted,
    /// Another download is under way.
    Held,
    /// The block is there.
    Stored,
}

/// What the servers say of themselves.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Status {
    pub(crate) is_cluster: bool,
    pub(crate) used: u64,
    /// 0 if there is no limit.
    pub(crate) capacity: u64,
    /// The share of its limit that the fullest server uses.
    pub(crate) fullness: f64,
}

/// The way to the servers.
pub(crate) trait Connector: Send + Sync + 'static {
    fn connect(&self) -> Reply<'_, Arc<dyn Store>>;
}

/// One connection. Time limits are the caller's job, and after a failure it makes a new one.
pub(crate) trait Store: Send + Sync + 'static {
    fn status(&self) -> Reply<'_, Status>;

    /// Ends, with the reason, once a new connection would lead to a better server.
    fn superseded(&self) -> BoxFuture<'_, String> {
        Box::pin(std::future::pending())
    }

    /// The length of an entry, which then lives for `life`. What is no entry at all has a length of 0.
    fn length(&self, name: Name, life: Duration) -> Reply<'_, Option<u64>>;

    fn get(&self, name: Name) -> Reply<'_, Option<Vec<u8>>>;

    /// Stores a head and its bytes as one entry, and ends the block's lease.
    fn put<'a>(&'a self, name: Name, parts: [&'a [u8]; 2], life: Duration) -> Reply<'a, ()>;

    fn remove(&self, name: Name) -> Reply<'_, ()>;

    /// Takes the lease in one step, unless the block is there. A lease that is held is marked as wanted.
    fn acquire(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, Bid>;

    /// Has the lease live for `life` if it is this holder's, which zero ends. Says whether it is wanted.
    fn renew(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, bool>;
}

/// The servers of a tier.
#[derive(Clone)]
pub(crate) struct Servers {
    /// For users, with no secret.
    pub(crate) address: String,
    pub(crate) connector: Arc<dyn Connector>,
    /// Whether the connection lives on a thread of its own, or else on the current runtime.
    pub(crate) has_thread: bool,
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Servers").field(&self.address).finish()
    }
}
