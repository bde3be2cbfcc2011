//! The small file that is locked for each change, and from which other processes learn that there was one.

use std::io;

use bytes::{Buf, BufMut};
use twox_hash::XxHash3_64;

use super::device::DiskFile;

pub(crate) const LENGTH: usize = 40;

/// Nothing here is needed to find a block: if the ledger is lost, the folder is listed again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    /// A random number that each change replaces.
    pub(crate) change_stamp: u64,
    /// The same, for changes that add or remove a pack.
    pub(crate) pack_stamp: u64,
    /// The space that the folder of format 1 still takes.
    pub(crate) legacy_space: u64,
    /// The pack that is being filled, or 0.
    pub(crate) open_pack: u32,
    /// Set during a change. Whoever gets the lock and finds it set knows that a change was cut short.
    pub(crate) is_dirty: bool,
}

impl Ledger {
    /// The ledger in `file`, unless it is damaged or not yet written.
    pub(super) fn read(file: &dyn DiskFile) -> io::Result<Option<Self>> {
        let mut bytes = [0; LENGTH];
        match file.read_at(0, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            outcome => outcome.map(|()| Self::decode(&bytes)),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(LENGTH);
        bytes.put_u64_le(self.change_stamp);
        bytes.put_u64_le(self.pack_stamp);
        bytes.put_u64_le(self.legacy_space);
        bytes.put_u32_le(self.open_pack);
        bytes.put_u32_le(self.is_dirty.into());
        bytes.put_u64_le(XxHash3_64::oneshot(&bytes));
        bytes
    }

    pub(crate) fn decode(bytes: &[u8; LENGTH]) -> Option<Self> {
        let mut fields = &bytes[..];
        let ledger = Self {
            change_stamp: fields.get_u64_le(),
            pack_stamp: fields.get_u64_le(),
            legacy_space: fields.get_u64_le(),
            open_pack: fields.get_u32_le(),
            is_dirty: fields.get_u32_le() != 0,
        };
        (ledger.encode() == bytes).then_some(ledger)
    }
}
