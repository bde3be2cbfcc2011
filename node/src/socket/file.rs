//! One socket's file: making it, connecting to it, and removing it when its node has gone.
//!
//! A socket gets its name only once it listens, so one that refuses a connection is stale. Whoever replaces or
//! removes another's holds the name's lock.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};

use super::Lock;

/// `sun_path` holds 104 bytes on macOS and 108 on Linux, with a final NUL.
const MAX_ADDRESS_BYTES: usize = 103;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// On Linux the sticky bit keeps systemd from removing the file for its age.
const MODE: u32 = if cfg!(target_os = "linux") { 0o1600 } else { 0o600 };

/// A listening socket, whose file is removed when this is dropped.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(super) listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Claim {
    /// Listens at `path`, in place of a stale socket. `None` if a node is there.
    pub(super) async fn new(path: &Path) -> io::Result<Option<Self>> {
        let _lock = lock(path).await?;
        match connect(path).await {
            // A full backlog shows a node too.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Ok(Some(_)) => return Ok(None),
            vacant => drop(vacant?),
        }
        // Every user can read the names that sockets were bound to in /proc/net/unix, and ours is a digest of
        // secrets. So it is bound to another.
        let unnamed = path.with_file_name(format!(".weir-{}", std::process::id()));
        let _ = fs::remove_file(&unnamed);
        let listener = UnixListener::bind(&Address::of(&unnamed)?.path)?;
        let inode = fs::symlink_metadata(&unnamed)?.ino();
        let named = fs::set_permissions(&unnamed, Permissions::from_mode(MODE));
        named.and_then(|()| fs::rename(&unnamed, path)).inspect_err(|_| _ = fs::remove_file(&unnamed))?;
        Ok(Some(Self { listener, path: path.to_owned(), inode }))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // If someone has deleted our file, the name may be another node's by now.
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// `None` if there is no socket at `path`, or a stale one.
pub(super) async fn connect(path: &Path) -> io::Result<Option<UnixStream>> {
    let connecting = async {
        // Any other file refuses connections too, and must not be taken for stale and removed.
        if !fs::metadata(path)?.file_type().is_socket() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a socket"));
        }
        let address = Address::of(path)?;
        UnixStream::connect(&address.path).await
    };
    match connecting.await {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            Ok(None)
        }
        connected => connected.map(Some),
    }
}

pub(super) async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let _lock = lock(path).await?;
    if connect(path).await?.is_none() { fs::remove_file(path) } else { Ok(()) }
}

async fn lock(path: &Path) -> io::Result<Lock> {
    Lock::acquire(path.with_added_extension("lock"), LOCK_TIMEOUT).await
}

/// A spelling of a path that is short enough to be a socket's address.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    fn of(path: &Path) -> io::Result<Self> {
        let fits = |path: &Path| path.as_os_str().len() <= MAX_ADDRESS_BYTES;
        if fits(path) {
            return Ok(Self { path: path.to_owned(), _folder: None });
        }
        // Linux can reach a folder of any depth through a descriptor.
        if let (true, Some(parent), Some(name)) = (cfg!(target_os = "linux"), path.parent(), path.file_name())
        {
            let folder = File::open(parent)?;
            let path = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
            if fits(&path) {
                return Ok(Self { path, _folder: Some(folder) });
            }
        }
        let message = format!("a socket's path is limited to {MAX_ADDRESS_BYTES} bytes");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}
