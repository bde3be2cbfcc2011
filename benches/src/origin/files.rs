//! What the origin holds. Files are cut from one small pattern, so they cost no memory.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

pub(crate) const LARGE: &str = "large";
pub(crate) const LARGE_SIZE: u64 = 1 << 30;
pub(crate) const MEDIUM: &str = "medium";
/// Well above the processor's caches.
pub(crate) const MEDIUM_SIZE: u64 = 256 << 20;
pub(crate) const SMALL_FILES: usize = 100_000;
pub(crate) const SMALL_SIZE: u64 = 1 << 10;
pub(crate) const SHARDS: Dataset = Dataset { folder: "shards", files: 16, file_size: 64 << 20 };
pub(crate) const IMAGES: Dataset = Dataset { folder: "images", files: 4000, file_size: 50_000 };

/// A prime, so that no two blocks of a file are alike.
const PERIOD: u64 = 262_139;

/// A folder of files that all differ.
#[derive(Clone, Copy)]
pub(crate) struct Dataset {
    pub(crate) folder: &'static str,
    pub(crate) files: usize,
    pub(crate) file_size: u64,
}

impl Dataset {
    pub(crate) fn size(self) -> u64 {
        self.files as u64 * self.file_size
    }

    /// In the order of their keys.
    pub(crate) fn objects(self) -> impl Iterator<Item = (String, Object)> {
        (0..self.files).map(move |index| {
            (format!("{}/{index:06}", self.folder), Object { size: self.file_size, shift: index as u64 })
        })
    }
}

/// One version of a file.
#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub(crate) size: u64,
    /// Where in the pattern it begins.
    pub(crate) shift: u64,
}

impl Object {
    pub(crate) fn unshifted(size: u64) -> Self {
        Self { size, shift: 0 }
    }

    pub(super) fn etag(self) -> String {
        format!("\"{:016x}{:016x}\"", self.size, self.shift)
    }

    /// Takes the object's bytes from `reader` in pieces the size of `buffer`, and checks each.
    pub(crate) fn read_from(self, reader: &mut impl Read, buffer: &mut [u8]) -> Result<()> {
        for offset in (0..self.size).step_by(buffer.len()) {
            let length = (self.size - offset).min(buffer.len() as u64) as usize;
            reader.read_exact(&mut buffer[..length])?;
            check(self.shift + offset, &buffer[..length])?;
        }
        Ok(())
    }
}

pub(super) fn all() -> BTreeMap<String, Object> {
    let single = [(LARGE.to_owned(), LARGE_SIZE), (MEDIUM.to_owned(), MEDIUM_SIZE)];
    let small = (0..SMALL_FILES).map(|index| (small_key(index), SMALL_SIZE));
    let alike = small.chain(single).map(|(key, size)| (key, Object::unshifted(size)));
    alike.chain(SHARDS.objects()).chain(IMAGES.objects()).collect()
}

pub(crate) fn small_key(index: usize) -> String {
    format!("small/{index:06}")
}

/// The bytes that the pattern has at the start of `range`, up to a period of them.
pub(crate) fn content(range: Range<u64>) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; PERIOD as usize];
        fastrand::Rng::with_seed(1).fill(&mut period);
        period.repeat(2)
    });
    &PATTERN[(range.start % PERIOD) as usize..][..PERIOD.min(range.end - range.start) as usize]
}

/// All the bytes of `range`, piece by piece.
pub(crate) fn pieces(range: Range<u64>) -> impl Iterator<Item = &'static [u8]> {
    range.clone().step_by(PERIOD as usize).map(move |start| content(start..range.end))
}

/// Checks both ends of a piece that was read at `offset`, and returns where the next one starts.
/// That catches a misplaced or unfilled piece at no measurable cost.
pub(crate) fn check(offset: u64, piece: &[u8]) -> Result<u64> {
    let (end, sample) = (offset + piece.len() as u64, piece.len().min(16) as u64);
    ensure!(
        piece.starts_with(content(offset..offset + sample)) && piece.ends_with(content(end - sample..end)),
        "wrong bytes at offset {offset}"
    );
    Ok(end)
}
