//! Builds a tensor of new strings.

use crate::error::invalid;
use crate::tensor::{allocate, tensor_size_limit};
use crate::{Bytes, Error, ErrorKind, Result, Shape, Tensor};

/// Writes all strings into one buffer, which saves an allocation for each and lets the tensor size limit
/// cover their bytes.
pub(in crate::ops) struct StringsBuilder {
    shape: Shape,
    bytes: Vec<u8>,
    ends: Vec<u64>,
    /// Reserved at the start, so that too many strings are refused before any is written.
    strings: Vec<Bytes>,
    limit: u64,
}

impl StringsBuilder {
    pub(in crate::ops) fn new(shape: Shape) -> Result<Self> {
        let (strings, ends) = (allocate(&shape)?, allocate(&shape)?);
        Ok(Self { shape, bytes: Vec::new(), ends, strings, limit: tensor_size_limit() })
    }

    /// Makes room for `more` bytes.
    pub(super) fn reserve(&mut self, more: usize) -> Result<()> {
        let limit = self.limit;
        if self.bytes.len().saturating_add(more) as u64 > limit {
            return Err(invalid!(
                "the strings are over the tensor size limit of {limit} bytes (--max-tensor-size raises it)"
            ));
        }
        self.bytes
            .try_reserve(more)
            .map_err(|_| Error::new(ErrorKind::Unavailable, "no memory for the strings"))
    }

    /// Appends to the current string.
    pub(in crate::ops) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Appends `count` copies of a byte to the current string.
    pub(super) fn fill(&mut self, byte: u8, count: usize) -> Result<()> {
        self.reserve(count)?;
        self.bytes.resize(self.bytes.len() + count, byte);
        Ok(())
    }

    pub(super) fn end_string(&mut self) {
        self.ends.push(self.bytes.len() as u64);
    }

    /// Adds a whole string: `parts`, with `separator` between them.
    pub(in crate::ops) fn join(
        &mut self,
        parts: impl IntoIterator<Item = impl AsRef<[u8]>>,
        separator: &[u8],
    ) -> Result<()> {
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                self.write(separator)?;
            }
            self.write(part.as_ref())?;
        }
        self.end_string();
        Ok(())
    }

    pub(in crate::ops) fn finish(mut self) -> Result<Tensor> {
        let (bytes, mut start) = (Bytes::from(self.bytes), 0);
        for end in self.ends {
            self.strings.push(bytes.slice(start..end as usize));
            start = end as usize;
        }
        Tensor::new(self.shape, self.strings)
    }
}
