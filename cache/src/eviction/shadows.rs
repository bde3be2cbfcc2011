//! A tier simulated on keys alone, once for each candidate K.
//!
//! A large tier is simulated in miniature: only keys whose fingerprints start with `level` zero bits are
//! looked at, against that share of the capacity.

use super::choice::Eviction;
use super::order::Order;
use super::policy::KReads;

/// The most blocks in a simulation, beyond which the sample is halved.
const MAX_BLOCKS: usize = 2048;

/// Hits fade over this many cache-fulls of reads.
const MEMORY: f64 = 8.0;

/// A lead of fewer standard deviations is a tie. Following LRU by chance for a moment costs an epoch's hits.
const TIE: f64 = 3.0;

#[derive(Debug, Clone)]
pub(crate) struct Shadows {
    candidates: &'static [u8],
    /// One for each candidate, or one for all while nothing has had to leave.
    shadows: Vec<Shadow>,
    leader: usize,
    capacity: u64,
    level: u32,
    /// The sampled bytes, fading as the hits do.
    recent: f64,
    is_full: bool,
}

#[derive(Debug, Clone, Default)]
struct Shadow {
    /// The size of each block.
    order: Order<u64>,
    rule: KReads,
    used: u64,
    hits: f64,
    /// The variance that its lead over the first shadow would have if they differed only by chance.
    variance: f64,
}

impl Shadows {
    pub(crate) fn new(eviction: Eviction, capacity: u64) -> Self {
        let (candidates, shadows) = (eviction.candidates(), vec![Shadow::default()]);
        Self { candidates, shadows, leader: 0, capacity, level: 0, recent: 0.0, is_full: false }
    }

    /// The K that has hit most of late.
    pub(crate) fn reads_needed(&self) -> u8 {
        self.candidates[self.leader]
    }

    /// Whether the tier is too small for its data, and yet hits often enough for its room to matter.
    pub(crate) fn is_room_precious(&self) -> bool {
        self.is_full && self.shadows[self.leader].hits > self.recent / 32.0
    }

    /// Whether this read would make a block leave.
    fn would_overflow(&self, fingerprint: u64, bytes: u64) -> bool {
        let shadow = &self.shadows[0];
        self.samples(fingerprint) && shadow.used + bytes > self.room() && !shadow.order.contains(fingerprint)
    }

    pub(crate) fn read(&mut self, fingerprint: u64, bytes: u64) {
        if !self.samples(fingerprint) {
            return;
        }
        if !self.is_full && self.would_overflow(fingerprint, bytes) {
            self.is_full = true;
            self.shadows = vec![self.shadows[0].clone(); self.candidates.len()];
        }
        let (room, mut first_hit) = (self.room(), None);
        let fading = (1.0 - bytes as f64 / (MEMORY * room.max(1) as f64)).max(0.0);
        self.recent = self.recent * fading + bytes as f64;
        for (shadow, &needed) in self.shadows.iter_mut().zip(self.candidates) {
            let hit = shadow.read(fingerprint, bytes, needed, room);
            shadow.hits = shadow.hits * fading + if hit { bytes as f64 } else { 0.0 };
            let differs = *first_hit.get_or_insert(hit) != hit;
            shadow.variance = shadow.variance * fading + if differs { (bytes as f64).powi(2) } else { 0.0 };
        }

        let score = |index: &usize| self.shadows[*index].hits - TIE * self.shadows[*index].variance.sqrt();
        self.leader = (0..self.shadows.len()).rev().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(0);
        self.resample();
    }

    /// Keeps the number of simulated blocks in bounds as the sizes of blocks change.
    fn resample(&mut self) {
        let shadow = &self.shadows[self.leader];
        let most = self.shadows.iter().map(|shadow| shadow.order.len()).max().unwrap_or(0);
        if most > MAX_BLOCKS {
            self.level += 1;
            self.recent /= 2.0;
            self.shadows.iter_mut().for_each(|shadow| shadow.thin(self.level));
        } else if self.level > 0 && most < MAX_BLOCKS / 16 && shadow.used > self.room() / 2 {
            self.level -= 1;
        }
    }

    fn samples(&self, fingerprint: u64) -> bool {
        fingerprint.leading_zeros() >= self.level
    }

    fn room(&self) -> u64 {
        self.capacity.unbounded_shr(self.level)
    }
}

impl Shadow {
    /// Does what the memory tier does with a block that is read whole, and says whether it was there.
    fn read(&mut self, fingerprint: u64, bytes: u64, needed: u8, room: u64) -> bool {
        if self.order.touch(fingerprint) {
            return true;
        }
        let found = self.order.remove(fingerprint);
        self.used -= found.unwrap_or(0);
        while self.used + bytes > room {
            let Some(evicted) = self.order.evict() else { return false };
            self.used -= evicted;
        }
        self.rule.needed = needed;
        let admitted = self.order.admits(&mut self.rule, fingerprint);
        self.order.insert(fingerprint, bytes, admitted);
        self.used += bytes;
        found.is_some()
    }

    fn thin(&mut self, level: u32) {
        self.hits /= 2.0;
        self.variance /= 2.0;
        for id in self.order.ids().filter(|id| id.leading_zeros() < level).collect::<Vec<_>>() {
            self.used -= self.order.remove(id).unwrap_or(0);
        }
    }
}
