//! The Unix socket through which a node is found, commanded and read from.

mod client;
mod file;
mod files;
mod folder;
mod lock;
mod locks;
mod protocol;
mod read;
mod server;
mod session;

pub use self::client::Client;
pub(crate) use self::file::Claim;
pub use self::folder::Sockets;
pub use self::lock::Lock;
pub(crate) use self::locks::Locks;
pub use self::protocol::{MountInfo, NodeInfo, PlanInfo, Status};
pub(crate) use self::server::Server;
pub use self::server::Waiters;
pub(crate) use self::session::Shared;
