//! Changes to local files. A file is built in a hidden staging folder, synced, and renamed into place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use async_trait::async_trait;
use cap_std::fs::{Dir, DirBuilder, File, OpenOptions};
use parking_lot::Mutex;

use super::root::{Root, STAGING, convert};
use super::version::Stat;
use super::{LocalBackend, unblock};
use crate::backend::write::{no_such_part, no_such_upload, random_name, unsupported};
use crate::backend::{Failure, Part, Payload, WriteBackend};
use crate::filesystem::is_a_directory;
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

/// The file that is being built, in its staging folder.
const DATA: &str = "data";
/// The ETag of a part that was written straight into [`DATA`].
const IN_PLACE: &str = "in-place";

/// Makes checking a condition and renaming one step, as far as this process goes.
static PUBLISHING: Mutex<()> = Mutex::new(());

impl LocalBackend {
    async fn change<T: Send + 'static>(
        &self,
        key: &str,
        change: impl FnOnce(&Root, &str) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.root.check_writable(key)?;
        let (root, key) = (Arc::clone(&self.root), key.to_owned());
        Ok(unblock(move || change(&root, &key)).await?)
    }
}

#[async_trait]
impl WriteBackend for LocalBackend {
    fn has_directories(&self) -> bool {
        true
    }

    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let (condition, mode) = (options.condition.clone(), options.attributes.mode);
        self.change(key, move |root, key| {
            if key.ends_with('/') && payload.content_length() == 0 {
                condition.check(root.stat(key).ok().map(|stat| stat.metadata()).as_ref())?;
                return root.create_folder(key).map(|_| Metadata::directory());
            }
            let staging = Staging::create(root, key, &random_name(), mode)?;
            let written = staging.write(DATA, 0, &payload).and_then(|()| staging.publish(root, &condition));
            staging.remove_after(written)
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.change(key, |root, key| {
            let (parent, name) = split(key.trim_end_matches('/'));
            let folder = match root.folder(parent) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                folder => folder?,
            };
            let name = root.decode(name);
            // To an object store, `a` is not the directory `a/`, and a marker's going leaves what is under it.
            let removed = if key.ends_with('/') { folder.remove_dir(name) } else { folder.remove_file(name) };
            use io::ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory, NotFound};
            match removed {
                Err(error)
                    if matches!(
                        error.kind(),
                        NotFound | IsADirectory | NotADirectory | DirectoryNotEmpty
                    ) =>
                {
                    Ok(())
                }
                removed => removed.map_err(convert),
            }
        })
        .await
    }

    async fn delete_tree(&self, key: &str) -> Result<(), Failure> {
        self.change(key, |root, key| {
            let (parent, name) = split(key.trim_end_matches('/'));
            if matches!(name, "" | "..") {
                return Err(Error::new(ErrorKind::FailedPrecondition, "the root and '..' cannot be deleted"));
            }
            let (folder, name) = (root.folder(parent)?, root.decode(name));
            let is_dir = folder.symlink_metadata(&name).map_err(convert)?.is_dir();
            if is_dir { folder.remove_dir_all(name) } else { folder.remove_file(name) }.map_err(convert)
        })
        .await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), Failure> {
        self.root.check_writable(to)?;
        let to = to.to_owned();
        self.change(from, move |root, from| {
            // A link that is moved onto its own target would destroy it.
            if root.follow(from)? == root.follow(&to)? {
                return Ok(());
            }
            replaceable(root, &to)?;
            let ((from_parent, from), (to_parent, to)) = (split(from), split(&to));
            let folder = root.folder(to_parent)?;
            // A link at `to` is replaced, and what it leads to is left alone.
            match root.folder(from_parent)?.rename(root.decode(from), &folder, root.decode(to)) {
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Err(unsupported().error),
                moved => moved.map(|()| sync(&folder)).map_err(convert),
            }
        })
        .await
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        let (id, mode) = (random_name(), attributes.mode);
        self.change(key, move |root, key| Staging::create(root, key, &id, mode).map(|_| id)).await
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        let (id, Part { number, offset, payload, .. }) = (id.to_owned(), part.clone());
        self.change(key, move |root, key| {
            let staging = Staging::find(root, key, &id)?;
            if let Some(offset) = offset {
                return staging.write(DATA, offset, &payload).map(|()| IN_PLACE.to_owned());
            }
            // Clients take 32 hex digits for an MD5 and check it, unless a suffix says otherwise.
            let etag = format!("{}-1", random_name());
            staging.write(&format!("{number}.{etag}"), 0, &payload).map(|()| etag)
        })
        .await
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        let (id, parts, condition) = (id.to_owned(), parts.to_vec(), condition.clone());
        self.change(key, move |root, key| {
            let staging = Staging::find(root, key, &id)?;
            let metadata = if parts.iter().all(|(_, etag)| etag == IN_PLACE) && staging.dir.exists(DATA) {
                staging.publish(root, &condition)?
            } else {
                // Apart, so that two completions at once do not write into one file.
                let joined = Staging::create(root, key, &random_name(), None)?;
                let published = staging.join(&parts, &joined).and_then(|()| joined.publish(root, &condition));
                joined.remove_after(published)?
            };
            staging.remove_after(Ok(metadata.etag))
        })
        .await
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        let id = id.to_owned();
        self.change(key, move |root, key| Staging::find(root, key, &id)?.remove()).await
    }
}

/// Lies in the nearest existing folder above its file, so that it is on the same disk and a write that fails
/// has made no directories.
struct Staging {
    /// With symbolic links followed.
    key: String,
    parent: Dir,
    name: String,
    dir: Dir,
}

impl Staging {
    fn create(root: &Root, key: &str, id: &str, mode: Option<u32>) -> Result<Self> {
        if key.ends_with('/') {
            return Err(is_a_directory());
        }
        let key = root.follow(key)?;
        replaceable(root, &key)?;
        let is_there =
            |folder: &&str| !root.stat(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let nearest = ancestors(&key).find(is_there).unwrap_or_default();
        if !root.stat(nearest)?.0.is_dir() {
            return Err(Error::new(ErrorKind::FailedPrecondition, "a parent is not a directory"));
        }
        let (parent, name) = (root.folder(nearest)?, staging_name(&key, id));
        let dir = create_private_dir(&parent, &name).map_err(convert)?;
        let staging = Self { key, parent, name, dir };
        match mode.map(|mode| create_with_mode(&staging.dir, DATA, mode)) {
            Some(Err(error)) => staging.remove_after(Err(convert(error))),
            _ => Ok(staging),
        }
    }

    fn find(root: &Root, key: &str, id: &str) -> Result<Self> {
        let key = root.follow(key)?;
        let name = staging_name(&key, id);
        let found = ancestors(&key).filter(|_| is_plain(id)).find_map(|folder| {
            let parent = root.folder(folder).ok()?;
            Some((parent.open_dir(&name).ok()?, parent))
        });
        let (dir, parent) = found.ok_or_else(no_such_upload)?;
        Ok(Self { key, parent, name, dir })
    }

    fn open(&self, name: &str) -> Result<File> {
        self.dir.open_with(name, OpenOptions::new().write(true).create(true)).map_err(convert)
    }

    fn write(&self, name: &str, offset: u64, payload: &Payload) -> Result<()> {
        let mut file = self.open(name)?;
        file.seek(SeekFrom::Start(offset)).map_err(convert)?;
        payload.iter().try_for_each(|chunk| file.write_all(chunk)).map_err(convert)
    }

    fn join(&self, parts: &[(u32, String)], into: &Self) -> Result<()> {
        let mut data = into.open(DATA)?.into_std();
        for (number, etag) in parts {
            let part = is_plain(etag).then(|| self.dir.open(format!("{number}.{etag}")).ok()).flatten();
            io::copy(&mut part.ok_or_else(|| no_such_part(*number))?.into_std(), &mut data)
                .map_err(convert)?;
        }
        Ok(())
    }

    fn publish(&self, root: &Root, condition: &Condition) -> Result<Metadata> {
        let (file, (parent, name)) = (self.open(DATA)?, split(&self.key));
        file.sync_all().map_err(convert)?;
        let lock = PUBLISHING.lock();
        let old = replaceable(root, &self.key)?;
        condition.check(old.as_ref().map(Stat::metadata).as_ref())?;
        if let Some(Stat(old)) = old {
            file.set_permissions(old.permissions()).map_err(convert)?;
        }
        let (folder, name) = (root.create_folder(parent)?, root.decode(name));
        // A link never replaces, which guards against other processes too. Not every disk has links.
        match (*condition == Condition::IfAbsent).then(|| self.dir.hard_link(DATA, &folder, &name)) {
            Some(Ok(())) => self.dir.remove_file(DATA),
            Some(Err(error)) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(condition.failure());
            }
            _ => self.dir.rename(DATA, &folder, &name),
        }
        .map_err(convert)?;
        let metadata = Stat::of(&file.into_std())?.metadata();
        drop(lock);
        sync(&folder);
        Ok(Metadata { attributes: Some(Arc::default()), ..metadata })
    }

    fn remove(&self) -> Result<()> {
        self.parent.remove_dir_all(&self.name).map_err(convert)
    }

    fn remove_after<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = self.remove() {
            tracing::warn!("cannot remove {}: {error}", self.name);
        }
        outcome
    }
}

/// Only its owner may enter, since what is built there may replace a file that others cannot read.
fn create_private_dir(parent: &Dir, name: &str) -> io::Result<Dir> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    cap_std::fs::DirBuilderExt::mode(&mut builder, 0o700);
    parent.create_dir_with(name, &builder)?;
    parent.open_dir(name)
}

fn create_with_mode(folder: &Dir, name: &str, mode: u32) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // Each part opens the file again to write.
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::mode(&mut options, mode & 0o777 | 0o600);
    folder.open_with(name, options.write(true).create_new(true)).map(drop)
}

/// The file at `key`, if any. A rename would replace a device or a pipe as readily.
fn replaceable(root: &Root, key: &str) -> Result<Option<Stat>> {
    match root.stat(key) {
        Ok(stat) if stat.0.is_file() => Ok(Some(stat)),
        Ok(stat) if stat.0.is_dir() => Err(is_a_directory()),
        Ok(_) => Err(Error::new(ErrorKind::FailedPrecondition, "is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Makes a new name durable. The file is in place already, and not every system can sync a folder.
fn sync(folder: &Dir) {
    if let Err(error) = folder.open(".").and_then(|folder| folder.sync_all()) {
        tracing::debug!("cannot sync a folder: {error}");
    }
}

/// Holds a hash of the file's name, so that an id is good for one file only.
fn staging_name(key: &str, id: &str) -> String {
    let mut hasher = DefaultHasher::new();
    split(key).1.hash(&mut hasher);
    format!("{STAGING}{id}-{:x}", hasher.finish())
}

/// Whether a client's text may be part of a file name.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

fn ancestors(key: &str) -> impl Iterator<Item = &str> {
    key.rmatch_indices('/').map(|(at, _)| &key[..at]).chain([""])
}
