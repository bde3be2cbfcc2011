//! Making room. Space comes back a pack at a time, so the extents in it that are still in use are copied first.
//!
//! Hits in memory do not count as reads here. Each process decides on admission from its own reads, and writes
//! their times into the index files every few seconds and at its exit, so that others do not evict what it is
//! reading.

use std::cmp::Reverse;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::extent::Extent;
use super::index::{Index, Pack, PackId, Slot};
use super::row::{self, Kind, Row};
use super::transaction::Transaction;

/// The most packs that are compared for one choice, and how many extents of each.
const PACK_SAMPLE: usize = 128;
const EXTENT_SAMPLE: usize = 64;

/// How often a choice is made again because another process turns out to be reading the chosen pack.
const RECONSIDERATIONS: usize = 16;

/// The most bytes that are in memory on their way from one pack to another.
const COPY_BUFFER: u64 = 4 << 20;

/// The space that the folder may take just now.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    /// Never exceeded.
    pub(super) hard: u64,
    pub(super) pack_size: u64,
}

impl Limits {
    /// What blocks may fill. The rest is the room into which an eviction copies.
    pub(super) fn soft(&self) -> u64 {
        self.hard - self.pack_size.min(self.hard / 16)
    }

    /// Up to this share, records outlive all blocks. Beyond it they leave by age, as blocks do.
    fn protects_records(&self, index: &Index) -> bool {
        index.record_bytes() <= self.hard / 4
    }
}

/// The pack to evict next.
#[derive(Debug, Clone, Copy)]
pub(super) struct Victim {
    pack: PackId,
    /// When the extent in it that was read longest ago was read. It is `None` if the pack is chosen for its
    /// garbage, so that evicting it loses nothing.
    pub(super) oldest_read: Option<u64>,
    /// Extents that were read after this are kept.
    cutoff: u64,
}

/// Chooses a pack that is a quarter garbage, or else the one whose bytes were read longest ago on average.
pub(super) fn choose(index: &Index, limits: Limits) -> Option<Victim> {
    let stride = index.packs().len().div_ceil(PACK_SAMPLE).max(1);
    let packs = index.packs().iter().skip(fastrand::usize(..stride)).step_by(stride);
    let last_read = last_read(index, limits);
    let mut ranking = Vec::new();
    for (&id, pack) in packs {
        if is_garbage(pack) {
            return Some(Victim { pack: id, oldest_read: None, cutoff: 0 });
        }
        let (mean, oldest) = mean_and_oldest_read(pack, &last_read);
        ranking.push((mean, oldest, id));
    }
    ranking.sort_unstable();
    let &(mean, oldest, pack) = ranking.first()?;
    // An extent is worth copying if it is fresher than what would be evicted in its place.
    let cutoff = ranking.get(1).map_or(mean, |&(next_mean, ..)| next_mean);
    Some(Victim { pack, oldest_read: Some(oldest), cutoff })
}

/// The space that evictions would give back before they drop any block.
pub(super) fn garbage_bytes(index: &Index) -> u64 {
    index
        .packs()
        .values()
        .filter(|pack| is_garbage(pack))
        .map(|pack| pack.size.data_length - pack.live_bytes)
        .sum()
}

fn is_garbage(pack: &Pack) -> bool {
    pack.live_bytes <= pack.size.data_length / 4 * 3
}

/// When a slot counts as last read.
fn last_read(index: &Index, limits: Limits) -> impl Fn(&Slot) -> u64 + use<> {
    let (protects_records, now) = (limits.protects_records(index), row::now());
    move |slot| match slot.row.kind {
        Kind::Record if protects_records => now,
        // The clock may have been set back since.
        _ => row::plausible(slot.last_read.load(Relaxed), now),
    }
}

fn mean_and_oldest_read(pack: &Pack, last_read: impl Fn(&Slot) -> u64) -> (u64, u64) {
    let stride = pack.slots.len().div_ceil(EXTENT_SAMPLE).max(1);
    let (mut sum, mut bytes, mut oldest) = (0_u128, 0_u128, None::<u64>);
    for slot in pack.slots.iter().step_by(stride).filter(|slot| slot.is_live()) {
        let (time, weight) = (last_read(slot), u128::from(slot.row.stored_length()));
        sum += u128::from(time) * weight;
        bytes += weight;
        oldest = Some(oldest.map_or(time, |oldest| oldest.min(time)));
    }
    (sum.checked_div(bytes).unwrap_or(0) as u64, oldest.unwrap_or(0))
}

/// Evicts until the folder would take at most `target` with `bytes` more, and says whether it got there.
pub(super) fn make_room(
    transaction: &mut Transaction<'_>,
    limits: Limits,
    target: u64,
    bytes: u64,
) -> io::Result<bool> {
    let store = transaction.store;
    transaction.write_pending()?;
    // Once every pack has had its turn nothing more is copied, so that this ends.
    let mut copying_rounds = store.index.read().packs().len();
    while transaction.used_with(usize::from(bytes > 0), bytes) > target {
        // Blocks of format 1 leave before those in packs, which are mostly newer, but after garbage.
        let has_garbage =
            || choose(&store.index.read(), limits).is_some_and(|victim| victim.oldest_read.is_none());
        if let Some(&address) = store.legacy.first(1).first().filter(|_| !has_garbage()) {
            transaction.delete_legacy(address)?;
            store.legacy.forget(address);
            transaction.prune_legacy()?;
            continue;
        }
        let Some(victim) = choose_with_others(transaction, limits)? else { return Ok(false) };
        let survivors =
            if copying_rounds > 0 { survivors(&store.index.read(), victim, limits) } else { Vec::new() };
        copying_rounds = copying_rounds.saturating_sub(1);
        evict(transaction, victim.pack, survivors, limits)?;
    }
    Ok(true)
}

/// As [`choose`], but counting the reads of other processes too.
fn choose_with_others(transaction: &mut Transaction<'_>, limits: Limits) -> io::Result<Option<Victim>> {
    let store = transaction.store;
    for _ in 0..RECONSIDERATIONS {
        let Some(victim) = choose(&store.index.read(), limits) else { return Ok(None) };
        if !transaction.exchange_reads(victim.pack, false)? {
            return Ok(Some(victim));
        }
    }
    Ok(choose(&store.index.read(), limits))
}

/// The rows to copy out of the victim and when they were last read, with those that matter most first.
fn survivors(index: &Index, victim: Victim, limits: Limits) -> Vec<(Row, u64)> {
    let Some(pack) = index.packs().get(&victim.pack) else { return Vec::new() };
    let last_read = last_read(index, limits);
    let is_protected = |slot: &Slot| slot.row.kind == Kind::Record && limits.protects_records(index);
    let is_wanted = |slot: &&Slot| slot.is_live() && (is_protected(slot) || last_read(slot) >= victim.cutoff);
    let mut slots: Vec<_> = pack.slots.iter().filter(is_wanted).collect();
    // Cached, since readers change the times during the sort.
    slots.sort_by_cached_key(|slot| Reverse(last_read(slot)));
    // An eighth of the pack is freed in any case, which bounds the copying for each byte gained.
    let mut allowance = pack.size.data_length / 8 * 7;
    slots.retain(|slot| {
        let fits = slot.row.stored_length() <= allowance;
        allowance = allowance.saturating_sub(slot.row.stored_length());
        fits || is_protected(slot)
    });
    slots.iter().map(|slot| (slot.row, slot.last_read.load(Relaxed))).collect()
}

fn evict(
    transaction: &mut Transaction<'_>,
    pack: PackId,
    survivors: Vec<(Row, u64)>,
    limits: Limits,
) -> io::Result<()> {
    transaction.retire(pack)?;
    // What has no room beside the old pack waits in memory until that is gone.
    let (mut waiting, mut waiting_bytes, mut buffered) = (Vec::new(), 0, 0);
    for (row, last_read) in survivors {
        let length = row.stored_length();
        let fits = transaction.used_with(1, length) <= limits.hard;
        if !fits && waiting_bytes + length > COPY_BUFFER {
            break;
        }
        // A pack that cannot be read must still be evicted.
        let Ok(extent) = read_whole(transaction, pack, row, last_read) else { break };
        if !fits {
            waiting_bytes += length;
            waiting.push(extent);
            continue;
        }
        transaction.append(extent, limits.pack_size)?;
        buffered += length;
        if buffered >= COPY_BUFFER {
            transaction.write_pending()?;
            buffered = 0;
        }
    }
    transaction.write_pending()?;
    transaction.remove_pack(pack)?;
    for extent in waiting {
        if transaction.used_with(1, extent.row.stored_length()) <= limits.hard {
            transaction.append(extent, limits.pack_size)?;
        }
    }
    transaction.write_pending()
}

/// An extent as it is stored. Its checksums are copied and not renewed, so damage is still found later.
fn read_whole(transaction: &Transaction<'_>, pack: PackId, row: Row, last_read: u64) -> io::Result<Extent> {
    let mut bytes = vec![0; row.stored_length() as usize];
    transaction.store.folder.open(pack)?.read_at(row.position.into(), &mut bytes)?;
    let mut data = Bytes::from(bytes);
    Ok(Extent { row, last_read, head: data.split_to(row.head_length()), data })
}
