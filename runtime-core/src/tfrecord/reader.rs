//! Splits a stream into checked records.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

use super::decompress::Decompressor;
use super::{FOOTER, HEADER, checksum, claimed_length};
use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

/// The largest payload that a reader accepts unless told otherwise: 1 GiB.
pub const DEFAULT_MAX_RECORD_SIZE: u64 = 1 << 30;

/// Small records share a buffer of about this size: enough to spread the cost of allocating, and
/// little enough to stay in the CPU's cache and for one kept record not to pin much.
const CHUNK: usize = 64 << 10;

/// The most that is allocated on a header's word. Beyond it, the buffer grows as bytes arrive.
const TRUSTED: usize = 1 << 20;

/// Where a record was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file.
    pub url: Arc<str>,
    /// The record's number in its file, from 1.
    pub number: u64,
    /// Where its header starts; in a compressed file, counted after decompression.
    pub offset: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: record {} at offset {}",
            tensorweir_filesystem::display_url(&self.url),
            self.number,
            self.offset
        )
    }
}

/// A payload whose checksum matched.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The bytes. Neighbouring small records share an allocation of about 64 KiB.
    pub payload: Bytes,
    /// Where they came from.
    pub location: Location,
}

/// Iterates over the records of a plain, gzip or zlib file; the content tells which.
///
/// Every intact record before a fault is yielded, then one error that gives the [`Location`], then
/// nothing. Damage is [`ErrorKind::Corrupt`], a record over the limit is [`ErrorKind::Invalid`], and
/// a failure of the source keeps its kind. The reader does its own buffering.
pub struct RecordReader<R> {
    source: Decompressor<R>,
    /// `filled` bytes of input, then zeroed room for more.
    buffer: BytesMut,
    filled: usize,
    next: Location,
    max_record_size: u64,
    ended: bool,
}

impl<R: Read> RecordReader<R> {
    /// Reads the first bytes of `source` to tell its compression. `url` names it in errors.
    pub fn new(source: R, url: impl Into<Arc<str>>) -> Result<Self> {
        let next = Location { url: url.into(), number: 1, offset: 0 };
        Ok(Self {
            source: Decompressor::detect(source).map_err(|error| error.context(next.to_string()))?,
            buffer: BytesMut::new(),
            filled: 0,
            next,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            ended: false,
        })
    }

    /// Sets the largest payload to accept, in place of [`DEFAULT_MAX_RECORD_SIZE`].
    #[must_use]
    pub fn max_record_size(mut self, bytes: u64) -> Self {
        self.max_record_size = bytes;
        self
    }

    fn read_record(&mut self) -> Result<Option<Record>> {
        if !self.fill(HEADER)? {
            return match self.filled {
                0 => Ok(None),
                got => Err(corrupt(format!("the file ends after {got} of the header's {HEADER} bytes"))),
            };
        }
        let claimed = claimed_length(&self.buffer).ok_or_else(|| {
            let hint = if self.next.number == 1 { "; is this a TFRecord file?" } else { "" };
            corrupt(format!("the length does not match its checksum{hint}"))
        })?;
        let limit = self.max_record_size.min((isize::MAX as usize - HEADER - FOOTER) as u64);
        if claimed > limit {
            return Err(invalid!("its length, {claimed} bytes, is over the maximum record size of {limit}"));
        }
        let length = claimed as usize;
        let framed = HEADER + length + FOOTER;
        if !self.fill(framed)? {
            return Err(corrupt(format!(
                "the file ends after {} of the record's {framed} bytes",
                self.filled
            )));
        }
        let (payload, footer) = self.buffer[HEADER..framed].split_at(length);
        if footer != checksum(payload) {
            return Err(corrupt("the payload does not match its checksum".into()));
        }

        self.buffer.advance(HEADER);
        let payload = self.buffer.split_to(length).freeze();
        self.buffer.advance(FOOTER);
        self.filled -= framed;
        let location = self.next.clone();
        self.next.number += 1;
        self.next.offset += framed as u64;
        Ok(Some(Record { payload, location }))
    }

    /// Reads until `wanted` bytes are buffered, or returns false at the end of the input. It never
    /// reads when it has enough, so a fault further on cannot hide a good record.
    fn fill(&mut self, wanted: usize) -> Result<bool> {
        while self.filled < wanted {
            if self.filled == self.buffer.len() {
                let earned = self.filled.saturating_mul(2).max(TRUSTED);
                let mut larger = BytesMut::zeroed(wanted.saturating_add(CHUNK).min(earned));
                larger[..self.filled].copy_from_slice(&self.buffer);
                self.buffer = larger;
            }
            match self.source.read(&mut self.buffer[self.filled..])? {
                0 => return Ok(false),
                count => self.filled += count,
            }
        }
        Ok(true)
    }
}

impl<R: Read> Iterator for RecordReader<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let result = self.read_record();
        self.ended = !matches!(result, Ok(Some(_)));
        let note = if self.source.is_compressed() { " (decompressed)" } else { "" };
        result.map_err(|error| error.context(format!("{}{note}", self.next))).transpose()
    }
}

impl<R> fmt::Debug for RecordReader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordReader").field("next", &self.next).finish_non_exhaustive()
    }
}

fn corrupt(message: String) -> Error {
    Error::new(ErrorKind::Corrupt, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_length_is_not_allocated_before_the_bytes_arrive() {
        let length = DEFAULT_MAX_RECORD_SIZE.to_le_bytes();
        let file = [&length[..], &checksum(&length), &[7; 100_000]].concat();
        let mut reader = RecordReader::new(file.as_slice(), "liar").unwrap();
        assert_eq!(reader.next().unwrap().unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(reader.buffer.capacity() <= TRUSTED);
    }

    #[test]
    fn the_largest_length_is_refused_even_without_a_limit() {
        let file = [&[0xff; 8][..], &checksum(&[0xff; 8])].concat();
        let mut reader = RecordReader::new(file.as_slice(), "liar").unwrap().max_record_size(u64::MAX);
        assert_eq!(reader.next().unwrap().unwrap_err().kind(), ErrorKind::Invalid);
    }
}
