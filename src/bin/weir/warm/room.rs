//! Whether the data can fit, which is checked before any of it is downloaded.

use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use tensorweir::filesystem::{Disk, FileSystem, SystemDisk, format_size};
use tensorweir::monitoring::inspect::{SharedTier, TierUse};

/// The least that the disk tier stores with a block: its key, its checksums and its row in the index.
const BLOCK_OVERHEAD: u64 = 76;

/// The shared tier says how large it is once it is connected, for which it allows itself 10 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(11);
const POLL: Duration = Duration::from_millis(10);

/// Fails if files of these `sizes` cannot fit on the disk, or without one in the shared tier. It counts the
/// least that they can take, so it never refuses what would fit.
pub(super) async fn check(fs: &FileSystem, folder: Option<&Path>, sizes: &[u64]) -> anyhow::Result<()> {
    // The disk's budget is known once its writer has opened the folder.
    fs.flush_disk().await;
    let cache = fs.snapshot();
    let has_data = sizes.iter().any(|&size| size > 0);
    ensure!(!has_data || cache.memory.capacity_bytes > 0, "blocks pass through memory; raise --cache-memory");
    match cache.disk.as_ref().zip(folder) {
        Some((disk, folder)) => {
            let spaces = sizes.iter().map(|&size| space_on_disk(size, cache.block_size));
            check_disk(disk, folder, spaces.fold(0, u64::saturating_add))
        }
        None => check_shared(connected(fs).await, sizes.iter().copied().fold(0, u64::saturating_add)),
    }
}

fn space_on_disk(size: u64, block_size: u64) -> u64 {
    size.saturating_add(size.div_ceil(block_size).saturating_mul(BLOCK_OVERHEAD))
}

fn check_disk(disk: &TierUse, folder: &Path, needed: u64) -> anyhow::Result<()> {
    let takes = format!("since on disk it takes at least {}", format_size(needed));
    // What the cache holds now would make way.
    if let Ok(room) = SystemDisk.free_space(folder).map(|free| free.saturating_add(disk.used_bytes)) {
        let (space, folder) = (format_size(room), folder.display());
        ensure!(needed <= room, "the data does not fit in the {space} that {folder} has room for, {takes}");
    }
    let budget = format_size(disk.capacity_bytes);
    match disk.capacity_bytes {
        0 if needed > 0 => bail!("cannot store anything in {}; check it and --cache-disk", folder.display()),
        capacity if needed > capacity => {
            bail!("the data does not fit in {budget}, {takes}; raise --cache-disk")
        }
        _ => Ok(()),
    }
}

fn check_shared(shared: Option<SharedTier>, needed: u64) -> anyhow::Result<()> {
    let Some(shared) = shared else { return Ok(()) };
    if let Some(error) = &shared.error {
        bail!("cannot use the shared cache: {error}");
    }
    // Zero is a server without a limit.
    ensure!(
        shared.capacity_bytes == 0 || needed <= shared.capacity_bytes,
        "the data does not fit in the shared cache of {}, since it takes at least {}; raise its maxmemory",
        format_size(shared.capacity_bytes),
        format_size(needed)
    );
    Ok(())
}

/// The shared tier's state, once its first connection has succeeded or failed.
async fn connected(fs: &FileSystem) -> Option<SharedTier> {
    let settled = async {
        loop {
            match fs.snapshot().shared {
                Some(shared) if !shared.up && shared.error.is_none() => tokio::time::sleep(POLL).await,
                state => return state,
            }
        }
    };
    tokio::time::timeout(CONNECT_TIMEOUT, settled).await.ok().flatten()
}
