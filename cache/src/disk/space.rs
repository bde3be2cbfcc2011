//! How much space things take, and how a budget is divided.

use super::device::DiskStat;
use super::extent::key_length;
use super::row::{ROW, head_length};
use crate::key::FileKey;

/// The unit in which filesystems allocate.
pub(super) const PAGE: u64 = 4096;

/// The cache's folder and the ledger, and a page by which a write may grow a folder or a file's own map.
pub(super) const OVERHEAD: u64 = 3 * PAGE;

/// The budget where none is set and the disk has twice as much free.
pub(super) const USUAL_BUDGET: u64 = 10 << 30;

/// How many packs fill a budget, as far as their sizes allow. One pack is evicted at a time, and the room for
/// one more is kept free, so fewer would waste space.
const PACKS: u64 = 64;
const MIN_PACK: u64 = 32 << 10;
/// Evicting a larger one would hold up writes for too long.
const MAX_PACK: u64 = 256 << 20;

/// The length at which a pack is full, in a folder of at most `budget` bytes.
pub(super) fn pack_size(budget: u64) -> u64 {
    (budget / PACKS).clamp(MIN_PACK, MAX_PACK)
}

/// The space of a file. Some filesystems report their allocations late, so its length counts too.
pub(super) fn space_of(stat: &DiskStat) -> u64 {
    stat.allocated.max(stat.length.div_ceil(PAGE).saturating_mul(PAGE))
}

/// The space that a block of `length` bytes takes.
pub(crate) fn footprint(file: &FileKey, length: u64) -> u64 {
    head_length(key_length(file) as u64, length) + length + ROW as u64
}

/// The budget that holds blocks whose footprints add up to `space`.
pub(crate) fn budget_for(space: u64) -> u64 {
    if space == 0 {
        return 0;
    }
    // Each pack's two files end in a page that is partly empty, and one pack's room stays free.
    let pack = pack_size(space);
    let padding = (space / pack + 2) * 2 * PAGE;
    space.saturating_add(padding + pack + pack / 16 + OVERHEAD + PAGE)
}
