//! A memory tier without bytes: it sizes fetches, admits and evicts as the real one does, and counts what misses.
//!
//! A large tier is modelled in miniature. Only cells whose fingerprints start with `level` zero bits are looked at,
//! against that share of the capacity.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Eviction;
use crate::block::Passes;
use crate::eviction::{Admission, Order};
use crate::ranges::{Ranges, encloses, length};
use crate::sizing::{self, Want};

/// The most cells in a model, beyond which the sample is halved.
const MAX_CELLS: usize = 2048;

/// One piece that a reader got.
#[derive(Debug)]
pub(crate) struct Read {
    /// The fingerprint of its cell.
    pub(crate) fingerprint: u64,
    pub(crate) cell: Range<u64>,
    pub(crate) file_size: u64,
    /// What a block of this file takes beside its bytes.
    pub(crate) overhead: u64,
    pub(crate) piece: Range<u64>,
    /// What the reader would have had fetched, had it missed.
    pub(crate) want: Want,
    /// Whether the reader has come from the bytes just before.
    pub(crate) continues: bool,
    /// Whether the piece is only to be kept, and no reader gets it.
    pub(crate) is_warming: bool,
}

#[derive(Debug)]
pub(super) struct Model {
    /// The real tier's. This one's is less by `shift` halvings, or more if that is negative.
    real_capacity: u64,
    shift: i32,
    level: u32,
    cells: HashMap<u64, SmallVec<[Part; 1]>, RandomState>,
    /// For each part, its id and its cell.
    order: Order<(u64, u64)>,
    /// Only a model that has filled up needs one.
    admission: Option<(Eviction, Admission)>,
    used: u64,
    fetches: u64,
    missed: u64,
}

#[derive(Debug, Clone)]
struct Part {
    id: u64,
    /// What the policy knows it by.
    fingerprint: u64,
    range: Range<u64>,
    charge: u64,
    passes: Passes,
}

impl Model {
    pub(super) fn new(real_capacity: u64, halvings: u32) -> Self {
        let (cells, order) = Default::default();
        let shift = halvings.min(real_capacity.max(1).ilog2()) as i32;
        Self { real_capacity, shift, level: 0, cells, order, admission: None, used: 0, fetches: 0, missed: 0 }
    }

    pub(super) fn capacity(&self) -> u64 {
        (self.real_capacity.max(1) as f64 / f64::from(self.shift).exp2()) as u64
    }

    pub(super) fn level(&self) -> u32 {
        self.level
    }

    /// An estimate of the bytes that the tier would hold.
    pub(super) fn used(&self) -> u64 {
        self.scaled(self.used)
    }

    /// An estimate of all the bytes that would have missed. Hits are not estimated, since whether a few hot cells
    /// are in the sample would decide their number.
    pub(super) fn missed(&self) -> u64 {
        self.missed
    }

    /// Whether this read may make a block leave.
    pub(super) fn would_overflow(&self, read: &Read) -> bool {
        let is_held = || self.parts(read).iter().any(|part| encloses(&part.range, &read.piece));
        self.samples(read.fingerprint)
            && self.used + length(&read.cell) + read.overhead > self.room()
            && !is_held()
    }

    /// Doubles the capacity. Until something has had to leave, that is as if it had always been so.
    pub(super) fn grow(&mut self) {
        self.shift -= 1;
    }

    /// A copy that evicts.
    pub(super) fn filled(&self, eviction: Eviction) -> Self {
        let admission = Some(self.new_admission(eviction));
        Self { cells: self.cells.clone(), order: self.order.clone(), admission, ..*self }
    }

    pub(super) fn read(&mut self, read: &Read) {
        let mut rest = read.piece.clone();
        while self.samples(read.fingerprint) && !rest.is_empty() {
            let is_new = !self.parts(read).iter().any(|part| part.range.contains(&rest.start));
            // A block that leaves while it is being read is held for its reader, whose pass goes on.
            let was_held =
                is_new && read.continues && rest.start > read.cell.start && self.parts(read).is_empty();
            if is_new && !self.fetch(read, rest.start) {
                return self.miss(read, length(&rest));
            }
            rest.start = self.read_part(read, &rest, was_held);
        }
        if self.cells.len() > MAX_CELLS {
            self.thin_to(self.level + 1);
        }
    }

    pub(super) fn thin_to(&mut self, level: u32) {
        if level <= self.level {
            return;
        }
        self.level = level;
        let gone = self.cells.extract_if(|fingerprint, _| fingerprint.leading_zeros() < level);
        for part in gone.flat_map(|(_, parts)| parts) {
            self.order.remove(part.id);
            self.used -= part.charge;
        }
        self.admission = self.admission.take().map(|(eviction, _)| self.new_admission(eviction));
    }

    /// Reads the start of `rest` from the part that holds it, and returns where that ends.
    fn read_part(&mut self, read: &Read, rest: &Range<u64>, was_held: bool) -> u64 {
        let mut parts = self.cells.get_mut(&read.fingerprint).into_iter().flatten();
        let Some(part) = parts.find(|part| part.range.contains(&rest.start)) else { return rest.end };
        let end = rest.end.min(part.range.end);
        let piece = (rest.start - part.range.start) as usize..(end - part.range.start) as usize;
        let begins = part.passes.begins(&piece, read.continues && piece.start > 0, self.fetches) && !was_held;
        let (fresh, id, fingerprint) = (part.passes.read(piece) as u64, part.id, part.fingerprint);
        let mut admission = self.admission.as_mut().map(|(_, admission)| admission);
        if let Some(admission) = admission.as_mut().filter(|_| begins) {
            admission.observe(fingerprint, part.charge);
        }
        if !self.order.touch(id) {
            self.order.remove(id);
            let is_admitted = admission.is_none_or(|policy| begins && self.order.admits(policy, fingerprint));
            self.order.insert(id, (id, read.fingerprint), is_admitted || read.is_warming);
        }
        self.miss(read, fresh);
        end
    }

    /// Adds the part that would be fetched for a miss at `offset`, unless it cannot fit.
    fn fetch(&mut self, read: &Read, offset: u64) -> bool {
        let known: Ranges = self.parts(read).iter().map(|part| part.range.clone()).collect();
        let want = Want { range: offset..read.want.range.end, ..read.want };
        let Some(range) = sizing::choose(&want, &read.cell, read.file_size, &known, &[]) else {
            return false;
        };
        let charge = length(&range) + read.overhead;
        if charge > self.room() {
            return false;
        }
        self.remove(read.fingerprint, |part| encloses(&range, &part.range));
        while self.used + charge > self.room() {
            let Some((id, cell)) = self.order.evict() else { return false };
            self.remove(cell, |part| part.id == id);
        }
        (self.used, self.fetches) = (self.used + charge, self.fetches + 1);
        let fingerprint = xxh3_64_with_seed(&read.fingerprint.to_le_bytes(), range.start);
        let passes = Passes::new(length(&range) as usize);
        let part = Part { id: self.fetches, fingerprint, range, charge, passes };
        self.cells.entry(read.fingerprint).or_default().push(part);
        true
    }

    fn remove(&mut self, cell: u64, is_unwanted: impl Fn(&Part) -> bool) {
        let Some(parts) = self.cells.get_mut(&cell) else { return };
        for part in parts.iter().filter(|part| is_unwanted(part)) {
            self.order.remove(part.id);
            self.used -= part.charge;
        }
        parts.retain(|part| !is_unwanted(part));
        if parts.is_empty() {
            self.cells.remove(&cell);
        }
    }

    fn miss(&mut self, read: &Read, bytes: u64) {
        if !read.is_warming {
            self.missed = self.missed.saturating_add(self.scaled(bytes));
        }
    }

    /// A policy that has seen each of the parts once.
    fn new_admission(&self, eviction: Eviction) -> (Eviction, Admission) {
        let mut parts: Vec<_> = self.cells.values().flatten().collect();
        parts.sort_unstable_by_key(|part| part.id);
        let mut admission = Admission::new(eviction, self.room());
        parts.iter().for_each(|part| admission.observe(part.fingerprint, part.charge));
        (eviction, admission)
    }

    fn parts(&self, read: &Read) -> &[Part] {
        self.cells.get(&read.fingerprint).map_or(&[], |parts| parts)
    }

    fn samples(&self, fingerprint: u64) -> bool {
        fingerprint.leading_zeros() >= self.level
    }

    fn room(&self) -> u64 {
        self.capacity().unbounded_shr(self.level)
    }

    fn scaled(&self, bytes: u64) -> u64 {
        bytes.saturating_mul(1_u64.unbounded_shl(self.level))
    }
}
