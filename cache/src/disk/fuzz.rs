//! What must hold for any bytes in a folder. `scripts/fuzz` and a seeded test supply the inputs.

use std::io;

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::extent::{self, Extent, Key};
use super::index::{Index, PackSize};
use super::ledger::{self, Ledger};
use super::legacy::LegacyBlock;
use super::row::{ROW, Row};
use crate::entry::{Address, Entry};
use crate::key::{FileKey, Signature};

const DATA: &[u8] = b"A weir holds water back.";
const BLOCK: usize = 8;

/// Lays `changes` over an index file, a pack, a ledger and a block of format 1. The index is also read with its
/// checksums repaired.
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "only the fuzzer imports it"))]
pub fn packs(changes: &[u8]) {
    let mut changes = changes.iter().copied();
    let mut change =
        |bytes: &mut [u8]| bytes.iter_mut().zip(&mut changes).for_each(|(byte, change)| *byte ^= change);
    let file = FileKey::new("s3://bucket", "key", Signature::new("etag", DATA.len() as u64));
    let key = Key::of_file(&file);

    let (mut rows, mut pack) = (Vec::new(), Vec::new());
    for (data, offset) in DATA.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        let Some(extent) = Extent::new(&key, offset, Bytes::from_static(data), 0) else { continue };
        rows.push(Row { position: pack.len() as u32, ..extent.row }.encode(0));
        pack.extend([extent.head, extent.data].concat());
    }
    let intact = (rows.clone(), pack.clone());
    change(rows.as_flattened_mut());
    change(&mut pack);
    let hits = count_hits(&key, &rows, &pack);
    assert!(hits == DATA.len() || (&rows, &pack) != (&intact.0, &intact.1));
    for row in &mut rows {
        let checksum = XxHash3_64::oneshot(&row[..28]) as u32;
        row[28..32].copy_from_slice(&checksum.to_le_bytes());
    }
    count_hits(&key, &rows, &pack);

    let ledger = Ledger { change_stamp: 1, pack_stamp: 2, legacy_space: 3, open_pack: 4, is_dirty: true };
    let mut bytes = [0; ledger::LENGTH];
    bytes.copy_from_slice(&ledger.encode());
    change(&mut bytes);
    assert_eq!(Ledger::decode(&bytes), (ledger.encode() == bytes).then_some(ledger));

    let entry = Entry::new(&file.block(0..BLOCK as u64), BLOCK as u64);
    let intact = [&entry.head(&DATA[..BLOCK]), &DATA[..BLOCK]].concat();
    let mut bytes = intact.clone();
    change(&mut bytes);
    let is_intact = bytes == intact;
    let address = Address::new(b"s3://bucket", b"key", BLOCK as u64, 0);
    assert_eq!(LegacyBlock::decode(address, bytes.into()).is_some(), is_intact);
}

/// How many bytes of the file can be read. They must be the right ones, and both ways of indexing must agree.
fn count_hits(key: &Key, rows: &[[u8; ROW]], pack: &[u8]) -> usize {
    let (mut loaded, mut extended) = (Index::default(), Index::default());
    loaded.add_slots(1, PackSize::default(), rows);
    loaded.link_all();
    extended.extend(1, PackSize::default(), rows);
    let ranges = |index: &Index| -> Vec<_> {
        index.blocks_in(key.id, 0..u64::MAX).iter().map(|(_, row)| row.offset..row.end()).collect()
    };
    assert_eq!(ranges(&loaded), ranges(&extended));

    let read_at = |position: u64, out: &mut [u8]| {
        io::Read::read_exact(&mut pack.get(position as usize..).unwrap_or(&[]), out)
    };
    let is_hit = |at: &usize| {
        let (Some((_, row)), mut byte) = (loaded.block_at(key.id, *at as u64), [0]) else { return false };
        let is_hit =
            extent::read(&row, Some(key), at - row.offset as usize, &mut byte, read_at).unwrap_or(false);
        assert!(!is_hit || byte[0] == DATA[*at]);
        is_hit
    };
    let hits = (0..DATA.len()).filter(is_hit).count();
    extended.remove_pack(1);
    assert_eq!((extended.block_count(), extended.record_bytes()), (0, 0));
    hits
}

#[test]
fn changed_files_never_give_wrong_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut changes = [0; 460];
        for _ in 0..rng.usize(..4) {
            // Half of them go to the rows.
            let reach = if rng.bool() { 3 * ROW } else { changes.len() };
            changes[rng.usize(..reach)] = 1 << rng.u8(..8);
        }
        packs(&changes);
    }
}
