//! The disk as a collaborator.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

/// The blocking file operations of the disk tier, so that tests can make them fail, lie or hang.
///
/// The tier trusts no byte that it reads, and goes on after any error.
pub trait Disk: Send + Sync + Debug {
    /// Opens a file. One that belongs to another user gives [`io::ErrorKind::PermissionDenied`].
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>>;

    /// Opens a file for reading if that needs no waiting. This is called on readers' threads.
    fn open_now(&self, path: &Path) -> Option<Box<dyn DiskFile>> {
        let _ = path;
        None
    }

    /// Removes a file, or a folder if it is empty.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Describes a file or folder.
    fn stat(&self, path: &Path) -> io::Result<DiskStat>;

    /// Shows `visit` the name of each regular file in a folder.
    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()>;

    /// Makes a folder and those above it, for their owner only, unless they exist.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// The bytes that can still be written to the filesystem of `folder`.
    fn free_space(&self, folder: &Path) -> io::Result<u64>;
}

/// What a file is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenMode {
    /// Reading.
    Read,
    /// Reading and writing.
    Write,
    /// Reading and writing. A missing file is made, for its owner only.
    Create,
}

/// What [`Disk::open`] returns.
pub trait DiskFile: Send + Sync + Debug {
    /// Fills `bytes` from `position` on. A file that ends too soon gives [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, position: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Does the same if that needs no waiting, as when the kernel holds the bytes in memory, and says whether
    /// it did. This is called on readers' threads.
    fn read_now(&self, position: u64, bytes: &mut [u8]) -> bool {
        let _ = (position, bytes);
        false
    }

    /// Writes `parts` one after another, from `position` on.
    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()>;

    /// Cuts the file to no bytes.
    fn truncate(&mut self) -> io::Result<()>;

    /// Waits until what was written would survive a power cut.
    fn sync(&mut self) -> io::Result<()>;

    /// Waits until no one else has the file locked, and locks it until this is dropped.
    fn lock(&mut self) -> io::Result<()>;
}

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

/// Takes a missing file for no error.
pub(super) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// The machine's own filesystems.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let mut options = os::options();
        options.read(true).write(mode != OpenMode::Read).create(mode == OpenMode::Create);
        SystemFile::checked(options.open(path)?)
    }

    #[cfg(target_os = "linux")]
    fn open_now(&self, path: &Path) -> Option<Box<dyn DiskFile>> {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?;
        SystemFile::checked(file.into()).ok()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).or_else(|error| if path.is_dir() { fs::remove_dir(path) } else { Err(error) })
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
}

#[derive(Debug)]
struct SystemFile {
    file: File,
    is_locked: bool,
}

impl SystemFile {
    fn checked(file: File) -> io::Result<Box<dyn DiskFile>> {
        os::check_owner(&file)?;
        Ok(Box::new(Self { file, is_locked: false }))
    }
}

impl DiskFile for SystemFile {
    fn read_at(&self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        os::read_at(&self.file, position, bytes)
    }

    #[cfg(target_os = "linux")]
    fn read_now(&self, position: u64, bytes: &mut [u8]) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};

        let length = bytes.len();
        preadv2(&self.file, &mut [io::IoSliceMut::new(bytes)], position, ReadWriteFlags::NOWAIT) == Ok(length)
    }

    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let parts = parts.iter().filter(|part| !part.is_empty());
        let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        self.file.seek(SeekFrom::Start(position))?;
        while !rest.is_empty() {
            match self.file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&mut self) -> io::Result<()> {
        self.file.set_len(0)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn lock(&mut self) -> io::Result<()> {
        self.file.lock()?;
        self.is_locked = true;
        Ok(())
    }
}

impl Drop for SystemFile {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile has the file open too, and would keep the lock.
        if self.is_locked {
            let _ = self.file.unlock();
        }
    }
}

#[cfg(unix)]
mod os {
    use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};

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

    pub(super) fn read_at(file: &File, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(bytes, position)
    }

    pub(super) fn allocated(metadata: &Metadata) -> u64 {
        metadata.blocks().saturating_mul(512)
    }

    pub(super) fn free_space(folder: &Path) -> io::Result<u64> {
        let space = rustix::fs::statvfs(folder)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

#[cfg(windows)]
mod os {
    use std::os::windows::fs::FileExt;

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

    pub(super) fn read_at(file: &File, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut filled = 0;
        while filled < bytes.len() {
            match file.seek_read(&mut bytes[filled..], position + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(())
    }

    pub(super) fn allocated(metadata: &Metadata) -> u64 {
        metadata.len()
    }

    pub(super) fn free_space(_folder: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
