//! The folder that keys are relative to.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::version::Stat;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) enum Root {
    Everything,
    Confined { dir: Dir, path: PathBuf },
}

impl Root {
    pub(super) fn confined(folder: &Path) -> Result<Self> {
        let path = folder.canonicalize().map_err(convert)?;
        let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).map_err(convert)?;
        Ok(Self::Confined { dir, path })
    }

    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Everything => Path::new("/"),
            Self::Confined { path, .. } => path,
        }
    }

    /// Follows symlinks.
    pub(super) fn stat(&self, key: &str) -> Result<Stat> {
        let metadata = match self {
            Self::Everything => {
                fs::metadata(self.path().join(key)).map(cap_std::fs::Metadata::from_just_metadata)
            }
            Self::Confined { dir, .. } => dir.metadata(relative(key)),
        };
        metadata.map(Stat).map_err(convert)
    }

    pub(super) fn open(&self, key: &str) -> Result<File> {
        // Opening a pipe would block until it has a writer.
        let Stat(metadata) = self.stat(key)?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "is a directory" } else { "is not a regular file" };
            return Err(Error::new(ErrorKind::FailedPrecondition, what));
        }
        match self {
            Self::Everything => File::open(self.path().join(key)),
            Self::Confined { dir, .. } => dir.open(key).map(cap_std::fs::File::into_std),
        }
        .map_err(convert)
    }

    /// The names in a folder, each with whether it is known to be a regular file.
    pub(super) fn read_dir(&self, key: &str) -> Result<Vec<(OsString, bool)>> {
        match self {
            Self::Everything => fs::read_dir(self.path().join(key)).and_then(|entries| {
                let name =
                    |entry: fs::DirEntry| (entry.file_name(), entry.file_type().is_ok_and(|t| t.is_file()));
                entries.map(|entry| entry.map(name)).collect()
            }),
            Self::Confined { dir, .. } => dir.read_dir(relative(key)).and_then(|entries| {
                let name = |entry: cap_std::fs::DirEntry| {
                    (entry.file_name(), entry.file_type().is_ok_and(|t| t.is_file()))
                };
                entries.map(|entry| entry.map(name)).collect()
            }),
        }
        .map_err(convert)
    }
}

fn relative(key: &str) -> &str {
    if key.is_empty() { "." } else { key }
}

/// Only what may pass is `Unavailable`, since that is retried.
fn convert(error: io::Error) -> Error {
    use io::ErrorKind::*;
    let kind = match error.kind() {
        NotFound | NotADirectory => ErrorKind::NotFound,
        PermissionDenied => ErrorKind::Denied,
        InvalidInput | InvalidFilename => ErrorKind::Invalid,
        Interrupted | TimedOut | WouldBlock | ResourceBusy | StaleNetworkFileHandle => ErrorKind::Unavailable,
        _ => ErrorKind::FailedPrecondition,
    };
    Error::new(kind, error.to_string())
}
