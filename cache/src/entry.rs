//! A block as it is stored outside the process: a head that carries its key and checksums, then its bytes.
//!
//! Nothing here knows of files. `docs/compatibility.md` has the layout.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::key::BlockKey;

const MAGIC: [u8; 4] = *b"WEIR";
const VERSION: u32 = 1;

/// The length of a head without its key.
pub(crate) const FIXED: usize = 48;

/// Where a block is filed. All versions of a file share their addresses, so a new one replaces the old, and
/// one look tells whether any is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(pub(crate) u128);

impl Address {
    pub(crate) fn new(namespace: &[u8], name: &[u8], block_size: u64, index: u64) -> Self {
        let mut bytes = texts(&[namespace, name]);
        bytes.put_u64_le(block_size);
        bytes.put_u64_le(index);
        Self(xxh3_128(&bytes))
    }
}

/// What a stored entry turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Good,
    OtherVersion,
    Damaged,
}

/// The entry that holds one block.
pub(crate) struct Entry {
    /// With no checksum of the bytes.
    fields: Fields,
    key: Vec<u8>,
}

impl Entry {
    pub(crate) fn new(block: &BlockKey, block_size: u64) -> Self {
        let (namespace, name) = (block.file.namespace().as_bytes(), block.file.name().as_bytes());
        let mut key = texts(&[namespace, name, block.file.signature().validator().as_bytes()]);
        key.put_u64_le(block.file.size());
        // A part of a cell is filed as a run of one-byte blocks, which no whole block can be taken for.
        let is_whole = block.range == block.file.cell(block.range.start, block_size);
        let block_size = if is_whole { block_size } else { 1 };
        let index = block.range.start / block_size;
        let fields = Fields {
            block_size,
            index,
            key_length: key.len() as u32,
            length: block.length() as u32,
            key_digest: xxh3_64(&key),
            checksum: 0,
        };
        Self { fields, key }
    }

    /// Stands for the whole key and the format, so that versions of either never meet under one name.
    pub(crate) fn digest(&self) -> u128 {
        xxh3_128(&self.head(&[]))
    }

    pub(crate) fn head_length(&self) -> usize {
        FIXED + self.key.len()
    }

    /// What goes before `bytes`.
    pub(crate) fn head(&self, bytes: &[u8]) -> Vec<u8> {
        let mut head = Fields { checksum: crc32c(bytes), ..self.fields }.encode();
        head.extend(&self.key);
        head
    }

    /// Judges by the first [`FIXED`] bytes alone.
    pub(crate) fn glance(&self, head: &[u8]) -> Verdict {
        match Fields::decode(head) {
            Some(found) if Fields { checksum: 0, ..found } == self.fields => Verdict::Good,
            Some(found) if found.key_digest != self.fields.key_digest => Verdict::OtherVersion,
            _ => Verdict::Damaged,
        }
    }

    /// Judges the first [`head_length`](Self::head_length) bytes and those that follow.
    pub(crate) fn check(&self, head: &[u8], bytes: &[u8]) -> Verdict {
        match self.glance(head) {
            Verdict::Good if bytes.len() != self.fields.length as usize || head != self.head(bytes) => {
                Verdict::Damaged
            }
            verdict => verdict,
        }
    }
}

/// How many bytes follow the first [`FIXED`], if those are whole.
pub(crate) fn rest_length(fixed: &[u8]) -> Option<u64> {
    Fields::decode(fixed).map(|fields| u64::from(fields.key_length) + u64::from(fields.length))
}

/// Where an entry of unknown key belongs, if it is whole.
pub(crate) fn address_of(fixed: &[u8], rest: &[u8]) -> Option<Address> {
    let fields = Fields::decode(fixed)?;
    let (mut key, bytes) = rest.split_at_checked(fields.key_length as usize)?;
    let is_whole = xxh3_64(key) == fields.key_digest
        && bytes.len() == fields.length as usize
        && crc32c(bytes) == fields.checksum;
    let mut text = || {
        let length = key.try_get_u32_le().ok()?;
        key.split_off(..length as usize)
    };
    is_whole.then_some(Address::new(text()?, text()?, fields.block_size, fields.index))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Fields {
    block_size: u64,
    index: u64,
    key_length: u32,
    length: u32,
    key_digest: u64,
    checksum: u32,
}

impl Fields {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(FIXED + self.key_length as usize);
        bytes.extend(MAGIC);
        bytes.put_u32_le(VERSION);
        bytes.put_u64_le(self.block_size);
        bytes.put_u64_le(self.index);
        bytes.put_u32_le(self.key_length);
        bytes.put_u32_le(self.length);
        bytes.put_u64_le(self.key_digest);
        bytes.put_u32_le(self.checksum);
        bytes.put_u32_le(crc32c(&bytes));
        bytes
    }

    fn decode(head: &[u8]) -> Option<Self> {
        let mut bytes = unseal(head.get(..FIXED)?)?.strip_prefix(&MAGIC)?;
        (bytes.get_u32_le() == VERSION).then(|| Self {
            block_size: bytes.get_u64_le(),
            index: bytes.get_u64_le(),
            key_length: bytes.get_u32_le(),
            length: bytes.get_u32_le(),
            key_digest: bytes.get_u64_le(),
            checksum: bytes.get_u32_le(),
        })
    }
}

/// Each text behind its length.
fn texts(texts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    for text in texts {
        bytes.put_u32_le(text.len() as u32);
        bytes.extend(*text);
    }
    bytes
}

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// All but the last four bytes, if those are the checksum of the others.
pub(crate) fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (crc32c(bytes) == u32::from_le_bytes(*checksum)).then_some(bytes)
}
