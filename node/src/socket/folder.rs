//! Where a user's nodes have their sockets, and finding them there.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use futures::{StreamExt, stream};
use rustix::process::geteuid;
use tensorweir_filesystem::{Error, ErrorKind, Result};

use super::{Claim, Client, Lock, file};
use crate::Identity;

/// How many nodes may have one identity.
const MAX_ALIKE: usize = 1000;
/// How many sockets are tried at once.
const PARALLEL: usize = 32;
/// A node that starts waits for the origins of its mounts, by default for up to a minute each.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the log of a node that has gone is kept.
const LOG_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The place of this user's sockets: a folder that nobody else can enter, or one socket that the user named.
#[derive(Debug, Clone)]
pub struct Sockets {
    folder: PathBuf,
    named: Option<PathBuf>,
}

impl Sockets {
    /// `WEIR_SOCKET`, or else the user's folder in `XDG_RUNTIME_DIR` or `/tmp`.
    pub fn from_env() -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        // Not `TMPDIR`, which schedulers set for each job. The XDG specification says to ignore a relative path.
        let runtime_dir = path("XDG_RUNTIME_DIR").filter(|dir| dir.is_absolute());
        let named = path("WEIR_SOCKET").map(|path| std::path::absolute(&path).unwrap_or(path));
        Self { named, ..Self::in_runtime_dir(runtime_dir.as_deref().unwrap_or(Path::new("/tmp"))) }
    }

    /// The user's folder in `dir`.
    pub fn in_runtime_dir(dir: &Path) -> Self {
        // With the user's number even in a folder of their own, since `su` keeps the variable that names it.
        Self { folder: dir.join(format!("tensorweir-{}", geteuid().as_raw())), named: None }
    }

    /// The socket that the user named, if any.
    pub fn named(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    /// Connects to the nodes that have `identity`, or to all. A named socket's node is found whatever its
    /// identity. Stale sockets are removed on the way.
    ///
    /// # Errors
    /// If the folder is not private. A node that does not answer is an error in the list.
    pub async fn find(&self, identity: Option<&Identity>) -> Result<Vec<Result<Client>>> {
        let mut paths = match &self.named {
            Some(path) => vec![path.clone()],
            None => self.list().map_err(|error| self.unusable(error))?,
        };
        if let (Some(identity), None) = (identity, &self.named) {
            let prefix = identity.to_string();
            paths.retain(|path| {
                path.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with(&prefix))
            });
        }
        let connect = async |path: PathBuf| {
            let found = Client::connect(&path).await.transpose();
            if found.is_none() {
                // It does no harm if it stays.
                let _ = file::remove_if_stale(&path).await;
            }
            found
        };
        Ok(stream::iter(paths).map(connect).buffered(PARALLEL).filter_map(std::future::ready).collect().await)
    }

    /// Keeps others from starting a node with `identity`. Hold it from before looking for one until yours is ready.
    pub async fn lock_start(&self, identity: &Identity) -> Result<Lock> {
        let path = self.first_path(identity)?;
        let lock = Lock::acquire(path.with_added_extension("start"), START_TIMEOUT).await;
        lock.map_err(|error| cannot_make(&path, error))
    }

    /// Makes a node's socket: `IDENTITY.sock`, or the first of `IDENTITY-2.sock`, ... that has no node.
    pub(crate) async fn claim(&self, identity: &Identity) -> Result<Claim> {
        let mut path = self.first_path(identity)?;
        let attempts = if self.named.is_some() { 1 } else { MAX_ALIKE };
        for number in 1..=attempts {
            if number > 1 {
                path.set_file_name(format!("{identity}-{number}.sock"));
            }
            if let Some(claim) = Claim::new(&path).await.map_err(|error| cannot_make(&path, error))? {
                return Ok(claim);
            }
        }
        Err(Error::new(ErrorKind::AlreadyExists, format!("another node listens at {}", path.display())))
    }

    /// Where the first node with `identity` listens. The folder is made if need be.
    fn first_path(&self, identity: &Identity) -> Result<PathBuf> {
        if let Some(path) = &self.named {
            return Ok(path.clone());
        }
        let made = match DirBuilder::new().mode(0o700).create(&self.folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => check_private(&fs::symlink_metadata(&self.folder)?),
        };
        made.map_err(|error| self.unusable(error))?;
        Ok(self.folder.join(format!("{identity}.sock")))
    }

    /// The sockets in the folder, with the first of each identity before the others. Old logs are removed.
    fn list(&self) -> io::Result<Vec<PathBuf>> {
        // No node can be in a folder that this user cannot reach.
        let Ok(folder) = fs::symlink_metadata(&self.folder) else { return Ok(Vec::new()) };
        check_private(&folder)?;
        let mut sockets = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            match path.extension().and_then(OsStr::to_str) {
                Some("sock") => sockets.push(path),
                Some("log" | "old") if is_old(&path) && !path.with_extension("").exists() => {
                    let _ = fs::remove_file(path);
                }
                _ => {}
            }
        }
        sockets.sort_by(|a, b| a.file_stem().cmp(&b.file_stem()));
        Ok(sockets)
    }

    fn unusable(&self, error: io::Error) -> Error {
        let folder = self.folder.display();
        let message =
            format!("cannot use {folder} for sockets: {error}; XDG_RUNTIME_DIR chooses another place");
        Error::new(ErrorKind::FailedPrecondition, message)
    }
}

/// Whoever could write in the folder could put their own node in the place of ours.
fn check_private(folder: &fs::Metadata) -> io::Result<()> {
    if !folder.is_dir() {
        Err(io::Error::other("it is a link or a file"))
    } else if folder.uid() != geteuid().as_raw() {
        Err(io::Error::other(format!("it belongs to user {}", folder.uid())))
    } else if folder.mode() & 0o077 != 0 {
        Err(io::Error::other(format!("its mode is {:o} and must be 700", folder.mode() & 0o777)))
    } else {
        Ok(())
    }
}

fn is_old(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|file| file.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LOG_LIFETIME))
}

fn cannot_make(path: &Path, error: io::Error) -> Error {
    Error::from(error).context(format_args!("cannot make the socket {}", path.display()))
}
