//! The truth: every version of every file, when it was replaced, and which faults the origin has shown.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use tensorweir_filesystem::{Error, ErrorKind, Metadata};
use tokio::time::Instant;

const LARGEST: u64 = 512 << 10;

/// Contents are slices of this, so that a version costs nothing to make.
static NOISE: LazyLock<Bytes> = LazyLock::new(|| crate::noise(4 * LARGEST, 0).into());

pub(super) fn contents(rng: &mut Rng, size: u64) -> Bytes {
    let start = rng.usize(..3 * LARGEST as usize);
    NOISE.slice(start..start + size.min(LARGEST) as usize)
}

/// How often each action, fault and outcome came up.
#[derive(Debug, Default)]
pub(super) struct Tally(pub(super) BTreeMap<(&'static str, &'static str), u64>);

impl Tally {
    pub(super) fn add(&mut self, what: &'static str, how: &'static str, count: u64) {
        *self.0.entry((what, how)).or_default() += count;
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(&(what, how), &count)| self.add(what, how, count));
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Validator {
    Strong,
    Weak,
    Missing,
}

#[derive(Debug)]
struct Version {
    /// `None` for a deletion.
    contents: Option<Bytes>,
    replaced: Option<Instant>,
}

/// One file. Its versions are numbered from 0, and the last is current.
#[derive(Debug)]
pub(super) struct History {
    pub(super) validator: Validator,
    versions: Vec<Version>,
    /// The filesystem knows that the versions before this one are gone.
    floor: usize,
    /// Until when the origin's faults can explain an error of each kind.
    excuses: HashMap<ErrorKind, Instant>,
}

impl History {
    pub(super) fn new(validator: Validator, contents: Bytes) -> Self {
        let versions = vec![Version { contents: Some(contents), replaced: None }];
        Self { validator, versions, floor: 0, excuses: HashMap::new() }
    }

    pub(super) fn current(&self) -> usize {
        self.versions.len() - 1
    }

    pub(super) fn contents(&self, version: usize) -> Option<Bytes> {
        self.versions[version].contents.clone()
    }

    pub(super) fn replace(&mut self, contents: Option<Bytes>) {
        self.versions.last_mut().unwrap().replaced = Some(Instant::now());
        self.versions.push(Version { contents, replaced: None });
    }

    /// What the origin says of a version. Different files share ETags, and the time tells the version's number.
    pub(super) fn describe(&self, version: usize) -> Option<Metadata> {
        let etag = match self.validator {
            Validator::Strong => Some(format!("v{version}")),
            Validator::Weak => Some("W/\"same\"".to_owned()),
            Validator::Missing => None,
        };
        let size = self.versions[version].contents.as_ref()?.len() as u64;
        let mut metadata = Metadata::file(size, etag.as_deref());
        metadata.modified = Some(UNIX_EPOCH + Duration::from_secs(version as u64));
        Some(metadata)
    }

    /// The oldest version that a call which begins now may see.
    pub(super) fn oldest_allowed(&self, ttl: Duration) -> usize {
        let is_recent = |old: &&Version| !ttl.is_zero() && old.replaced.unwrap().elapsed() <= ttl;
        let replaced = &self.versions[self.floor..self.current()];
        self.current() - replaced.iter().rev().take_while(is_recent).count()
    }

    /// The first version from `oldest` on that holds `contents`.
    pub(super) fn find(&self, oldest: usize, contents: Option<&Bytes>) -> Option<usize> {
        (oldest..self.versions.len()).find(|&version| self.versions[version].contents.as_ref() == contents)
    }

    pub(super) fn raise_floor(&mut self, version: usize) {
        self.floor = self.floor.max(version);
    }

    /// A new process knows no signatures, and has a clock of its own.
    pub(super) fn restart(&mut self) {
        self.floor = self.current();
        self.excuses.clear();
    }

    /// Notes a fault that shows itself within `delay`.
    pub(super) fn excuse(&mut self, kind: ErrorKind, delay: Duration) {
        let until = Instant::now() + delay;
        self.excuses.entry(kind).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    /// The number of the version that `seen` describes, which must exist and be recent enough.
    pub(super) fn check_version(&self, seen: &Metadata, oldest: usize) -> usize {
        let version = seen.modified.unwrap().duration_since(UNIX_EPOCH).unwrap().as_secs() as usize;
        let real = self.describe(version).unwrap();
        assert_eq!((seen.size, &seen.etag), (real.size, &real.etag), "no such version");
        assert!(version >= oldest, "stale: saw version {version}, but {oldest} is the oldest allowed");
        version
    }

    /// Requires a fault of the origin, since `began`, that explains `error`.
    pub(super) fn check_excused(&self, error: &Error, began: Instant) {
        let is_excused = self.excuses.get(&error.kind()).is_some_and(|&until| until >= began);
        assert!(is_excused, "{:?} though the origin did no wrong: {error}", error.kind());
    }
}
