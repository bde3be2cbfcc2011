//! The index's container: a sorted table in LevelDB's layout.
//!
//! The file is blocks of entries, a block of metadata, a block that points to the blocks of entries, and a
//! footer that points to the last two.

use prost::encoding::encode_varint;

use super::encoding::{Checksum, take, varint};
use crate::Result;
use crate::error::corrupt;

/// The most bytes in a table, as a file and once it is unpacked.
pub(super) const MAX_SIZE: u64 = 256 << 20;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
/// The part of the footer before the magic number.
const POINTERS: usize = 40;
const PLAIN: u8 = 0;
const SNAPPY: u8 = 1;
/// Snappy's best case is a copy of 64 bytes that is written in 3.
const MAX_EXPANSION: usize = 22;
const ENTRIES_IN_BLOCK: usize = 1024;
/// How often a key is stored whole, so that a reader can start there.
const RESTART_INTERVAL: usize = 16;
/// About what an entry costs a reader beside its bytes.
const ENTRY_OVERHEAD: usize = 128;

pub(super) type Entry = (Vec<u8>, Vec<u8>);

/// The keys must ascend.
pub(super) fn encode(entries: &[Entry]) -> Vec<u8> {
    encode_with(entries, |block| (block, PLAIN))
}

fn encode_with(entries: &[Entry], pack: fn(Vec<u8>) -> (Vec<u8>, u8)) -> Vec<u8> {
    let mut file = Vec::new();
    let mut append = |entries: &[Entry]| {
        let ((mut block, packing), mut pointer) = (pack(encode_block(entries)), Vec::new());
        encode_varint(file.len() as u64, &mut pointer);
        encode_varint(block.len() as u64, &mut pointer);
        block.push(packing);
        file.extend(block.iter().chain(&Checksum::of(&block).to_le_bytes()));
        pointer
    };
    let blocks = entries.chunks(ENTRIES_IN_BLOCK);
    let index: Vec<_> = blocks.filter_map(|block| Some((block.last()?.0.clone(), append(block)))).collect();
    let mut footer = [append(&[]), append(&index)].concat();
    footer.resize(POINTERS, 0);
    file.extend(footer.iter().chain(&MAGIC));
    file
}

fn encode_block(entries: &[Entry]) -> Vec<u8> {
    let (mut block, mut restarts, mut previous) = (Vec::new(), vec![0], &[][..]);
    for (number, (key, value)) in entries.iter().enumerate() {
        if number > 0 && number % RESTART_INTERVAL == 0 {
            restarts.push(block.len() as u32);
            previous = &[];
        }
        let shared = key.iter().zip(previous).take_while(|(a, b)| a == b).count();
        for length in [shared, key.len() - shared, value.len()] {
            encode_varint(length as u64, &mut block);
        }
        block.extend(key[shared..].iter().chain(value));
        previous = key;
    }
    restarts.push(restarts.len() as u32);
    block.extend(restarts.into_iter().flat_map(u32::to_le_bytes));
    block
}

/// Every entry, in ascending order of keys.
pub(super) fn decode(file: &[u8]) -> Result<Vec<Entry>> {
    let parts = file.strip_suffix(&MAGIC).and_then(<[u8]>::split_last_chunk::<POINTERS>);
    let (blocks, footer) = parts.ok_or_else(|| corrupt!("it is cut short, or not a checkpoint's index"))?;
    let (mut decoder, mut footer) = (Decoder { blocks, budget: MAX_SIZE as usize }, &footer[..]);
    let _metadata = decoder.block(&mut footer)?;
    let mut entries = Vec::new();
    for (_, pointer) in decoder.block(&mut footer)? {
        entries.extend(decoder.block(&mut &pointer[..])?);
    }
    if !entries.is_sorted_by(|a, b| a.0 < b.0) {
        return Err(corrupt!("its keys repeat, or are out of order"));
    }
    Ok(entries)
}

struct Decoder<'a> {
    blocks: &'a [u8],
    /// Shared prefixes, compression and repeated pointers all let a small file stand for a huge table.
    budget: usize,
}

impl Decoder<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(bytes);
        self.budget = left.ok_or_else(|| corrupt!("it unpacks to more than {MAX_SIZE} bytes"))?;
        Ok(())
    }

    /// Takes a pointer off the front of `pointer`, and reads the block there.
    fn block(&mut self, pointer: &mut &[u8]) -> Result<Vec<Entry>> {
        let (offset, size, mut rest) = (varint(pointer)?, varint(pointer)?, self.blocks);
        take(&mut rest, offset)?;
        let stored = take(&mut rest, size.saturating_add(1))?;
        self.spend(stored.len())?;
        if take(&mut rest, 4)? != Checksum::of(stored).to_le_bytes() {
            return Err(corrupt!("the block at byte {offset} has a wrong checksum"));
        }
        match stored {
            [block @ .., PLAIN] => self.entries(block),
            [packed @ .., SNAPPY] => {
                let damaged = |error| corrupt!("the block at byte {offset}: {error}");
                let claimed = snap::raw::decompress_len(packed).map_err(damaged)?;
                self.spend(claimed)?;
                if claimed / MAX_EXPANSION > packed.len() {
                    return Err(corrupt!(
                        "the block at byte {offset} cannot hold the {claimed} bytes it claims"
                    ));
                }
                self.entries(&snap::raw::Decoder::new().decompress_vec(packed).map_err(damaged)?)
            }
            _ => Err(corrupt!("the block at byte {offset} has an unknown compression")),
        }
    }

    fn entries(&mut self, block: &[u8]) -> Result<Vec<Entry>> {
        let body = block.split_last_chunk().and_then(|(body, &restarts)| {
            body.get(..body.len().checked_sub((u32::from_le_bytes(restarts) as usize).checked_mul(4)?)?)
        });
        let mut rest = body.ok_or_else(|| corrupt!("a block is shorter than its list of restarts"))?;
        let mut entries: Vec<Entry> = Vec::new();
        while !rest.is_empty() {
            let (shared, fresh, length) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
            let mut previous = entries.last().map_or(&[][..], |(key, _)| key);
            let key = [take(&mut previous, shared)?, take(&mut rest, fresh)?].concat();
            let value = take(&mut rest, length)?;
            self.spend(key.len() + value.len() + ENTRY_OVERHEAD)?;
            entries.push((key, value.to_vec()));
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(count: usize) -> Vec<Entry> {
        (0..count).map(|n| (format!("layer/{n:05}").into(), vec![n as u8; n % 7])).collect()
    }

    #[test]
    fn tables_of_any_length_come_back_plain_or_compressed() {
        for entries in [0, 1, 17, 2500].map(entries) {
            assert_eq!(decode(&encode(&entries)).unwrap(), entries);
            let snappy = |block: Vec<u8>| (snap::raw::Encoder::new().compress_vec(&block).unwrap(), SNAPPY);
            assert_eq!(decode(&encode_with(&entries, snappy)).unwrap(), entries);
        }
    }

    #[test]
    fn a_block_that_inflates_hugely_is_refused_by_its_header() {
        fn zeros(copies: u64) -> Vec<u8> {
            let mut block = Vec::new();
            encode_varint(1 + 64 * copies, &mut block);
            // A literal zero, and then copies of 64 bytes from one byte back.
            [block, vec![0, 0], [0xfe, 1, 0].repeat(copies as usize)].concat()
        }
        assert_eq!(snap::raw::Decoder::new().decompress_vec(&zeros(9)).unwrap(), [0; 577]);
        let error = |file: Vec<u8>| decode(&file).unwrap_err().to_string();
        assert!(error(encode_with(&[], |_| (zeros(MAX_SIZE / 64), SNAPPY))).contains("unpacks to more than"));
        let hollow = |_| (vec![0x80, 0x80, 0x80, 0x40, 0, 0], SNAPPY);
        assert!(error(encode_with(&[], hollow)).contains("cannot hold the 134217728 bytes"));
    }

    #[test]
    fn nonsense_under_a_right_checksum_is_an_error() {
        let error = |file: Vec<u8>| decode(&file).unwrap_err().to_string();
        let four_gibibytes = |_| (vec![0xff, 0xff, 0xff, 0xff, 0x0f], SNAPPY);
        assert!(error(encode_with(&[], four_gibibytes)).contains("unpacks to more than"));
        assert!(error(encode_with(&[], |_| (vec![0xff; 4], PLAIN))).contains("list of restarts"));
        assert!(
            error(encode_with(&[], |_| (vec![9, 0, 0, 0, 0, 0, 0], PLAIN))).contains("9 bytes are claimed")
        );
        assert!(error(encode_with(&[], |block| (block, 7))).contains("unknown compression"));
        assert!(error(encode(&[entries(1), entries(1)].concat())).contains("keys repeat"));
    }
}
