//! The TFRecord file format.
//!
//! A record is a 64-bit length, the length's checksum, the payload and the payload's checksum. A
//! file is records end to end, with no header or index, and may be gzip- or zlib-compressed as a whole.
//!
//! ```
//! use tensorweir_runtime_core::tfrecord::{RecordReader, RecordWriter};
//!
//! let mut writer = RecordWriter::new(Vec::new());
//! writer.write(b"hello")?;
//! let file = writer.finish()?;
//!
//! let mut reader = RecordReader::new(file.as_slice(), "greeting.tfrecord")?;
//! assert_eq!(reader.next().transpose()?.map(|record| record.payload), Some("hello".into()));
//! assert!(reader.next().is_none());
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! # Damage
//!
//! TensorFlow takes a file that is cut inside a header, or lacks its gzip trailer, for a whole one. Here both
//! are damage. An empty file has no records. Skipping damage takes time linear in the size of the file:
//!
//! | Damage | What is lost |
//! | --- | --- |
//! | A wrong payload checksum | That record |
//! | A wrong header, or bytes missing or added | All up to the next intact record, counted once |
//! | A break in a compressed stream | The rest of the file, counted once |
//!
//! If a lost payload itself held TFRecord frames, those may be taken for records.

mod decompress;
mod reader;
mod writer;

pub use reader::{DEFAULT_MAX_RECORD_SIZE, Location, OnDamage, Record, RecordReader};
pub use writer::RecordWriter;

const HEADER: usize = 12;
const FOOTER: usize = 4;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    mask(crc_fast::crc32_iscsi(bytes)).to_le_bytes()
}

/// TensorFlow stores a CRC-32C masked, so that checksumming data which itself holds checksums stays reliable.
pub(crate) fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The payload length that `bytes` start with, if they start with a whole and intact header.
fn claimed_length(bytes: &[u8]) -> Option<u64> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.starts_with(&checksum(length)).then(|| u64::from_le_bytes(*length))
}
