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

/// What a wrong checksum, a cut record or a broken compressed stream does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDamage {
    /// It is an error.
    #[default]
    Fail,
    /// It is counted, and reading goes on at the next intact record. Nothing can be read beyond a break
    /// in a compressed stream. A failing source and a record over the size limit are still errors.
    Skip,
}

/// Why no record starts at some place. Each number is of bytes: those left, claimed or in the frame.
#[derive(Clone, Copy)]
enum Fault {
    CutHeader(usize),
    Length,
    TooLarge(u64),
    CutRecord(usize),
    Payload(usize),
}

/// Iterates over the records of a plain, gzip or zlib file; the content tells which.
///
/// Every intact record before a fault is yielded, then one error that gives the [`Location`], then
/// nothing. Damage is [`ErrorKind::Corrupt`], a record over the limit is [`ErrorKind::Invalid`], and
/// a failure of the source keeps its kind. [`on_damage`](Self::on_damage) skips damage instead. The
/// reader does its own buffering.
pub struct RecordReader<R> {
    source: Decompressor<R>,
    /// `filled` bytes of input, then zeroed room for more.
    buffer: BytesMut,
    filled: usize,
    next: Location,
    max_record_size: u64,
    on_damage: OnDamage,
    damaged: u64,
    /// The end of the last damaged record that was searched for others.
    searched_to: u64,
    /// The source has no more to give, and whether that is because its compressed stream broke.
    exhausted: bool,
    broken_off: bool,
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
            on_damage: OnDamage::Fail,
            damaged: 0,
            searched_to: 0,
            exhausted: false,
            broken_off: false,
            ended: false,
        })
    }

    /// Sets the largest payload to accept, in place of [`DEFAULT_MAX_RECORD_SIZE`].
    #[must_use]
    pub fn max_record_size(mut self, bytes: u64) -> Self {
        self.max_record_size = bytes.min((isize::MAX as usize - 2 * HEADER - FOOTER) as u64);
        self
    }

    /// Chooses what damage does, in place of [`OnDamage::Fail`].
    #[must_use]
    pub fn on_damage(mut self, on_damage: OnDamage) -> Self {
        self.on_damage = on_damage;
        self
    }

    /// How many damaged records were skipped so far. A stretch in which none can be told apart counts once.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    fn read_record(&mut self) -> Result<Option<Record>> {
        // Whether the bytes passed over belong to damage that has been counted.
        let mut searching = false;
        loop {
            let fault = match self.examine()? {
                Ok(length) => return Ok(Some(self.take(length))),
                Err(Fault::CutHeader(0)) => {
                    self.damaged += u64::from(self.broken_off && !searching);
                    return Ok(None);
                }
                Err(fault) => fault,
            };
            // An intact record over the limit is not damage, but a search can find such a header by chance.
            if self.on_damage == OnDamage::Fail || matches!(fault, Fault::TooLarge(_)) && !searching {
                return Err(self.explain(fault));
            }
            if !searching {
                self.damaged += 1;
                self.next.number += 1;
            }
            searching = !self.pass_over(fault)?;
        }
    }

    /// The payload length of the intact record that the buffer starts with, or what is wrong there.
    fn examine(&mut self) -> Result<Result<usize, Fault>> {
        if !self.fill(HEADER)? {
            return Ok(Err(Fault::CutHeader(self.filled)));
        }
        let Some(claimed) = claimed_length(&self.buffer) else { return Ok(Err(Fault::Length)) };
        if claimed > self.max_record_size {
            return Ok(Err(Fault::TooLarge(claimed)));
        }
        let length = claimed as usize;
        let framed = HEADER + length + FOOTER;
        if !self.fill(framed)? {
            return Ok(Err(Fault::CutRecord(framed)));
        }
        let (payload, footer) = self.buffer[HEADER..framed].split_at(length);
        Ok(if footer == checksum(payload) { Ok(length) } else { Err(Fault::Payload(framed)) })
    }

    fn take(&mut self, length: usize) -> Record {
        let location = self.next.clone();
        self.next.number += 1;
        self.discard(HEADER);
        let payload = self.buffer.split_to(length).freeze();
        self.filled -= length;
        self.next.offset += length as u64;
        self.discard(FOOTER);
        Record { payload, location }
    }

    fn discard(&mut self, count: usize) {
        self.buffer.advance(count);
        self.filled -= count;
        self.next.offset += count as u64;
    }

    /// Moves on by at least one byte, and says whether that is known to be where a record starts.
    fn pass_over(&mut self, fault: Fault) -> Result<bool> {
        if let Fault::Payload(framed) = fault {
            let aligned = match self.fill(framed + HEADER)? {
                true => claimed_length(&self.buffer[framed..]).is_some(),
                false => self.filled == framed,
            };
            // With no header behind it, the record may have lost bytes, and so reach over good ones.
            // Those are searched for only once in any stretch, which keeps the time linear.
            if aligned || self.next.offset < self.searched_to {
                self.discard(framed);
                return Ok(aligned);
            }
            self.searched_to = self.next.offset + framed as u64;
        }
        self.discard(1);
        let mut headers = self.buffer[..self.filled].windows(HEADER);
        let unpromising = headers.len();
        let found = headers.position(|header| claimed_length(header).is_some());
        self.discard(found.unwrap_or(unpromising));
        Ok(false)
    }

    fn explain(&self, fault: Fault) -> Error {
        let (got, limit) = (self.filled, self.max_record_size);
        let message = match fault {
            Fault::CutHeader(got) => format!("the file ends after {got} of the header's {HEADER} bytes"),
            Fault::Length if self.next.number == 1 => {
                match crate::lookalike::recognize(&self.buffer[..got]) {
                    Some(other) => format!("this is not a TFRecord file; it looks like {other}"),
                    None => "the length does not match its checksum; is this a TFRecord file?".into(),
                }
            }
            Fault::Length => "the length does not match its checksum".into(),
            Fault::TooLarge(claimed) => {
                return invalid!(
                    "its length, {claimed} bytes, is over the maximum record size of {limit} (--max-record-size raises it)"
                );
            }
            Fault::CutRecord(framed) => format!("the file ends after {got} of the record's {framed} bytes"),
            Fault::Payload(_) => "the payload does not match its checksum".into(),
        };
        Error::new(ErrorKind::Corrupt, message)
    }

    /// Reads until `wanted` bytes are buffered, or returns false at the end of the input. It never
    /// reads when it has enough, so a fault further on cannot hide a good record.
    fn fill(&mut self, wanted: usize) -> Result<bool> {
        while self.filled < wanted && !self.exhausted {
            if self.filled == self.buffer.len() {
                let earned = self.filled.saturating_mul(2).max(TRUSTED);
                let mut larger = BytesMut::zeroed(wanted.saturating_add(CHUNK).min(earned));
                larger[..self.filled].copy_from_slice(&self.buffer);
                self.buffer = larger;
            }
            match self.source.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.exhausted = true,
                Ok(count) => self.filled += count,
                Err(error)
                    if self.on_damage == OnDamage::Skip
                        && self.source.is_compressed()
                        && error.kind() == ErrorKind::Corrupt =>
                {
                    (self.exhausted, self.broken_off) = (true, true);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.filled >= wanted)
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
