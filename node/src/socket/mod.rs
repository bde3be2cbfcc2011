//! The Unix socket through which a node is found and commanded.

mod client;
mod file;
mod folder;
mod lock;
mod protocol;
mod server;

pub use self::client::Client;
pub(crate) use self::file::Claim;
pub use self::folder::Sockets;
pub use self::lock::Lock;
pub use self::protocol::{MountInfo, NodeInfo, Status};
pub use self::server::Waiters;
pub(crate) use self::server::{Server, Shared};
