//! Lock files at any URL, compressed if their names say so.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::{GzEncoder, MultiGzDecoder};
use futures::TryStreamExt;

use super::Lock;
use super::format::Parser;
use crate::filesystem::{is_a_directory, named};
use crate::{Error, ErrorKind, FileSystem, Result};

/// How much text is compressed and sent at once.
const WRITE_BYTES: usize = 1 << 20;

/// Bytes on their way into `W`.
enum Codec<W: Write> {
    Plain(W),
    Gzip(GzEncoder<W>),
    Gunzip(MultiGzDecoder<W>),
    Zstd(zstd::stream::write::Encoder<'static, W>),
    Unzstd(zstd::stream::write::Decoder<'static, W>),
}

impl FileSystem {
    /// Reads the lock file at `url`, which is decompressed if its name ends in `.gz` or `.zst`.
    pub async fn read_lock(&self, url: &str) -> Result<Lock> {
        named(url, async {
            // Past the cache, since its text is needed once, and a stale one would be another dataset.
            let object = self.without_lock().locate_file(url)?;
            let version =
                Some(Arc::new(object.head().await?)).filter(|it| !it.is_dir).ok_or_else(is_a_directory)?;
            let (mut body, mut codec) =
                (object.read(Arc::clone(&version), 0..version.size), Codec::for_reading(url)?);
            while let Some(bytes) = body.try_next().await? {
                codec.writer().write_all(&bytes).map_err(damaged)?;
                tokio::task::yield_now().await;
            }
            codec.finish().map_err(damaged)?.finish()
        })
        .await
    }

    /// Writes `lock` to `url`, compressed if its name ends in `.gz` or `.zst`.
    pub async fn write_lock(&self, lock: &Lock, url: &str) -> Result<()> {
        let (mut file, mut codec) = (self.without_lock().create(url).await?, Codec::for_writing(url)?);
        for line in lock.lines() {
            codec.writer().write_all(line.as_bytes())?;
            if codec.inner().len() >= WRITE_BYTES {
                file.write(std::mem::take(codec.inner())).await?;
            }
        }
        file.write(codec.finish()?).await?;
        file.finish().await.map(drop)
    }
}

impl Codec<Parser> {
    fn for_reading(url: &str) -> io::Result<Self> {
        Ok(match extension(url).as_str() {
            "gz" => Self::Gunzip(MultiGzDecoder::new(Parser::default())),
            "zst" => Self::Unzstd(zstd::stream::write::Decoder::new(Parser::default())?),
            _ => Self::Plain(Parser::default()),
        })
    }
}

impl Codec<Vec<u8>> {
    fn for_writing(url: &str) -> io::Result<Self> {
        Ok(match extension(url).as_str() {
            "gz" => Self::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::fast())),
            "zst" => Self::Zstd(zstd::stream::write::Encoder::new(Vec::new(), 0)?),
            _ => Self::Plain(Vec::new()),
        })
    }
}

impl<W: Write> Codec<W> {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(writer) => writer,
            Self::Gzip(writer) => writer,
            Self::Gunzip(writer) => writer,
            Self::Zstd(writer) => writer,
            Self::Unzstd(writer) => writer,
        }
    }

    fn inner(&mut self) -> &mut W {
        match self {
            Self::Plain(writer) => writer,
            Self::Gzip(writer) => writer.get_mut(),
            Self::Gunzip(writer) => writer.get_mut(),
            Self::Zstd(writer) => writer.get_mut(),
            Self::Unzstd(writer) => writer.get_mut(),
        }
    }

    fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(writer) => Ok(writer),
            Self::Gzip(writer) => writer.finish(),
            Self::Gunzip(writer) => writer.finish(),
            Self::Zstd(writer) => writer.finish(),
            Self::Unzstd(mut writer) => writer.flush().map(|()| writer.into_inner()),
        }
    }
}

/// In lower case. A presigned URL has its query after it.
fn extension(url: &str) -> String {
    let name = if url.starts_with("http") { url.split(['?', '#']).next().unwrap_or(url) } else { url };
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
}

/// The parser's own errors pass through the decompressor as they are.
fn damaged(error: io::Error) -> Error {
    error
        .downcast()
        .unwrap_or_else(|error| Error::new(ErrorKind::Corrupt, format!("cannot decompress it: {error}")))
}
