//! What must hold for any checkpoint. An input is an index and then a shard, or one tensor's entry and bytes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prost::encoding::{decode_varint, encode_varint};
use tensorweir_filesystem::{FileSystem, MemoryBackend, blocking};
use tensorweir_runtime_core::Context;
use tensorweir_runtime_core::checkpoint::Reader;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const POINTERS: usize = 40;

pub(crate) static STORE: LazyLock<Arc<MemoryBackend>> = LazyLock::new(|| Arc::new(MemoryBackend::new()));

pub(crate) static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    let fs = FileSystem::builder().scheme("mem", |_| Ok(STORE.clone())).stat_ttl(Duration::ZERO);
    let fs = blocking::FileSystem::new(fs.cache_memory(64 << 20).build().unwrap()).unwrap();
    Context::builder().filesystem(fs).build().unwrap()
});

pub(crate) fn seeds(fixtures: &Path) -> Vec<Vec<u8>> {
    let file = |name: &str| fs::read(fixtures.join("checkpoints").join(name)).unwrap();
    vec![
        [file("ours.index"), file("ours.data-00000-of-00001")].concat(),
        b"\x08\x00\x08\x03\x12\x04\x12\x02\x08\x02eight by".to_vec(),
        b"\x08\x02\x08\x07\x12\x04\x12\x02\x08\x02\x01\x02sum.abc".to_vec(),
    ]
}

pub(crate) fn check(input: &[u8]) {
    readable(input);
}

/// How many tensors can be read.
pub(crate) fn readable(input: &[u8]) -> usize {
    let whole = input.windows(MAGIC.len()).position(|window| window == MAGIC);
    let files =
        whole.map(|at| input.split_at(at + MAGIC.len())).map(|(index, shard)| (index.to_vec(), shard));
    let Some((mut index, shard)) = files.or_else(|| one_tensor(input)) else { return 0 };
    seal(&mut index);
    STORE.insert("c.index", index);
    STORE.insert("c.data-00000-of-00001", shard.to_vec());
    let Ok(reader) = Reader::open(&CONTEXT, "mem://store/c") else { return 0 };
    let tensors = reader.names().filter_map(|name| Some((name, reader.read(name).ok()?)));
    let described = tensors.inspect(|(name, tensor)| {
        assert_eq!(reader.describe(name).unwrap(), (tensor.dtype(), tensor.shape().clone()));
        assert!(tensor.len() <= shard.len(), "every element takes a byte of the shard");
    });
    described.count()
}

/// Takes the length of an entry, a count of strings, the entry and the bytes. Adds their size and checksum.
fn one_tensor(mut input: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (length, strings) = (*input.split_off_first()?, *input.split_off_first()?);
    let mut entry = input.split_off(..usize::from(length))?.to_vec();
    let (mut rest, mut summed) = (input, Vec::new());
    for _ in 0..strings {
        let length = decode_varint(&mut rest).ok()?;
        summed.extend(&length.to_le_bytes()[..if length >> 32 == 0 { 4 } else { 8 }]);
    }
    entry.push(5 << 3);
    encode_varint(input.len() as u64, &mut entry);
    entry.push(6 << 3 | 5);
    entry.extend(checksum(&[&summed, rest].concat()));
    Some((index_of(&[(b"t".to_vec(), entry)].into()), input))
}

/// An index for one shard, with keys up to `t`. Its checksums are yet to be [sealed](seal).
pub(crate) fn index_of(entries: &BTreeMap<Vec<u8>, Vec<u8>>) -> Vec<u8> {
    let mut index = Vec::new();
    let mut block = |entries: &[(&[u8], &[u8])]| {
        let (start, mut pointer) = (index.len(), Vec::new());
        for (key, value) in entries {
            [0, key.len(), value.len()].into_iter().for_each(|n| encode_varint(n as u64, &mut index));
            index.extend(key.iter().chain(*value));
        }
        index.extend([0; 4]);
        [start, index.len() - start].into_iter().for_each(|n| encode_varint(n as u64, &mut pointer));
        index.extend([0; 5]);
        pointer
    };
    let mut all = vec![(&b""[..], &b"\x08\x01"[..])];
    all.extend(entries.iter().map(|(key, value)| (&key[..], &value[..])));
    let data = block(&all);
    let mut footer = [block(&[]), block(&[(b"t", &data)])].concat();
    footer.resize(POINTERS, 0);
    [&index[..], &footer, &MAGIC].concat()
}

/// Repairs the checksums of the footer's blocks, and of those that the second one points to.
pub(crate) fn seal(index: &mut [u8]) -> Option<()> {
    let footer = index[index.len().checked_sub(POINTERS + MAGIC.len())?..].to_vec();
    let mut footer = &footer[..];
    seal_block(index, &mut footer)?;
    let pointers = seal_block(index, &mut footer)?;
    let mut rest = &pointers[..];
    loop {
        let [_, key, value] = [(); 3].map(|()| decode_varint(&mut rest).ok());
        rest.split_off(..key? as usize)?;
        seal_block(index, &mut rest.split_off(..value? as usize)?)?;
    }
}

fn seal_block(index: &mut [u8], pointer: &mut &[u8]) -> Option<Vec<u8>> {
    let (offset, size) = (decode_varint(pointer).ok()? as usize, decode_varint(pointer).ok()? as usize);
    let (block, rest) = index.get_mut(offset..)?.split_at_mut_checked(size.checked_add(1)?)?;
    *rest.first_chunk_mut()? = checksum(block);
    Some(block.to_vec())
}

/// TensorFlow's masked CRC-32C.
pub(crate) fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
