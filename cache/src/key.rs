//! What names a version of a file, and a block of it.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

/// What tells one version of a file from all others: a strong validator, such as an ETag, and the size.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Signature {
    validator: Arc<str>,
    size: u64,
}

impl Signature {
    /// The version with this validator and size. A modification time alone is no validator.
    pub fn new(validator: &str, size: u64) -> Self {
        Self { validator: validator.into(), size }
    }

    /// The validator.
    pub fn validator(&self) -> &str {
        &self.validator
    }

    /// The file's size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// One version of one file. Clones are cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileKey(Arc<Parts>);

#[derive(Debug, PartialEq, Eq)]
struct Parts {
    /// First, so that unequal keys differ at once. Equality never rests on it alone.
    digest: u128,
    namespace: Box<str>,
    name: Box<str>,
    signature: Signature,
}

impl FileKey {
    /// The version `signature` of the file `name`. The namespace tells stores apart: an endpoint and a bucket.
    pub fn new(namespace: &str, name: &str, signature: Signature) -> Self {
        let mut parts = Parts { digest: 0, namespace: namespace.into(), name: name.into(), signature };
        parts.digest = xxh3_128(&parts.encode());
        Self(Arc::new(parts))
    }

    /// The store that holds the file.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The file's name in its store.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The version.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    pub(crate) fn size(&self) -> u64 {
        self.0.signature.size
    }

    /// Stands for this version where a rare collision costs nothing but accuracy.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.0.digest as u64
    }

    /// A fingerprint that all versions of the file share.
    pub(crate) fn place(&self) -> u64 {
        place(self.namespace(), self.name())
    }

    /// The length of the key's texts.
    pub(crate) fn text_len(&self) -> usize {
        self.0.texts().iter().map(|text| text.len()).sum()
    }

    /// The cell of the grid of `block_size` that holds `offset`. The file's last one may be short.
    pub(crate) fn cell(&self, offset: u64, block_size: u64) -> Range<u64> {
        let start = offset - offset % block_size;
        start..start.saturating_add(block_size).min(self.size())
    }

    /// The cells that `range` touches.
    pub(crate) fn cells(&self, range: Range<u64>, block_size: u64) -> impl Iterator<Item = Range<u64>> {
        let first = range.start / block_size;
        let end = if range.is_empty() { first } else { range.end.div_ceil(block_size) };
        (first..end).map(move |index| self.cell(index * block_size, block_size))
    }

    pub(crate) fn block(&self, range: Range<u64>) -> BlockKey {
        BlockKey { file: self.clone(), range }
    }
}

/// See [`FileKey::place`].
pub(crate) fn place(namespace: &str, name: &str) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), xxh3_64(namespace.as_bytes()))
}

impl Parts {
    fn texts(&self) -> [&str; 3] {
        [&self.namespace, &self.name, &self.signature.validator]
    }

    /// Each text behind its length, so that no two keys have the same bytes, and then the size.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128);
        for text in self.texts() {
            bytes.extend((text.len() as u64).to_le_bytes());
            bytes.extend(text.as_bytes());
        }
        bytes.extend(self.signature.size.to_le_bytes());
        bytes
    }
}

impl Hash for FileKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.fingerprint());
    }
}

/// Bytes of one version that are fetched, cached and evicted together: a whole cell, or a part of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BlockKey {
    pub(crate) range: Range<u64>,
    pub(crate) file: FileKey,
}

impl BlockKey {
    pub(crate) fn length(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// As [`FileKey::fingerprint`], for the block.
    pub(crate) fn fingerprint(&self) -> u64 {
        xxh3_64_with_seed(&self.file.0.digest.to_le_bytes(), self.range.start)
    }

    /// A fingerprint that all versions of the block share.
    pub(crate) fn place(&self) -> u64 {
        xxh3_64_with_seed(&self.file.place().to_le_bytes(), self.range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_join_to_the_same_bytes_make_different_keys() {
        let digest =
            |namespace, name, validator| FileKey::new(namespace, name, Signature::new(validator, 1)).0.digest;
        assert_ne!(digest("ab", "c", "d"), digest("a", "bc", "d"));
        assert_ne!(digest("a", "bc", "d"), digest("a", "b", "cd"));
    }
}
