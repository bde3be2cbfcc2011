//! What must hold for any stored bytes. `scripts/fuzz` and a seeded test supply the inputs.

use xxhash_rust::xxh3::xxh3_64;

#[cfg(fuzzing)]
pub use crate::disk::packs;
use crate::entry::{self, Address, Entry, FIXED, Verdict};
use crate::{FileKey, Signature};

const BLOCK: &[u8] = b"8 bytes.";

fn wanted() -> (Entry, Vec<u8>) {
    let file = FileKey::new("s3://bucket", "key", Signature::new("etag", 20));
    let entry = Entry::new(&file.block(8..16), BLOCK.len() as u64);
    let stored = [&entry.head(BLOCK), BLOCK].concat();
    (entry, stored)
}

/// Lays `changes` over an entry of the disk or the shared tier, and judges it with and without new checksums.
pub fn entries(changes: &[u8]) {
    let Some((&cut, changes)) = changes.split_first() else { return };
    let (entry, intact) = wanted();
    let mut stored = intact.clone();
    stored.resize(intact.len().max(changes.len()), 0);
    stored.iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    stored.truncate(stored.len().saturating_sub(cut.into()));
    assert_eq!(is_good(&entry, &stored), stored == intact);

    if seal(&mut stored).is_some() && is_good(&entry, &stored) {
        // The block's bytes and their checksum may differ, but never whose block it is.
        let key = FIXED..entry.head_length();
        assert_eq!((stored.len(), &stored[..40]), (intact.len(), &intact[..40]));
        assert_eq!(stored[key.clone()], intact[key]);
    }
}

/// Asks as a reader does, and as a scan of the folder does, which knows no key.
fn is_good(entry: &Entry, stored: &[u8]) -> bool {
    let (head, bytes) = stored.split_at(entry.head_length().min(stored.len()));
    let is_good = entry.check(head, bytes) == Verdict::Good;
    let (fixed, rest) = stored.split_at(FIXED.min(stored.len()));
    let address = entry::address_of(fixed, rest);
    assert!(address.is_none() || entry::rest_length(fixed) == Some(rest.len() as u64));
    assert!(!is_good || address == Some(Address::new(b"s3://bucket", b"key", BLOCK.len() as u64, 1)));
    is_good
}

/// Repairs the checksums, at their places in `docs/compatibility.md`.
fn seal(stored: &mut [u8]) -> Option<()> {
    let (fixed, rest) = stored.split_first_chunk_mut::<FIXED>()?;
    let key_length = u32::from_le_bytes(*fixed[24..].first_chunk()?) as usize;
    let (key, bytes) = rest.split_at(key_length.min(rest.len()));
    fixed[32..40].copy_from_slice(&xxh3_64(key).to_le_bytes());
    fixed[40..44].copy_from_slice(&entry::crc32c(bytes).to_le_bytes());
    let checksum = entry::crc32c(&fixed[..44]);
    fixed[44..].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}

#[test]
fn a_changed_entry_never_passes_for_the_block() {
    let (_, intact) = wanted();
    let mut sealed = intact.clone();
    assert_eq!(seal(&mut sealed).map(|()| sealed), Some(intact));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut changes = vec![0; rng.usize(1..110)];
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..changes.len());
            changes[at] = rng.u8(..);
        }
        entries(&changes);
    }
}
