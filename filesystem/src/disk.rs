//! Filling the cache ahead of a job, and finishing its writes to disk.

use crate::{File, FileSystem, Result};

impl FileSystem {
    /// Brings all of `url` into the cache, whatever the eviction policy would admit, and returns the version
    /// that it read. `progress` is given the length of each stretch of bytes.
    ///
    /// This goes at the pace of the disk and the shared tier. Like any read it succeeds if the bytes cannot
    /// be kept, which [`File::bytes_on_disk`] and [`File::bytes_in_shared_tier`] tell. A file without a strong
    /// validator is not downloaded.
    pub async fn warm(&self, url: &str, progress: impl FnMut(u64)) -> Result<File> {
        let file = self.in_background().open(url).await?.for_caller_of(self);
        self.shared.read_urls.note(&self.locate_file(url)?.url);
        file.warm(progress).await?;
        Ok(file)
    }

    /// Waits until the blocks that are queued for the disk and the shared tier are written, as a program
    /// should before it exits. It gives up on the shared tier after 5 s, and on a disk that gets nowhere for 10 s.
    pub async fn flush_disk(&self) {
        self.shared.versions.save().await;
        self.shared.cache.flush().await;
    }
}
