//! What a process knows of the folder: every pack's rows, and the maps that find them. It does no I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;

use super::row::{self, Kind, ROW, Row};

/// The number in the names of a pack's files. It is random, so that none is used twice.
pub(super) type PackId = u32;

/// Which row of which pack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub(super) pack: PackId,
    pub(super) row: u32,
}

/// What a pack's two files measure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PackSize {
    pub(super) rows: usize,
    pub(super) data_length: u64,
    pub(super) space: u64,
}

#[derive(Debug, Default)]
pub(super) struct Pack {
    /// One for each row of the index file.
    pub(super) slots: Vec<Slot>,
    pub(super) size: PackSize,
    /// The bytes of the extents that can still be found. The rest of the data is garbage.
    pub(super) live_bytes: u64,
    /// Whether there were reads that the index file does not show yet.
    pub(super) has_new_reads: AtomicBool,
}

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) row: Row,
    pub(super) last_read: AtomicU64,
}

impl Slot {
    pub(super) fn is_live(&self) -> bool {
        self.row.kind != Kind::Removed
    }
}

#[derive(Debug, Default)]
pub(super) struct Index {
    packs: HashMap<PackId, Pack>,
    /// By id and offset. No block contains another, so those of one id are in order of their ends too.
    blocks: BTreeMap<(u64, u64), Location>,
    records: HashMap<u64, Location>,
    space: u64,
    record_bytes: u64,
}

impl Index {
    pub(super) fn packs(&self) -> &HashMap<PackId, Pack> {
        &self.packs
    }

    /// The space that all packs take.
    pub(super) fn space(&self) -> u64 {
        self.space
    }

    pub(super) fn record_bytes(&self) -> u64 {
        self.record_bytes
    }

    pub(super) fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The block that holds the byte at `offset` and reaches furthest beyond it.
    pub(super) fn block_at(&self, id: u64, offset: u64) -> Option<(Location, Row)> {
        let (_, &location) = self.blocks.range((id, 0)..=(id, offset)).next_back()?;
        Some((location, self.row(location))).filter(|(_, row)| row.end() > offset)
    }

    /// The blocks that overlap `within`, in order.
    pub(super) fn blocks_in(&self, id: u64, within: Range<u64>) -> Vec<(Location, Row)> {
        if within.is_empty() {
            return Vec::new();
        }
        let backwards = self.blocks.range((id, 0)..(id, within.end)).rev();
        let rows = backwards.map(|(_, &location)| (location, self.row(location)));
        let mut blocks: Vec<_> = rows.take_while(|(_, row)| row.end() > within.start).collect();
        blocks.reverse();
        blocks
    }

    /// Whether blocks, one or several together, hold all of `range`.
    pub(super) fn covers(&self, id: u64, mut range: Range<u64>) -> bool {
        while !range.is_empty() {
            let Some((_, row)) = self.block_at(id, range.start) else { return false };
            range.start = row.end();
        }
        true
    }

    pub(super) fn has_any(&self, ids: RangeInclusive<u64>) -> bool {
        self.blocks.range((*ids.start(), 0)..=(*ids.end(), u64::MAX)).next().is_some()
    }

    pub(super) fn record(&self, id: u64) -> Option<(Location, Row)> {
        self.records.get(&id).map(|&location| (location, self.row(location)))
    }

    /// Notes that an extent was read at `now`.
    pub(super) fn touch(&self, location: Location, now: u64) {
        if let Some(pack) = self.packs.get(&location.pack) {
            pack.slots[location.row as usize].last_read.store(now, Relaxed);
            pack.has_new_reads.store(true, Relaxed);
        }
    }

    /// Takes in a pack's size, and the rows that follow those that are known. Returns the records that they
    /// replace.
    pub(super) fn extend(&mut self, pack: PackId, size: PackSize, rows: &[[u8; ROW]]) -> Vec<Location> {
        let mut replaced = Vec::new();
        for row in self.add_slots(pack, size, rows) {
            let location = Location { pack, row };
            match self.row(location).kind {
                Kind::Block => self.link_block(location),
                Kind::Record => replaced.extend(self.link_record(location)),
                Kind::Removed => {}
            }
        }
        replaced
    }

    /// Adds rows without making them findable, and returns their numbers. [`link_all`](Self::link_all) must follow.
    pub(super) fn add_slots(&mut self, pack: PackId, size: PackSize, rows: &[[u8; ROW]]) -> Range<u32> {
        let pack = self.packs.entry(pack).or_default();
        self.space = self.space.saturating_sub(pack.size.space).saturating_add(size.space);
        pack.size = size;
        // Rows at the end that fail their checksums may be on their way from another process, so they are
        // left to be read again.
        let count = rows.iter().rposition(|bytes| Row::decode(bytes).is_some()).map_or(0, |last| last + 1);
        let (first, now) = (pack.slots.len() as u32, row::now());
        pack.slots.reserve(count);
        for bytes in &rows[..count] {
            let row = Row::decode(bytes).unwrap_or(Row::REMOVED);
            if row.kind != Kind::Removed {
                pack.live_bytes += row.stored_length();
            }
            if row.kind == Kind::Record {
                self.record_bytes += row.stored_length();
            }
            pack.slots.push(Slot { row, last_read: row::last_read(bytes, now).into() });
        }
        first..pack.slots.len() as u32
    }

    /// Builds the maps from all slots. One sort is far quicker than an insertion for each, and packs the tree.
    pub(super) fn link_all(&mut self) {
        let (mut blocks, mut records) = (Vec::new(), Vec::new());
        for (&id, pack) in &self.packs {
            for (slot, row) in pack.slots.iter().zip(0..) {
                let location = Location { pack: id, row };
                match slot.row.kind {
                    Kind::Block => blocks.push(((slot.row.id, slot.row.offset), slot.row.length, location)),
                    Kind::Record => records.push(location),
                    Kind::Removed => {}
                }
            }
        }
        // In this order, a block comes after any that contains it.
        blocks.sort_unstable_by_key(|&(start, length, _)| (start, Reverse(length)));
        let mut reached = (0, 0);
        blocks.retain(|&((id, offset), length, location)| {
            let end = (id, offset + u64::from(length));
            if end <= reached {
                self.mark_removed(location);
                return false;
            }
            reached = end;
            true
        });
        self.blocks = blocks.into_iter().map(|(start, _, location)| (start, location)).collect();
        for location in records {
            self.link_record(location);
        }
    }

    fn link_block(&mut self, location: Location) {
        let new = self.row(location);
        // Of two equal blocks the later wins, since the earlier may be damaged or about to be evicted.
        let is_within = |old: Row| old.end() >= new.end() && old.length > new.length;
        if self.block_at(new.id, new.offset).is_some_and(|(_, old)| is_within(old)) {
            return self.mark_removed(location);
        }
        while let Some((_, &old)) = self.blocks.range((new.id, new.offset)..(new.id, new.end())).next()
            && self.row(old).end() <= new.end()
        {
            self.remove(old);
        }
        self.blocks.insert((new.id, new.offset), location);
    }

    /// Returns the record that loses, if there were two of the name.
    fn link_record(&mut self, location: Location) -> Option<Location> {
        let new = self.row(location);
        let loser = match self.record(new.id) {
            Some((_, old)) if old.offset > new.offset => location,
            _ => self.records.insert(new.id, location)?,
        };
        self.mark_removed(loser);
        Some(loser)
    }

    /// Forgets an extent, if it is still known.
    pub(super) fn remove(&mut self, location: Location) {
        let row = self.row(location);
        match row.kind {
            Kind::Block => self.blocks.remove(&(row.id, row.offset)),
            Kind::Record => self.records.remove(&row.id),
            Kind::Removed => return,
        };
        self.mark_removed(location);
    }

    pub(super) fn remove_pack(&mut self, pack: PackId) {
        for row in 0..self.packs.get(&pack).map_or(0, |pack| pack.slots.len() as u32) {
            self.remove(Location { pack, row });
        }
        if let Some(pack) = self.packs.remove(&pack) {
            self.space = self.space.saturating_sub(pack.size.space);
        }
    }

    fn mark_removed(&mut self, location: Location) {
        let Some(pack) = self.packs.get_mut(&location.pack) else { return };
        let row = &mut pack.slots[location.row as usize].row;
        pack.live_bytes -= row.stored_length();
        if row.kind == Kind::Record {
            self.record_bytes -= row.stored_length();
        }
        row.kind = Kind::Removed;
    }

    pub(super) fn row(&self, location: Location) -> Row {
        let slot = self.packs.get(&location.pack).and_then(|pack| pack.slots.get(location.row as usize));
        slot.map_or(Row::REMOVED, |slot| slot.row)
    }
}
