//! An extent as it lies in a pack: a head with its key and checksums, and then its bytes.

use std::io;
use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes};
use twox_hash::XxHash3_64;

use super::row::{CHECKSUM, CHUNK, Kind, MAX_RECORD, Row};
use crate::key::FileKey;

/// The longest block, so that positions in a pack fit in 32 bits.
const MAX_BLOCK: usize = 1 << 31;

/// The most that is read in one call. It is checked while the CPU still has it cached, and shows progress.
pub(super) const PIECE: usize = 1 << 20;

/// The bits of an id that tell the versions of one file apart. The others stand for its name, so that all
/// versions lie side by side in the index.
const VERSION_BITS: u64 = (1 << 24) - 1;

/// Whose bytes an extent holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Key {
    /// What the index knows the key by. Two keys may share it, so reads compare the bytes.
    pub(super) id: u64,
    pub(super) bytes: Vec<u8>,
    kind: Kind,
}

impl Key {
    pub(super) fn of_file(file: &FileKey) -> Self {
        let mut bytes = name_bytes(file.namespace(), file.name());
        let name = XxHash3_64::oneshot(&bytes);
        put_text(&mut bytes, file.signature().validator());
        bytes.put_u64_le(file.signature().size());
        let id = name & !VERSION_BITS | XxHash3_64::oneshot(&bytes) & VERSION_BITS;
        Self { id, bytes, kind: Kind::Block }
    }

    pub(super) fn of_record(name: &str) -> Self {
        Self { id: XxHash3_64::oneshot(name.as_bytes()), bytes: name.into(), kind: Kind::Record }
    }
}

/// The ids that the versions of a file can have.
pub(super) fn ids_of_versions(namespace: &str, name: &str) -> RangeInclusive<u64> {
    let name = XxHash3_64::oneshot(&name_bytes(namespace, name));
    name & !VERSION_BITS..=name | VERSION_BITS
}

/// The length of [`Key::bytes`]: three texts behind their lengths, and the size.
pub(super) fn key_length(file: &FileKey) -> usize {
    let texts = file.namespace().len() + file.name().len() + file.signature().validator().len();
    texts + 3 * size_of::<u32>() + size_of::<u64>()
}

fn name_bytes(namespace: &str, name: &str) -> Vec<u8> {
    // With room for a usual validator.
    let mut bytes = Vec::with_capacity(namespace.len() + name.len() + 80);
    put_text(&mut bytes, namespace);
    put_text(&mut bytes, name);
    bytes
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.put_u32_le(text.len() as u32);
    bytes.extend_from_slice(text.as_bytes());
}

/// An extent on its way into a pack.
#[derive(Debug, Clone)]
pub(super) struct Extent {
    /// Without its position, which nothing else depends on.
    pub(super) row: Row,
    pub(super) last_read: u64,
    pub(super) head: Bytes,
    pub(super) data: Bytes,
}

impl Extent {
    /// Adds the head to `data`, unless the format cannot hold it.
    pub(super) fn new(key: &Key, offset: u64, data: Bytes, last_read: u64) -> Option<Self> {
        let lengths = if key.kind == Kind::Record { 0..=MAX_RECORD } else { 1..=MAX_BLOCK };
        if !lengths.contains(&data.len()) || offset > u64::MAX / 2 {
            return None;
        }
        let key_length = key.bytes.len().try_into().ok()?;
        let row =
            Row { id: key.id, offset, position: 0, length: data.len() as u32, key_length, kind: key.kind };
        let mut head = Vec::with_capacity(row.head_length());
        head.extend_from_slice(&key.bytes);
        for chunk in data.chunks(CHUNK) {
            head.put_u64_le(XxHash3_64::oneshot(chunk));
        }
        head.put_u64_le(head_checksum(&row, &head));
        Some(Self { row, last_read, head: head.into(), data })
    }

    /// The same record with another number.
    pub(super) fn renumbered(&self, number: u64) -> Self {
        let row = Row { offset: number, ..self.row };
        let mut head = self.head[..self.head.len() - CHECKSUM].to_vec();
        head.put_u64_le(head_checksum(&row, &head));
        Self { row, head: head.into(), ..self.clone() }
    }
}

/// Covers the row too, so that an extent never passes for another part of its file.
fn head_checksum(row: &Row, key_and_checksums: &[u8]) -> u64 {
    let seed = XxHash3_64::oneshot(&Row { position: 0, ..*row }.encode(0));
    XxHash3_64::oneshot_with_seed(seed, key_and_checksums)
}

/// Fills `out` from `start` bytes into the extent of `row`, and says whether it is intact and belongs to `key`.
/// Without a key, any will do. `read_at` reads from the pack. The extent must reach to the end of `out`.
pub(super) fn read(
    row: &Row,
    key: Option<&Key>,
    start: usize,
    out: &mut [u8],
    mut read_at: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
) -> io::Result<bool> {
    let (head_length, length) = (row.head_length(), row.length as usize);
    // A small extent comes with its head in one call.
    let is_small = length <= CHUNK;
    let mut first = vec![0; head_length + if is_small { length } else { 0 }];
    read_at(row.position.into(), &mut first)?;
    let (head, small_data) = first.split_at(head_length);
    let Some(checksums) = check_head(row, key, head) else { return Ok(false) };
    let is_intact = |at: usize, bytes: &[u8]| {
        let mut pairs = bytes.chunks(CHUNK).zip(&checksums[at / CHUNK..]);
        pairs.all(|(chunk, checksum)| XxHash3_64::oneshot(chunk) == u64::from_le_bytes(*checksum))
    };
    let end = start + out.len();
    if is_small {
        out.copy_from_slice(&small_data[start..end]);
        return Ok(is_intact(0, small_data));
    }

    let mut read_checked = |at: usize, bytes: &mut [u8]| {
        read_at(u64::from(row.position) + (head_length + at) as u64, bytes).map(|()| is_intact(at, bytes))
    };
    let whole_chunks_end = if end == length { end } else { end - end % CHUNK };
    let mut at = start;
    while at < end {
        if at.is_multiple_of(CHUNK) && at < whole_chunks_end {
            let until = whole_chunks_end.min(at + PIECE);
            if !read_checked(at, &mut out[at - start..until - start])? {
                return Ok(false);
            }
            at = until;
        } else {
            // Only part of this chunk is wanted, but its checksum covers all of it.
            let chunk_start = at - at % CHUNK;
            let mut chunk = vec![0; CHUNK.min(length - chunk_start)];
            if !read_checked(chunk_start, &mut chunk)? {
                return Ok(false);
            }
            let until = end.min(chunk_start + CHUNK);
            out[at - start..until - start].copy_from_slice(&chunk[at - chunk_start..until - chunk_start]);
            at = until;
        }
    }
    Ok(true)
}

/// The checksums of the chunks, if the head is intact and has this key.
fn check_head<'a>(row: &Row, key: Option<&Key>, head: &'a [u8]) -> Option<&'a [[u8; CHECKSUM]]> {
    let (covered, checksum) = head.split_last_chunk()?;
    let (stored_key, checksums) = covered.split_at_checked(row.key_length.into())?;
    let is_wanted = key.is_none_or(|key| key.bytes == stored_key);
    (is_wanted && head_checksum(row, covered) == u64::from_le_bytes(*checksum))
        .then_some(checksums.as_chunks().0)
}
