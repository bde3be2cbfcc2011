//! The folder that keys are relative to.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::version::Stat;
use crate::{Error, ErrorKind, Result};

/// Names that start with this hold unfinished writes, and can be neither listed, read nor written.
pub(super) const STAGING: &str = ".weir-staging-";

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
        if is_staging(key) {
            return Err(Error::new(ErrorKind::NotFound, "not found"));
        }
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

    pub(super) fn folder(&self, key: &str) -> Result<Dir> {
        match self {
            Self::Everything => Dir::open_ambient_dir(self.path().join(key), cap_std::ambient_authority()),
            Self::Confined { dir, .. } => dir.open_dir(relative(key)),
        }
        .map_err(convert)
    }

    /// Opens a folder, after making it and its parents if need be.
    pub(super) fn create_folder(&self, key: &str) -> Result<Dir> {
        match self.folder(key) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => return outcome,
        }
        let created = match self {
            Self::Everything => fs::create_dir_all(self.path().join(key)),
            Self::Confined { dir, .. } => dir.create_dir_all(key.trim_end_matches('/')),
        };
        created.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => {
                Error::new(ErrorKind::FailedPrecondition, "a file stands where a directory belongs")
            }
            _ => convert(error),
        })?;
        self.folder(key)
    }

    /// The key that `key` leads to through symbolic links, or itself if nothing is there.
    pub(super) fn follow(&self, key: &str) -> Result<String> {
        let real = match self {
            Self::Everything => self.path().join(key).canonicalize(),
            Self::Confined { dir, .. } => dir.canonicalize(key),
        };
        match real.map_err(convert) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(key.to_owned()),
            real => match real?.to_str() {
                Some(real) => Ok(real.trim_start_matches('/').to_owned()),
                None => Err(Error::new(ErrorKind::Invalid, "a link leads to a name that is not UTF-8")),
            },
        }
    }

    /// Refuses a key that would be stored under another name than its own.
    pub(super) fn check_writable(&self, key: &str) -> Result<()> {
        let has = |odd: &str| {
            matches!(self, Self::Confined { .. }) && key.split_terminator('/').any(|name| name == odd)
        };
        if has("..") || key.starts_with('/') {
            Err(Error::new(ErrorKind::Denied, "a key may not start with '/' or hold a '..' segment"))
        } else if has("") || has(".") {
            Err(Error::new(ErrorKind::Invalid, "a folder cannot hold a key with an empty or '.' segment"))
        } else if is_staging(key) {
            Err(Error::new(ErrorKind::Invalid, format!("names that start with {STAGING} are reserved")))
        } else {
            Ok(())
        }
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

fn is_staging(key: &str) -> bool {
    key.split('/').any(|name| name.starts_with(STAGING))
}

fn relative(key: &str) -> &str {
    if key.is_empty() { "." } else { key }
}

/// Only what may pass is `Unavailable`, since that is retried.
pub(super) fn convert(error: io::Error) -> Error {
    use io::ErrorKind::*;
    let kind = match error.kind() {
        NotFound | NotADirectory => ErrorKind::NotFound,
        PermissionDenied | ReadOnlyFilesystem => ErrorKind::Denied,
        InvalidInput | InvalidFilename => ErrorKind::Invalid,
        Interrupted | TimedOut | WouldBlock | ResourceBusy | StaleNetworkFileHandle => ErrorKind::Unavailable,
        _ => ErrorKind::FailedPrecondition,
    };
    Error::new(kind, error.to_string())
}
