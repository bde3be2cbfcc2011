//! Who is at the other end of a connection.
//!
//! TCP carries no credentials, but a client on this machine has a socket in the same kernel, which knows
//! its owner.

#[cfg(target_os = "linux")]
mod linux;

use std::net::SocketAddr;

#[cfg(target_os = "linux")]
pub(super) use self::linux::SocketTable;

/// The client of a connection. A [`Listener`](super::Listener) puts it in the extensions of every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// Its address and port.
    pub address: SocketAddr,
    /// The user that owns its socket. `None` on another machine, or where the system does not tell.
    pub uid: Option<u32>,
    /// The inode of its socket, if its user is known. It leads to its process.
    pub socket: Option<u64>,
}

impl Peer {
    /// Whether it is known to be this process's user or root, who could read our credentials anyway.
    pub fn is_owner(&self) -> bool {
        self.uid.is_some_and(|uid| uid == 0 || Some(uid) == own_uid())
    }
}

#[cfg(target_os = "linux")]
fn own_uid() -> Option<u32> {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    Some(unsafe { libc::geteuid() })
}

#[cfg(not(target_os = "linux"))]
fn own_uid() -> Option<u32> {
    None
}

/// Other systems are not asked, so no client counts as the owner there.
#[cfg(not(target_os = "linux"))]
#[derive(Debug)]
pub(super) enum SocketTable {}

#[cfg(not(target_os = "linux"))]
impl SocketTable {
    pub(super) fn open(_listener: SocketAddr) -> Option<Self> {
        None
    }

    pub(super) fn owner(
        &mut self,
        _local: SocketAddr,
        _remote: SocketAddr,
    ) -> std::io::Result<Option<(u32, u64)>> {
        match *self {}
    }
}
