//! The disk as a collaborator.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::SystemTime;

/// The blocking file operations of the disk tier, so that tests can make them fail, lie or hang.
///
/// The tier trusts no byte that it reads, and goes on after any error.
pub trait Disk: Send + Sync + Debug {
    /// Fills `head` from the start of a file, and then the spare capacity of `body` as far as the file goes.
    /// A file that is shorter than `head` gives [`io::ErrorKind::UnexpectedEof`].
    fn read(&self, path: &Path, head: &mut [u8], body: &mut Vec<u8>) -> io::Result<()>;

    /// Fills `head` and `body` from a file if that needs no waiting, as when the kernel holds the file in
    /// memory, and says whether it did. This alone is called on readers' threads.
    fn read_now(&self, path: &Path, head: &mut [u8], body: &mut [u8]) -> bool {
        let _ = (path, head, body);
        false
    }

    /// Makes a file of `head` and `body` that only its owner can read. The name must be free.
    fn write(&self, path: &Path, head: &[u8], body: &[u8]) -> io::Result<()>;

    /// Gives a file another name, in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, or a folder if it is empty.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Sets a file's modification time.
    fn touch(&self, path: &Path, time: SystemTime) -> io::Result<()>;

    /// Describes a file or folder.
    fn stat(&self, path: &Path) -> io::Result<DiskStat>;

    /// Shows `visit` the name of each regular file in a folder.
    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()>;

    /// Makes a folder and those above it, for their owner only, unless they exist.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// The bytes that can still be written to the filesystem of `folder`.
    fn free_space(&self, folder: &Path) -> io::Result<u64>;

    /// Opens or makes a file, and waits until no one else has it locked. Dropping it unlocks it.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn LockedFile>>;
}

/// What [`Disk::lock`] returns.
pub trait LockedFile: Read + Write + Seek + Send {}

impl<T: Read + Write + Seek + Send> LockedFile for T {}

/// What [`Disk::stat`] finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskStat {
    /// The length in bytes.
    pub length: u64,
    /// The space that it takes.
    pub allocated: u64,
    /// The modification time.
    pub modified: SystemTime,
}

impl DiskStat {
    /// A description with these values.
    pub fn new(length: u64, allocated: u64, modified: SystemTime) -> Self {
        Self { length, allocated, modified }
    }
}

/// The machine's own filesystems.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn read(&self, path: &Path, head: &mut [u8], body: &mut Vec<u8>) -> io::Result<()> {
        let mut file = os::options().read(true).open(path)?;
        os::check_owner(&file)?;
        file.read_exact(head)?;
        os::read_spare(&file, body)
    }

    #[cfg(target_os = "linux")]
    fn read_now(&self, path: &Path, head: &mut [u8], body: &mut [u8]) -> bool {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        use rustix::io::{ReadWriteFlags, preadv2};

        let (length, flags) =
            (head.len() + body.len(), OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC);
        let parts = &mut [head, body].map(io::IoSliceMut::new);
        let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
        file.map(File::from).is_ok_and(|file| {
            os::check_owner(&file).is_ok() && preadv2(file, parts, 0, ReadWriteFlags::NOWAIT) == Ok(length)
        })
    }

    fn write(&self, path: &Path, head: &[u8], body: &[u8]) -> io::Result<()> {
        // No fsync: a torn block fails its checksum and is fetched again.
        let mut file = os::options().write(true).create_new(true).open(path)?;
        file.write_all(head)?;
        file.write_all(body)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).or_else(|error| if path.is_dir() { fs::remove_dir(path) } else { Err(error) })
    }

    fn touch(&self, path: &Path, time: SystemTime) -> io::Result<()> {
        os::options().write(true).open(path)?.set_modified(time)
    }

    fn stat(&self, path: &Path) -> io::Result<DiskStat> {
        let metadata = fs::symlink_metadata(path)?;
        Ok(DiskStat::new(metadata.len(), os::allocated(&metadata), metadata.modified()?))
    }

    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                visit(&entry.file_name());
            }
        }
        Ok(())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        os::folders().recursive(true).create(folder)
    }

    fn free_space(&self, folder: &Path) -> io::Result<u64> {
        os::free_space(folder)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn LockedFile>> {
        let file = os::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        Ok(Box::new(file))
    }
}

#[cfg(unix)]
mod os {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};

    use rustix::buffer::spare_capacity;
    use rustix::fs::OFlags;

    use super::*;

    pub(super) fn options() -> OpenOptions {
        let mut options = OpenOptions::new();
        // A link under one of our names leads to a file that is not ours.
        options.mode(0o600).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
        options
    }

    pub(super) fn folders() -> DirBuilder {
        let mut builder = DirBuilder::new();
        builder.mode(0o700);
        builder
    }

    /// Checksums guard against accidents only, so a file that another user could have written is not believed.
    pub(super) fn check_owner(file: &File) -> io::Result<()> {
        if [0, rustix::process::geteuid().as_raw()].contains(&file.metadata()?.uid()) {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "it holds files of another user"))
    }

    /// Unlike `read_to_end`, this asks for everything at once.
    pub(super) fn read_spare(file: &File, body: &mut Vec<u8>) -> io::Result<()> {
        while body.len() < body.capacity()
            && rustix::io::retry_on_intr(|| rustix::io::read(file, spare_capacity(body)))? > 0
        {}
        Ok(())
    }

    pub(super) fn allocated(metadata: &Metadata) -> u64 {
        metadata.blocks().saturating_mul(512)
    }

    pub(super) fn free_space(folder: &Path) -> io::Result<u64> {
        let space = rustix::fs::statvfs(folder)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

#[cfg(not(unix))]
mod os {
    use super::*;

    pub(super) fn options() -> OpenOptions {
        OpenOptions::new()
    }

    pub(super) fn folders() -> DirBuilder {
        DirBuilder::new()
    }

    pub(super) fn check_owner(_file: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn read_spare(file: &File, body: &mut Vec<u8>) -> io::Result<()> {
        file.take((body.capacity() - body.len()) as u64).read_to_end(body).map(drop)
    }

    pub(super) fn allocated(metadata: &Metadata) -> u64 {
        metadata.len()
    }

    pub(super) fn free_space(_folder: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
