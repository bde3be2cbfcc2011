//! What a seed decides, and what outlives a crash.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tensorweir_filesystem::Eviction;

use super::reference::{History, Tally, Validator, contents};

pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const FOLDER: &str = "model://bucket/set/";

pub(super) fn key_of(file: usize) -> String {
    format!("set/{file:03}")
}

pub(super) fn url_of(file: usize) -> String {
    format!("{FOLDER}{file:03}")
}

/// The file that a key or URL names.
pub(super) fn file_of(name: &str) -> Option<usize> {
    name.rsplit_once('/')?.1.parse().ok()
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) files: usize,
    pub(super) block_size: u64,
    pub(super) memory: u64,
    pub(super) disk: Option<u64>,
    pub(super) eviction: Eviction,
    pub(super) ttl: Duration,
    pub(super) attempts: u32,
    pub(super) readers: usize,
    pub(super) latency_ms: u64,
    pub(super) page: usize,
    pub(super) ignores_conditions: bool,
    pub(super) ignores_ranges: bool,
    pub(super) denies_listing: bool,
}

impl Settings {
    fn new(rng: &mut Rng) -> Self {
        // Only pieces of over 32 KiB are lent without a copy.
        let block_size = rng.choice([1, 7, 512, 4096, 40_000, 65_536]).unwrap();
        let ttls = [0, 20, 500, 5000].map(Duration::from_millis);
        Self {
            files: rng.choice([1, 3, 8, 24, 80]).unwrap(),
            block_size,
            memory: rng.choice([0, 1, 2, 5, 16, 64, 64, 4096]).unwrap() * (block_size + 600) + rng.u64(..600),
            disk: rng.choice([None, Some(256 << 10), Some(2 << 20), Some(16 << 20)]).unwrap(),
            eviction: rng.choice([Eviction::Lru, Eviction::Adaptive]).unwrap(),
            ttl: rng.choice(ttls).filter(|_| rng.u8(..5) > 0).unwrap_or(Duration::MAX),
            attempts: rng.choice([1, 3, 8]).unwrap(),
            readers: rng.choice([1, 4, 16]).unwrap(),
            latency_ms: rng.choice([0, 2, 30]).unwrap(),
            page: rng.choice([7, 1000]).unwrap(),
            ignores_conditions: rng.u8(..3) == 0,
            ignores_ranges: rng.u8(..6) == 0,
            denies_listing: rng.u8(..4) == 0,
        }
    }

    /// Mostly a few blocks, and often at a block's edge.
    fn contents(&self, rng: &mut Rng) -> Bytes {
        let blocks = rng.choice([0, 0, 1, 1, 2, 3, 5, 12]).unwrap();
        let (any, last) = (rng.u64(..=self.block_size), self.block_size - 1);
        let size = blocks * self.block_size + rng.choice([0, 1, last, any, any]).unwrap();
        contents(rng, size)
    }
}

#[derive(Debug)]
pub(super) struct World {
    pub(super) settings: Settings,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) rng: Rng,
    pub(super) files: Vec<History>,
    /// The percentage of requests and of bodies that go wrong.
    pub(super) origin_faults: u8,
    pub(super) tally: Tally,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings::new(&mut rng);
        let history = |_| {
            let validator = match rng.u8(..16) {
                0 => Validator::Weak,
                1 => Validator::Missing,
                _ => Validator::Strong,
            };
            History::new(validator, settings.contents(&mut rng))
        };
        let files = (0..settings.files).map(history).collect();
        Self { settings, state: Mutex::new(State { rng, files, origin_faults: 0, tally: Tally::default() }) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn pick(&self, range: RangeInclusive<u64>) -> u64 {
        self.state().rng.u64(range)
    }

    pub(super) fn one_in(&self, chances: u64) -> bool {
        self.pick(1..=chances) == 1
    }

    /// Some files are much hotter than others.
    pub(super) fn pick_file(&self) -> usize {
        self.pick(0..=self.pick(0..=self.settings.files as u64 - 1)) as usize
    }

    /// New contents for `file`, half of the time of the size that it has.
    pub(super) fn new_contents(&self, file: usize) -> Bytes {
        let State { rng, files, .. } = &mut *self.state();
        match files[file].contents(files[file].current()).filter(|_| rng.bool()) {
            Some(old) => contents(rng, old.len() as u64),
            None => self.settings.contents(rng),
        }
    }

    pub(super) fn count(&self, what: &'static str, how: &'static str) {
        self.state().tally.add(what, how, 1);
    }
}
