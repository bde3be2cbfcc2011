//! Tells a file's compression from its first bytes, and undoes it.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::{HEADER, claimed_length};
use crate::{Error, ErrorKind, Result};

const COMPRESSED_BUFFER: usize = 64 << 10;

/// The sniffed bytes, put back in front of the rest.
type Rewound<R> = Chain<Cursor<Vec<u8>>, Source<R>>;

pub(super) enum Decompressor<R> {
    Plain(Rewound<R>),
    Gzip(Box<MultiGzDecoder<BufReader<Rewound<R>>>>),
    Zlib(Box<ZlibDecoder<BufReader<Rewound<R>>>>),
}

impl<R: Read> Decompressor<R> {
    pub(super) fn detect(source: R) -> Result<Self> {
        let mut source = Source(source);
        let mut head = Vec::with_capacity(HEADER);
        source.by_ref().take(HEADER as u64).read_to_end(&mut head).map_err(classify)?;
        let input = Cursor::new(head.clone()).chain(source);
        let buffered = |input| BufReader::with_capacity(COMPRESSED_BUFFER, input);
        Ok(match head[..] {
            // A length can begin like either magic number, so its checksum has the first word.
            _ if claimed_length(&head).is_some() => Self::Plain(input),
            [0x1f, 0x8b, ..] => Self::Gzip(Box::new(MultiGzDecoder::new(buffered(input)))),
            [method, flags, ..] if method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0 => {
                Self::Zlib(Box::new(ZlibDecoder::new(buffered(input))))
            }
            _ => Self::Plain(input),
        })
    }

    /// As [`Read::read`], for a buffer that is not empty.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Self::Plain(input) => input.read(buffer),
            Self::Gzip(decoder) => decoder.read(buffer),
            Self::Zlib(decoder) => match decoder.read(buffer) {
                Ok(0) => expect_end(decoder.get_mut()),
                other => other,
            },
        }
        .map_err(classify)
    }

    pub(super) fn is_compressed(&self) -> bool {
        !matches!(self, Self::Plain(_))
    }
}

/// The decoder stops at the end of its stream, which would silently drop whatever was appended.
fn expect_end(input: &mut impl BufRead) -> io::Result<usize> {
    if input.fill_buf()?.is_empty() { Ok(0) } else { Err(io::Error::other("bytes follow its end")) }
}

/// Marks the errors of the underlying reader, so that an outage is not reported as damage.
pub(super) struct Source<R>(R);

impl<R: Read> Read for Source<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map_err(|error| io::Error::other(Error::from(error))),
            }
        }
    }
}

fn classify(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| {
        Error::new(ErrorKind::Corrupt, format!("the compressed stream is cut or damaged: {error}"))
    })
}
