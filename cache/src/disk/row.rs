//! One row of a pack's index file: what an extent holds, where it lies, and when it was last read.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut};
use twox_hash::XxHash3_64;

/// The length of a row.
pub(super) const ROW: usize = 40;

/// Where the time of the last read stands. It lies outside the checksum, so that it can be changed in place.
const TIME_AT: usize = 32;

/// An extent has a checksum for each chunk of this many bytes, so a short read need not check all of it.
pub(super) const CHUNK: usize = 16 << 10;

/// The length of a checksum in an extent's head.
pub(super) const CHECKSUM: usize = 8;

/// The longest record.
pub(super) const MAX_RECORD: usize = 1 << 20;

/// What a row stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Removed = 0,
    /// A range of one version of a file.
    Block = 1,
    /// A named record.
    Record = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Row {
    /// A hash of the key.
    pub(super) id: u64,
    /// Where a block starts in its file. For a record, a number that is higher in later ones.
    pub(super) offset: u64,
    /// Where the extent's head starts in its pack.
    pub(super) position: u32,
    pub(super) length: u32,
    pub(super) key_length: u16,
    pub(super) kind: Kind,
}

impl Row {
    pub(super) const REMOVED: Self =
        Self { id: 0, offset: 0, position: 0, length: 0, key_length: 0, kind: Kind::Removed };

    /// Where a block ends in its file.
    pub(super) fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }

    pub(super) fn head_length(&self) -> usize {
        head_length(self.key_length.into(), self.length.into()) as usize
    }

    /// The bytes that the extent takes in its pack.
    pub(super) fn stored_length(&self) -> u64 {
        self.head_length() as u64 + u64::from(self.length)
    }

    pub(super) fn encode(&self, last_read: u64) -> [u8; ROW] {
        let mut bytes = [0; ROW];
        let mut fields = &mut bytes[..];
        fields.put_u64_le(self.id);
        fields.put_u64_le(self.offset);
        fields.put_u32_le(self.position);
        fields.put_u32_le(self.length);
        fields.put_u16_le(self.key_length);
        fields.put_u16_le(self.kind as u16);
        let checksum = checksum(&bytes);
        bytes[TIME_AT - 4..TIME_AT].copy_from_slice(&checksum.to_le_bytes());
        set_last_read(&mut bytes, last_read);
        bytes
    }

    /// The row, unless it is damaged.
    pub(super) fn decode(bytes: &[u8; ROW]) -> Option<Self> {
        let mut fields = &bytes[..];
        let row = Self {
            id: fields.get_u64_le(),
            offset: fields.get_u64_le(),
            position: fields.get_u32_le(),
            length: fields.get_u32_le(),
            key_length: fields.get_u16_le(),
            kind: *[Kind::Removed, Kind::Block, Kind::Record].get(usize::from(fields.get_u16_le()))?,
        };
        let is_possible = match row.kind {
            Kind::Removed => true,
            Kind::Block => row.length > 0,
            Kind::Record => row.length as usize <= MAX_RECORD,
        };
        (is_possible && row.offset <= u64::MAX / 2 && fields.get_u32_le() == checksum(bytes)).then_some(row)
    }
}

/// The key, a checksum for each chunk of `length` bytes, and one for the head itself.
pub(super) fn head_length(key_length: u64, length: u64) -> u64 {
    key_length + (length.div_ceil(CHUNK as u64) + 1) * CHECKSUM as u64
}

fn checksum(row: &[u8; ROW]) -> u32 {
    XxHash3_64::oneshot(&row[..TIME_AT - 4]) as u32
}

/// When the extent of an encoded row was last read, going by the time `now`.
pub(super) fn last_read(row: &[u8; ROW], now: u64) -> u64 {
    plausible((&row[TIME_AT..]).get_u64_le(), now)
}

pub(super) fn set_last_read(row: &mut [u8; ROW], time: u64) {
    row[TIME_AT..].copy_from_slice(&time.to_le_bytes());
}

/// A time far ahead, left by damage or a wrong clock, would keep its block for ever. It counts as the oldest.
pub(super) fn plausible(time: u64, now: u64) -> u64 {
    if time < now.saturating_add(60_000_000) { time } else { 0 }
}

/// The time as rows hold it. It is the wall clock's, as processes must agree on it.
pub(super) fn now() -> u64 {
    micros(SystemTime::now())
}

/// Microseconds since 1970.
pub(super) fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}
