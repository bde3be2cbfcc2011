//! The filesystem for synchronous code.

mod file;
mod runtime;
mod writer;

use std::sync::Arc;

use bytes::Bytes;
use tensorweir_inspect::CacheSnapshot;
use tensorweir_monitoring::Registry;
use tokio::runtime::Handle;

pub use self::file::File;
#[doc(hidden)]
pub use self::runtime::IoRuntime;
pub use self::writer::Writer;
use crate::{Entry, Metadata, Result, WriteOptions};

/// A [`FileSystem`](crate::FileSystem) with an I/O runtime of its own. Clones share both.
///
/// Calls run on the caller's thread, which sleeps only while it waits for I/O. They are safe inside any other
/// runtime, but must not be made from a task on this one's [`handle`](Self::handle).
#[derive(Debug, Clone)]
pub struct FileSystem {
    inner: crate::FileSystem,
    runtime: Arc<IoRuntime>,
}

impl FileSystem {
    /// Starts the runtime.
    pub fn new(inner: crate::FileSystem) -> Result<Self> {
        let runtime = IoRuntime::start(inner.shared.write_budget.unfinished.clone())?;
        Ok(Self { inner, runtime: Arc::new(runtime) })
    }

    /// The async filesystem.
    pub fn inner(&self) -> &crate::FileSystem {
        &self.inner
    }

    /// The I/O runtime, which stops when the last clone and the last open file are dropped. It first
    /// [waits for writes](crate::FileSystem::wait_for_writes).
    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Runs `future` on this thread, with the I/O runtime as its tokio context.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    /// See [`crate::FileSystem::stat`].
    pub fn stat(&self, url: &str) -> Result<Metadata> {
        self.block_on(self.inner.stat(url))
    }

    /// See [`crate::FileSystem::revalidate`].
    pub fn revalidate(&self, url: &str) -> Result<Metadata> {
        self.block_on(self.inner.revalidate(url))
    }

    /// See [`crate::FileSystem::open`].
    pub fn open(&self, url: &str) -> Result<File> {
        self.open_at(url, 0)
    }

    /// Opens a file whose first read starts at `offset`. See [`crate::FileSystem::open_at`].
    pub fn open_at(&self, url: &str, offset: u64) -> Result<File> {
        let file = self.block_on(self.inner.open_at(url, offset))?;
        Ok(File::new(file, offset, Arc::clone(&self.runtime)))
    }

    /// See [`crate::FileSystem::list`].
    pub fn list(&self, url: &str) -> Result<Vec<Entry>> {
        self.block_on(self.inner.list(url))
    }

    /// See [`crate::FileSystem::list_recursive`].
    pub fn list_recursive(&self, url: &str) -> Result<Vec<Entry>> {
        self.block_on(self.inner.list_recursive(url))
    }

    /// See [`crate::FileSystem::glob`].
    pub fn glob(&self, pattern: &str) -> Result<Vec<Entry>> {
        self.block_on(self.inner.glob(pattern))
    }

    /// See [`crate::FileSystem::expand`].
    pub fn expand(&self, argument: &str) -> Result<Vec<Entry>> {
        self.block_on(self.inner.expand(argument))
    }

    /// See [`crate::FileSystem::write`].
    pub fn write(&self, url: &str, bytes: impl Into<Bytes>) -> Result<Metadata> {
        self.block_on(self.inner.write(url, bytes))
    }

    /// See [`crate::FileSystem::create`].
    pub fn create(&self, url: &str) -> Result<Writer> {
        Ok(Writer::new(self.block_on(self.inner.create(url))?, &self.runtime))
    }

    /// See [`crate::FileSystem::create_with`].
    pub fn create_with(&self, url: &str, options: WriteOptions) -> Result<Writer> {
        Ok(Writer::new(self.block_on(self.inner.create_with(url, options))?, &self.runtime))
    }

    /// See [`crate::FileSystem::append`].
    pub fn append(&self, url: &str) -> Result<Writer> {
        Ok(Writer::new(self.block_on(self.inner.append(url))?, &self.runtime))
    }

    /// See [`crate::FileSystem::copy`].
    pub fn copy(&self, from: &str, to: &str) -> Result<Metadata> {
        self.block_on(self.inner.copy(from, to))
    }

    /// See [`crate::FileSystem::rename`].
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.block_on(self.inner.rename(from, to))
    }

    /// See [`crate::FileSystem::delete`].
    pub fn delete(&self, url: &str) -> Result<()> {
        self.block_on(self.inner.delete(url))
    }

    /// See [`crate::FileSystem::delete_dir`].
    pub fn delete_dir(&self, url: &str) -> Result<()> {
        self.block_on(self.inner.delete_dir(url))
    }

    /// See [`crate::FileSystem::delete_recursively`].
    pub fn delete_recursively(&self, url: &str) -> Result<()> {
        self.block_on(self.inner.delete_recursively(url))
    }

    /// See [`crate::FileSystem::create_dir`].
    pub fn create_dir(&self, url: &str) -> Result<()> {
        self.block_on(self.inner.create_dir(url))
    }

    /// See [`crate::FileSystem::create_dir_all`].
    pub fn create_dir_all(&self, url: &str) -> Result<()> {
        self.block_on(self.inner.create_dir_all(url))
    }

    /// See [`crate::FileSystem::exists`].
    pub fn exists(&self, url: &str) -> Result<bool> {
        self.block_on(self.inner.exists(url))
    }

    /// See [`crate::FileSystem::is_dir`].
    pub fn is_dir(&self, url: &str) -> Result<bool> {
        self.block_on(self.inner.is_dir(url))
    }

    /// See [`crate::FileSystem::children`].
    pub fn children(&self, url: &str) -> Result<Vec<String>> {
        self.block_on(self.inner.children(url))
    }

    /// See [`crate::FileSystem::clear_caches`].
    pub fn clear_caches(&self) {
        self.inner.clear_caches();
    }

    /// See [`crate::FileSystem::announce`].
    pub fn announce(&self, url: &str) {
        let _context = self.handle().enter();
        self.inner.announce(url);
    }

    /// See [`crate::FileSystem::registry`].
    pub fn registry(&self) -> &Registry {
        self.inner.registry()
    }

    /// See [`crate::FileSystem::snapshot`].
    pub fn snapshot(&self) -> CacheSnapshot {
        self.inner.snapshot()
    }
}
