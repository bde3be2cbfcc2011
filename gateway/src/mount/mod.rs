//! A folder over the cache, through FUSE.
//!
//! An inode stands for one version of a file. The kernel may therefore keep its attributes and pages for good,
//! and only the way from a name to an inode expires.
//!
//! A file without a strong ETag has no version to stand for, so it is read with direct I/O.

mod callers;
mod closing;
mod drafts;
mod driver;
mod errors;
mod folder_time;
mod habits;
mod handles;
mod inodes;
mod listing;
mod metrics;
mod names;
mod setup;
mod source;
mod tree;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io, thread};

use fuser::SessionUnmounter;
use tensorweir_filesystem::{Error, FileSystem, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use self::driver::Driver;
use self::source::Source;
use self::tree::Tree;

/// A URL that is mounted as a folder. Dropping it unmounts.
///
/// ```no_run
/// use tensorweir_filesystem::FileSystem;
/// use tensorweir_gateway::Mount;
///
/// # async fn example(shutdown: impl Future<Output = ()>) -> tensorweir_filesystem::Result<()> {
/// let fs = FileSystem::builder().build()?;
/// let mount = Mount::builder(fs, "s3://datasets/images").mount("/mnt/images").await?;
/// mount.serve(shutdown).await
/// # }
/// ```
pub struct Mount {
    folder: PathBuf,
    unmounter: SessionUnmounter,
    ended: oneshot::Receiver<io::Result<()>>,
}

/// The settings of a [`Mount`].
#[derive(Debug)]
#[must_use]
pub struct MountBuilder {
    fs: FileSystem,
    url: String,
    allow_other: bool,
    allow_writes: bool,
    max_inodes: usize,
}

impl Mount {
    /// A builder for a mount of the directory `url`.
    pub fn builder(fs: FileSystem, url: impl Into<String>) -> MountBuilder {
        MountBuilder { fs, url: url.into(), allow_other: false, allow_writes: false, max_inodes: 1 << 18 }
    }

    /// Where it is mounted.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Waits until someone else unmounts the folder, or for `shutdown` and then unmounts it.
    ///
    /// A busy folder is detached at once. Files that are open stay readable while the runtime lives.
    pub async fn serve(mut self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            ended = &mut self.ended => ended.unwrap_or_else(|gone| Err(io::Error::other(gone))),
            () = shutdown => self.unmounter.unmount(),
        };
        outcome.map_err(|error| Error::from(error).context(self.folder.display()))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.unmounter.unmount() {
            tracing::warn!("{} is still mounted: {error}", self.folder.display());
        }
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mount").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl MountBuilder {
    /// Lets every user of the machine read the folder, with this process's credentials. Off by default.
    pub fn allow_other(self, allow_other: bool) -> Self {
        Self { allow_other, ..self }
    }

    /// Lets programs write, rename and delete. A file reaches the origin whole, when it is closed. Off by default.
    ///
    /// After `dup` or `fork`, only the last close of the process that opened the file publishes it, or that of a
    /// child to which it left the writing. Children that merely inherited the file are not waited for.
    ///
    /// A file keeps its inode number and its cached bytes through writes and renames. A folder stays after its last
    /// file is deleted, but without a marker it is seen only on this mount.
    pub fn allow_writes(self, allow_writes: bool) -> Self {
        Self { allow_writes, ..self }
    }

    /// How many files and folders the kernel may remember before it is told to forget the least recently used,
    /// with their pages. The default is 262,144.
    pub fn max_inodes(self, max_inodes: usize) -> Self {
        Self { max_inodes, ..self }
    }

    /// Mounts on the empty `folder`. Whatever has to wait for an origin runs on the current tokio runtime.
    ///
    /// It fails if the URL cannot be listed or the system does not allow the mount, and says what to do.
    pub async fn mount(self, folder: impl AsRef<Path>) -> Result<Mount> {
        let (folder, url) = (folder.as_ref().to_owned(), self.url.clone());
        let folder =
            spawn_blocking(move || setup::check(&folder, &url)).await.map_err(io::Error::other)??;
        let source = Source::connect(self.fs, &self.url, self.allow_writes).await?;
        let tree = Arc::new(Tree::new(source, &folder, self.max_inodes, self.allow_writes)?);
        let start = move || start(tree, folder, self.allow_other);
        spawn_blocking(start).await.map_err(io::Error::other)?
    }
}

fn start(tree: Arc<Tree>, folder: PathBuf, allow_other: bool) -> Result<Mount> {
    let mut session = setup::attach(
        Driver::new(Arc::clone(&tree), Handle::current()),
        &folder,
        allow_other,
        tree.is_writable,
    )?;
    let (report, ended) = oneshot::channel();
    let mount = Mount { folder, unmounter: session.unmount_callable(), ended };

    // A thread of its own, because the kernel takes a folder's lock for this, which a slow request may hold.
    let notifier = session.notifier();
    let trim =
        move || tree.inodes.keep_trimmed(|parent, name| _ = notifier.inval_entry(parent, name.as_ref()));
    thread::Builder::new().name("weir-inodes".into()).spawn(trim)?;
    thread::Builder::new().name("weir-mount".into()).spawn(move || report.send(session.run()))?;

    if let Err(error) = setup::widen_read_ahead(&mount.folder) {
        tracing::info!("the kernel's read-ahead stays at its default: {error}");
    }
    Ok(mount)
}
