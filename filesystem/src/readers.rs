//! Keeps a reader that fetches an object in parts on one version, though it names none in its requests.
//! The S3 endpoint and the caching `ObjectStore` have such readers.
//!
//! On S3 such a reader is safe if it starts after an overwrite has ended. Here it could start on the old version,
//! which is trusted for the stat TTL, and go on with the new one. Two rules prevent that:
//!
//! 1. A reader that shows where it starts has the version checked there, and is then as safe as on S3. It shows
//!    that with a HEAD before its ranges, or by asking for a suffix, as readers of footers do.
//! 2. A client that was given parts on trust is refused parts of another version, until it opens the object again.
//!
//! A client opens it again with a HEAD, a listing, a suffix or a whole GET, or after a refusal with a range at
//! either end. Two readers may count as one client, so each connection that was given old parts is refused once
//! too. If the origin cannot be asked for the first rule, the second applies.

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use foldhash::quality::RandomState;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::Metadata;

/// What a client is told on [`Clearance::Refuse`].
pub const REFUSAL_MESSAGE: &str = "the object has changed since other parts of it were read; open it again";

const SHARDS: usize = 64;
/// For each shard, of each kind of record.
const RECORDS: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
/// A client that never opens an object again is refused for this long, which ends the reads under way.
const REFUSAL: Duration = Duration::from_secs(10);
/// How far an origin's clock may be from ours before it refuses our signatures.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);

/// What clients have been given. Records are filed under digests, by object.
#[derive(Debug)]
pub struct Readers {
    hasher: RandomState,
    shards: Box<[Mutex<Shard>]>,
}

#[derive(Debug)]
struct Shard {
    /// Parts, by client and by connection.
    parts: LruCache<u64, Given, RandomState>,
    /// The answers to HEADs that were given on trust, by client. Apart, because small files make so many.
    sizes: LruCache<u64, (u64, Instant), RandomState>,
    /// When objects were last written through this cache.
    writes: LruCache<u64, Instant, RandomState>,
}

#[derive(Debug, Clone, Copy)]
struct Given {
    version: u64,
    at: Instant,
    /// Whether the version may have been replaced by then.
    on_trust: bool,
    /// Whether the client's reading began with a check.
    began_checked: bool,
    /// Whether a listing has shown the client this version, and so all of its connections.
    was_listed: bool,
    refused: Option<Instant>,
}

/// One client's request for one object.
#[derive(Debug)]
pub struct Reader<'a> {
    readers: &'a Readers,
    object: u64,
    client: u64,
    connection: u64,
}

/// What a request asks for, as far as that tells whether it begins a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Head,
    Whole,
    Suffix,
    /// A range with the first or the last byte. A reader may begin there, or come to it later.
    Edge,
    Middle,
}

impl Ask {
    /// For a range that is not a suffix, of an object of `size` bytes.
    pub fn range(range: &Range<u64>, size: u64) -> Self {
        if range.start == 0 || range.end >= size { Self::Edge } else { Self::Middle }
    }
}

/// The version that a reply is about to hold.
#[derive(Debug)]
pub struct Offer<'a> {
    pub version: &'a Metadata,
    /// When the request set about finding it.
    pub asked: Instant,
    /// Whether the origin has confirmed it since.
    pub is_checked: bool,
}

/// What to do with a reply.
#[derive(Debug, PartialEq, Eq)]
pub enum Clearance {
    Send,
    /// The client holds parts of another version.
    Refuse,
    /// The client was given another version meanwhile, which may be the newer.
    Reopen,
}

impl Default for Readers {
    fn default() -> Self {
        fn table<V>() -> LruCache<u64, V, RandomState> {
            // Made unbounded first, so that it takes memory only as it fills.
            let mut table = LruCache::unbounded_with_hasher(RandomState::default());
            table.resize(RECORDS);
            table
        }
        let shard = |_| Mutex::new(Shard { parts: table(), sizes: table(), writes: table() });
        Self { hasher: RandomState::default(), shards: (0..SHARDS).map(shard).collect() }
    }
}

impl Readers {
    /// `client` is whatever all connections of one program have in common.
    pub fn reader(&self, url: &str, client: impl Hash, connection: impl Hash) -> Reader<'_> {
        let object = self.hasher.hash_one(url);
        let client = self.hasher.hash_one((object, client));
        Reader { readers: self, object, client, connection: self.hasher.hash_one((client, connection)) }
    }

    /// The node sees its own writes at once, so what it gave out before one was not stale because of it.
    pub fn note_write(&self, url: &str) {
        let object = self.hasher.hash_one(url);
        self.shard(object).writes.put(object, Instant::now());
    }

    fn shard(&self, object: u64) -> MutexGuard<'_, Shard> {
        self.shards[object as usize % SHARDS].lock()
    }
}

impl Reader<'_> {
    /// Whether the origin should be asked first, whatever the stat TTL. It is not for a client that may only
    /// want whole objects, which cannot be mixed.
    pub fn needs_check(&self, ask: Ask, is_partial: bool) -> bool {
        match ask {
            Ask::Head => self.readers.shard(self.object).parts.contains(&self.client),
            _ if !is_partial => false,
            Ask::Suffix => true,
            _ => self.readers.shard(self.object).sizes.contains(&self.client),
        }
    }

    /// Decides whether the reply may be sent, and if so remembers it.
    pub fn admit(&self, ask: Ask, is_partial: bool, offer: &Offer<'_>) -> Clearance {
        let version = self.digest(offer.version);
        let (now, mut shard) = (Instant::now(), self.readers.shard(self.object));
        let written = shard.writes.peek(&self.object).copied();
        let may_have_been_stale =
            |given: Instant| written.is_none_or(|written| written < given) && !is_later(offer.version, given);
        let conflicts =
            |given: &Given| given.version != version && given.on_trust && may_have_been_stale(given.at);

        // A reader computes its ranges from the size that a HEAD gave it.
        let described = shard.sizes.pop(&self.client).filter(|_| !matches!(ask, Ask::Head | Ask::Whole));
        if described.is_some_and(|(size, at)| size != offer.version.size && may_have_been_stale(at)) {
            return Clearance::Refuse;
        }
        let last = shard.parts.get(&self.client).copied();
        if last.is_some_and(|last| last.version != version && last.at > offer.asked) {
            return Clearance::Reopen;
        }

        let refused = last.and_then(|last| last.refused);
        let opens = match ask {
            Ask::Head | Ask::Whole | Ask::Suffix => true,
            Ask::Edge => refused.is_some(),
            Ask::Middle => false,
        };
        // Another reader of the same client may have opened the object again, but not on this connection.
        let was_listed = last.is_some_and(|last| last.was_listed && last.version == version);
        let is_marked = !was_listed && shard.parts.peek(&self.connection).is_some_and(conflicts);
        if is_marked || offer.is_checked {
            shard.parts.pop(&self.connection);
        }
        let is_held = last.as_ref().is_some_and(conflicts) && refused.is_none_or(|at| now < at + REFUSAL);
        if !opens && (is_marked || is_held) {
            if let Some(last) = shard.parts.peek_mut(&self.client).filter(|_| is_held) {
                last.refused.get_or_insert(now);
            }
            return Clearance::Refuse;
        }

        if ask == Ask::Head && !offer.is_checked {
            shard.sizes.put(self.client, (offer.version.size, now));
        }
        let same = last.filter(|last| last.version == version);
        if is_partial || (last.is_some() && same.is_none()) || (ask == Ask::Head && offer.is_checked) {
            let shows_start = opens || described.is_some();
            let began_checked =
                (shows_start && offer.is_checked) || same.is_some_and(|same| same.began_checked);
            let on_trust = is_partial && !offer.is_checked;
            let given = Given { version, at: now, on_trust, began_checked, was_listed, refused: None };
            // A HEAD alone does not make a reader of parts.
            if is_partial || last.is_some() {
                shard.parts.put(self.client, given);
            }
            if on_trust && !began_checked {
                shard.parts.put(self.connection, given);
            }
        }
        Clearance::Send
    }

    /// Notes that a listing has shown the client `version`. Listings come from the origin, and readers of whole
    /// folders open files by them.
    pub fn note_listed(&self, version: &Metadata) {
        let (version, mut shard) = (self.digest(version), self.readers.shard(self.object));
        shard.sizes.pop(&self.client);
        if let Some(given) = shard.parts.peek_mut(&self.client).filter(|given| given.version != version) {
            let at = Instant::now();
            *given =
                Given { version, at, on_trust: false, began_checked: true, was_listed: true, refused: None };
        }
    }

    fn digest(&self, version: &Metadata) -> u64 {
        self.readers.hasher.hash_one((&version.etag, version.size))
    }
}

/// Whether `version` was surely written after `time`.
fn is_later(version: &Metadata, time: Instant) -> bool {
    let age = version.modified.map(|written| SystemTime::now().duration_since(written).unwrap_or_default());
    age.is_some_and(|age| age.saturating_add(MAX_SKEW) < time.elapsed())
}
