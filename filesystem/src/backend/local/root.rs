//! The folder that keys are relative to.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::version::Stat;
use crate::backend::is_out_of_descriptors;
use crate::{Error, ErrorKind, Result, decode_path, os_path};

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

    /// What stands for `name` in keys. A confined folder serves clients whose keys must be real UTF-8.
    pub(super) fn encode(&self, name: &OsStr) -> Option<String> {
        match self {
            Self::Everything => Some(os_path::encode(name)),
            Self::Confined { .. } => name.to_str().map(str::to_owned),
        }
    }

    /// Undoes [`encode`](Self::encode).
    pub(super) fn decode<'a>(&self, name: &'a str) -> Cow<'a, Path> {
        match self {
            Self::Everything => decode_path(name),
            Self::Confined { .. } => Path::new(name).into(),
        }
    }

    /// Whether listings show `key`, whose stat fails, as a file. A link that is broken or may not be followed
    /// then fails whoever reads it, instead of being missed. In a confined folder it may lead outside.
    pub(super) fn shows_unreadable(&self, key: &str) -> bool {
        matches!(self, Self::Everything) && self.path().join(decode_path(key)).is_symlink()
    }

    /// Follows symlinks.
    pub(super) fn stat(&self, key: &str) -> Result<Stat> {
        if is_staging(key) {
            return Err(Error::new(ErrorKind::NotFound, "not found"));
        }
        let metadata = match self {
            Self::Everything => fs::metadata(self.path().join(decode_path(key)))
                .map(cap_std::fs::Metadata::from_just_metadata),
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
            Self::Everything => File::open(self.path().join(decode_path(key))),
            Self::Confined { dir, .. } => dir.open(key).map(cap_std::fs::File::into_std),
        }
        .map_err(convert)
    }

    pub(super) fn folder(&self, key: &str) -> Result<Dir> {
        match self {
            Self::Everything => {
                Dir::open_ambient_dir(self.path().join(decode_path(key)), cap_std::ambient_authority())
            }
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
            Self::Everything => fs::create_dir_all(self.path().join(decode_path(key))),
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
            Self::Everything => self.path().join(decode_path(key)).canonicalize(),
            Self::Confined { dir, .. } => dir.canonicalize(key),
        };
        match real.map_err(convert) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(key.to_owned()),
            real => match self.encode(real?.as_os_str()) {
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

    /// The names in a folder, each with what the folder says that it is.
    pub(super) fn read_dir(&self, key: &str) -> Result<Vec<(OsString, Kind)>> {
        match self {
            Self::Everything => fs::read_dir(self.path().join(decode_path(key))).and_then(|entries| {
                let name = |entry: fs::DirEntry| {
                    let kind = entry.file_type().map(|t| Kind::of(t.is_file(), t.is_symlink()));
                    (entry.file_name(), kind.unwrap_or(Kind::Other))
                };
                entries.map(|entry| entry.map(name)).collect()
            }),
            Self::Confined { dir, .. } => dir.read_dir(relative(key)).and_then(|entries| {
                let name = |entry: cap_std::fs::DirEntry| {
                    // Some disks give no types in a listing.
                    let known = entry.file_type().ok().filter(|t| *t != cap_std::fs::FileType::unknown());
                    let found = known.or_else(|| Some(entry.metadata().ok()?.file_type()));
                    (entry.file_name(), found.map_or(Kind::Other, |t| Kind::of(t.is_file(), t.is_symlink())))
                };
                entries.map(|entry| entry.map(name)).collect()
            }),
        }
        .map_err(convert)
    }
}

/// What a name in a folder is, without following links.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    File,
    Link,
    Other,
}

impl Kind {
    fn of(is_file: bool, is_link: bool) -> Self {
        match (is_file, is_link) {
            (true, _) => Self::File,
            (_, true) => Self::Link,
            _ => Self::Other,
        }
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
        _ if is_out_of_descriptors(&error) => ErrorKind::Unavailable,
        _ => ErrorKind::FailedPrecondition,
    };
    Error::new(kind, error.to_string())
}
