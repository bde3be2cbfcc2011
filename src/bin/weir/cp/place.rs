//! Telling whether two URLs lead to one file, however they are spelt.

use std::path::{Component, Path, PathBuf};

use crate::urls::{local_path, split};

/// What a write to a URL would replace.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// The scheme, the bucket and the key.
    Object(String, String, String),
    /// A device and an inode, which also see through bind mounts and disks that ignore case.
    #[cfg(unix)]
    Inode(u64, u64),
    Path(PathBuf),
}

impl Place {
    pub(crate) fn of(url: &str) -> Self {
        match local_path(url) {
            Some(path) => Self::local(real_path(&path)),
            None => {
                let (scheme, bucket, key) = split(url).unwrap_or_default();
                Self::Object(scheme, bucket.to_owned(), key.to_owned())
            }
        }
    }

    fn local(real: PathBuf) -> Self {
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            // A write replaces one name of a file, and leaves its other hard links as they were.
            if let Some(found) = real.metadata().ok().filter(|found| found.is_dir() || found.nlink() == 1) {
                return Self::Inode(found.dev(), found.ino());
            }
        }
        Self::Path(real)
    }

    /// Whether `url` is this folder, or lies in it.
    pub(crate) fn contains(&self, url: &str) -> bool {
        if let Some(path) = local_path(url) {
            return real_path(&path).ancestors().any(|folder| Self::local(folder.to_owned()) == *self);
        }
        let (Self::Object(scheme, bucket, folder), Some(other)) = (self, split(url)) else { return false };
        let prefix = format!("{}/", folder.strip_suffix('/').unwrap_or(folder));
        let is_below = folder.is_empty() || format!("{}/", other.2).starts_with(&prefix);
        (scheme, bucket.as_str()) == (&other.0, other.1) && is_below
    }
}

/// `path` without links, `.` and `..`, as it will be once its missing folders are made.
fn real_path(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut parts = path.components();
    let Some(last) = parts.next_back() else { return std::env::current_dir().unwrap_or_default() };
    let mut real = real_path(parts.as_path());
    if last == Component::ParentDir {
        real.pop();
    } else {
        real.push(last);
    }
    // A `..` may have led back to something that exists.
    real.canonicalize().unwrap_or(real)
}
