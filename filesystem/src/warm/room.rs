//! Whether the data can fit, which is checked before any of it is downloaded.

use std::path::Path;
use std::time::Duration;

use tensorweir_inspect::{SharedTier, TierUse};

use super::not_kept;
use crate::{Disk, FileSystem, Result, SystemDisk, format_size};

/// The least that the disk tier stores with a block: its key, its checksums and its row in the index.
const BLOCK_OVERHEAD: u64 = 76;

/// The shared tier says how large it is once it is connected, for which it allows itself 10 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(11);
const POLL: Duration = Duration::from_millis(10);

/// Fails if files of these `sizes` cannot fit in the outermost tier. It counts the least that they can take, so
/// it never refuses what would fit.
pub(super) async fn check(fs: &FileSystem, folder: Option<&Path>, sizes: &[u64]) -> Result<()> {
    let needed = sizes.iter().copied().fold(0, u64::saturating_add);
    // The disk's budget is known once its writer has opened the folder.
    fs.flush_disk().await;
    let cache = fs.snapshot();
    let obstacle = match (&cache.disk, &cache.shared) {
        _ if needed > 0 && cache.memory.capacity_bytes == 0 => {
            Some("blocks pass through memory; raise --cache-memory".to_owned())
        }
        (Some(disk), _) => {
            let blocks =
                sizes.iter().map(|size| size.div_ceil(cache.block_size)).fold(0, u64::saturating_add);
            disk_obstacle(disk, folder, needed.saturating_add(blocks.saturating_mul(BLOCK_OVERHEAD)))
        }
        (None, Some(_)) => connected(fs).await.and_then(|shared| shared_obstacle(&shared, needed)),
        (None, None) => memory_obstacle(&cache.memory, needed),
    };
    obstacle.map_or(Ok(()), |reason| Err(not_kept(reason)))
}

fn memory_obstacle(memory: &TierUse, needed: u64) -> Option<String> {
    (needed > memory.capacity_bytes).then(|| {
        format!(
            "the data does not fit in {} of memory, since it takes at least {}; raise --cache-memory",
            format_size(memory.capacity_bytes),
            format_size(needed)
        )
    })
}

fn disk_obstacle(disk: &TierUse, folder: Option<&Path>, needed: u64) -> Option<String> {
    let takes = format!("since on disk it takes at least {}", format_size(needed));
    // What the cache holds now would make way.
    let room = folder.and_then(|folder| SystemDisk.free_space(folder).ok());
    let room = room.map_or(u64::MAX, |free| free.saturating_add(disk.used_bytes));
    let folder = folder.map_or_else(|| "the cache's folder".into(), Path::to_string_lossy);
    if needed > room {
        Some(format!(
            "the data does not fit in the {} that {folder} has room for, {takes}",
            format_size(room)
        ))
    } else if needed <= disk.capacity_bytes {
        None
    } else if disk.capacity_bytes == 0 {
        Some(format!("cannot store anything in {folder}; check it and --cache-disk"))
    } else {
        Some(format!(
            "the data does not fit in {}, {takes}; raise --cache-disk",
            format_size(disk.capacity_bytes)
        ))
    }
}

fn shared_obstacle(shared: &SharedTier, needed: u64) -> Option<String> {
    if let Some(error) = &shared.error {
        return Some(format!("cannot use the shared cache: {error}"));
    }
    // Zero is a server without a limit.
    (shared.capacity_bytes > 0 && needed > shared.capacity_bytes).then(|| {
        format!(
            "the data does not fit in the shared cache of {}, since it takes at least {}; raise its maxmemory",
            format_size(shared.capacity_bytes),
            format_size(needed)
        )
    })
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
