//! A slice of a partitioned matrix is read rightly, or refused if its parts do not cover it exactly once.
//!
//! An input is boxes of four bytes, each the start and length of two axes: the wanted one, then the parts. After
//! a 0xff comes text to try as a slice.

use std::collections::BTreeMap;

use prost::encoding::{bytes, uint64};
use tensorweir_runtime_core::Tensor;
use tensorweir_runtime_core::checkpoint::Reader;

use super::bundles::{CONTEXT, STORE, checksum, index_of, seal};

/// The matrix is square, and each element is its own position.
const SIDE: u8 = 6;
const UINT8: u64 = 4;

type Region = [u8; 4];

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    vec![
        b"\x01\x04\x02\x03\x00\x02\x00\x06\x02\x04\x00\x03\x02\x04\x03\x03\xff6 6 1,2:-".to_vec(),
        b"\x00\x06\x00\x06\x00\x06\x00\x01\x00\x06\x01\x05\xff6 6 -:5,1".to_vec(),
    ]
}

pub(crate) fn check(input: &[u8]) {
    is_readable(input);
}

pub(crate) fn is_readable(input: &[u8]) -> bool {
    let (regions, text) = input.split_at(input.iter().position(|&byte| byte == 0xff).unwrap_or(input.len()));
    let regions: Vec<Region> = regions.as_chunks().0.iter().map(|region| region.map(|n| n % 8)).collect();
    let Some((wanted, parts)) = regions.split_first().filter(|(_, parts)| !parts.is_empty()) else {
        return false;
    };
    let reader = save(parts);
    if let Ok(found) = reader.read_slice("t", &String::from_utf8_lossy(text.get(1..).unwrap_or_default())) {
        assert!(found.as_slice::<u8>().unwrap().is_sorted_by(|a, b| a < b));
    }

    let [top, height, left, width] = *wanted;
    let found = reader.read_slice("t", &format!("{SIDE} {SIDE} {top},{height}:{left},{width}")).ok();
    let fits = |&[top, height, left, width]: &Region| top + height <= SIDE && left + width <= SIDE;
    let is_covered_once = |element| parts.iter().filter(|part| elements(part).contains(element)).count() == 1;
    let is_sound =
        regions.iter().all(fits) && (parts.contains(wanted) || elements(wanted).iter().all(is_covered_once));
    let expected = Tensor::new([height, width].map(usize::from), elements(wanted)).unwrap();
    assert_eq!(found, is_sound.then_some(expected));
    is_sound
}

fn elements(&[top, height, left, width]: &Region) -> Vec<u8> {
    (top..top + height).flat_map(|row| (left..left + width).map(move |column| row * SIDE + column)).collect()
}

fn save(parts: &[Region]) -> Reader {
    let (mut entries, mut shard, mut whole) = (BTreeMap::new(), Vec::new(), entry([SIDE, SIDE]));
    for part in parts {
        let (&[top, height, left, width], values) = (part, elements(part));
        let slice = vec![10, 4, 8, top, 16, height, 10, 4, 8, left, 16, width];
        bytes::encode(7, &slice, &mut whole);
        let mut stored = entry([height, width]);
        uint64::encode(4, &(shard.len() as u64), &mut stored);
        uint64::encode(5, &(values.len() as u64), &mut stored);
        stored.push(6 << 3 | 5);
        stored.extend(checksum(&values));
        shard.extend(values);
        entries.insert([&b"\0t\0\x01\x01\x02"[..], &part.map(|n| n | 0x80)].concat(), stored);
    }
    entries.insert(b"t".to_vec(), whole);
    let mut index = index_of(&entries);
    seal(&mut index);
    STORE.insert("parts.index", index);
    STORE.insert("parts.data-00000-of-00001", shard);
    Reader::open(&CONTEXT, "mem://store/parts").unwrap()
}

/// The start of an entry: its type and shape.
fn entry([height, width]: [u8; 2]) -> Vec<u8> {
    let mut entry = Vec::new();
    uint64::encode(1, &UINT8, &mut entry);
    bytes::encode(2, &vec![18, 2, 8, height, 18, 2, 8, width], &mut entry);
    entry
}
