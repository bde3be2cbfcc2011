//! Format 1 of a lock file, which `docs/compatibility.md` describes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use percent_encoding::{percent_decode_str, percent_encode_byte};
use sha2::{Digest, Sha256};

use super::bucket::{LockedBucket, Row};
use super::{Contents, Lock, Source, SourceKind};
use crate::location::{Location, is_http};
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "weir-lock";
const VERSION: &str = "1";
const KINDS: [(&str, SourceKind); 3] =
    [("file", SourceKind::File), ("folder", SourceKind::Folder), ("glob", SourceKind::Glob)];

const MAX_LINE: usize = 16 << 10;
/// About 40 million files.
const MAX_BYTES: u64 = 4 << 30;
/// A compressed file could otherwise hold billions.
const MAX_BLANK_LINES: u64 = 1000;

/// Takes a lock's text in pieces of any size.
#[derive(Default)]
pub(super) struct Parser {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    bytes: u64,
    lines: u64,
    blank_lines: u64,
    has_header: bool,
    sources: Vec<Source>,
    /// Those that the sources name and whose files have not come yet, by their roots.
    coming: BTreeMap<String, LockedBucket>,
    buckets: Vec<LockedBucket>,
    hash: Sha256,
    digest: Option<String>,
}

impl Parser {
    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > MAX_BYTES {
            return Err(self.refuse(1, "a lock is limited to 4 GiB of text"));
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.partial.len() + piece.len() > MAX_LINE {
                return Err(self.refuse(1, "the line is longer than 16 KiB"));
            }
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Lock> {
        // An editor may have dropped the last line's end. Any other line that lacks one has been cut off.
        if self.partial.starts_with(b"sha256 ") || !self.has_header {
            self.end_line()?;
        }
        let Some(digest) = self.digest.take() else {
            return Err(self.refuse(1, "the lock is cut short: its last line, the digest, is missing"));
        };
        let buckets = self.buckets.into_iter().map(Arc::new).collect();
        Ok(Lock(Arc::new(Contents { digest, sources: self.sources, buckets })))
    }

    /// Ends a lock that is being made with the digest of what it has been given.
    pub(super) fn seal(mut self) -> Result<Lock> {
        self.push(format!("sha256 {:x}\n", self.hash.clone().finalize()).as_bytes())?;
        self.finish()
    }

    fn end_line(&mut self) -> Result<()> {
        let mut line = std::mem::take(&mut self.partial);
        self.lines += 1;
        let text = str::from_utf8(&line).map_err(|_| "this is not UTF-8 text".into());
        let outcome = text.and_then(|text| self.take_line(text.trim_end_matches(['\r', '\n'])));
        line.clear();
        self.partial = line;
        outcome.map_err(|cause| self.refuse(0, &cause))
    }

    fn take_line(&mut self, line: &str) -> Result<(), Cow<'static, str>> {
        let line = if self.lines == 1 { line.trim_start_matches('\u{feff}') } else { line };
        if line.trim().is_empty() {
            self.blank_lines += 1;
            return if self.blank_lines > MAX_BLANK_LINES {
                Err("too many blank lines in a row".into())
            } else {
                Ok(())
            };
        }
        self.blank_lines = 0;
        match line.split_once(' ').unwrap_or((line, "")) {
            (MAGIC, VERSION) if !self.has_header => self.has_header = true,
            (MAGIC, other) if !self.has_header => {
                return Err(format!(
                    "this lock has format {other:.20?}, and this release reads only {VERSION}"
                )
                .into());
            }
            _ if !self.has_header => {
                return Err(format!("this is no lock: it must begin with `{MAGIC} {VERSION}`").into());
            }
            _ if self.digest.is_some() => return Err("nothing may follow the digest".into()),
            _ if line.contains('\t') => self.take_file(line)?,
            ("under", url) => self.begin_bucket(&unescape(url)?)?,
            ("sha256", digest) => return self.take_digest(digest),
            (word, url) => {
                let known = KINDS.iter().find(|(name, _)| *name == word).filter(|_| self.buckets.is_empty());
                let &(_, kind) = known.ok_or("expected a key, a size and an ETag, with tabs between them")?;
                self.take_source(Source { url: unescape(url)?.into_owned(), kind })?;
            }
        }
        // Without its line end, so that a checkout with CRLF has the same digest.
        self.hash.update(line);
        self.hash.update("\n");
        Ok(())
    }

    fn take_source(&mut self, source: Source) -> Result<(), &'static str> {
        let location = Location::parse(&source.url).map_err(|_| "the source is no URL")?;
        let is_whole = source.url.strip_prefix(&*location.root()) == Some(&location.key);
        let is_plain = !is_http(&location.scheme) || !source.url.contains(['?', '#']);
        let fits_kind = source.url.ends_with('/') == (source.kind == SourceKind::Folder);
        if !is_whole || !is_plain || !(fits_kind || source.kind == SourceKind::Glob) {
            return Err("the source is not the whole URL of a file, a folder or a glob");
        }
        self.sources.push(source);
        Ok(())
    }

    fn begin_bucket(&mut self, url: &str) -> Result<(), &'static str> {
        if self.buckets.is_empty() {
            self.coming = empty_buckets(&self.sources);
        }
        let next = self.coming.pop_first().filter(|(_, bucket)| bucket.folder_url() == url);
        self.buckets.push(next.ok_or("this is not the next folder that the sources lie in")?.1);
        Ok(())
    }

    fn take_file(&mut self, line: &str) -> Result<(), &'static str> {
        let mut fields = line.splitn(4, '\t');
        let mut next = || unescape(fields.next().unwrap_or_default());
        let (name, size, etag, version_id) = (next()?, next()?, next()?, next()?);
        let is_plain = !size.starts_with(['+', '0']) || size == "0";
        let size =
            size.parse().ok().filter(|&size| is_plain && size < 1 << 63).ok_or("the size is not a number")?;
        let row = Row { name: &name, size, etag: &etag, version_id: &version_id };
        if etag.is_empty()
            || etag.starts_with(['W', 'w']) && etag[1..].starts_with('/')
            || etag.trim_matches('"') != etag
        {
            return Err("the file has no strong ETag");
        } else if line.ends_with('\t') {
            return Err("the line ends in an empty field");
        }
        self.buckets.last_mut().ok_or("a file must follow the line of its folder")?.push(row)
    }

    fn take_digest(&mut self, digest: &str) -> Result<(), Cow<'static, str>> {
        let computed = format!("{:x}", self.hash.clone().finalize());
        if !digest.trim().eq_ignore_ascii_case(&computed) {
            return Err("the digest does not match: the lock has been edited or damaged".into());
        } else if self.buckets.is_empty() || !self.coming.is_empty() {
            return Err("the lock has no source, or no folder for one".into());
        }
        self.digest = Some(computed);
        Ok(())
    }

    fn refuse(&self, lines_ahead: u64, cause: &str) -> Error {
        Error::new(ErrorKind::Corrupt, format!("line {}: {cause}", self.lines + lines_ahead))
    }
}

/// So that a decompressor can write into it.
impl Write for Parser {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Lock {
    /// Reads the text of a lock file, which is not compressed.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut parser = Parser::default();
        parser.push(text)?;
        parser.finish()
    }

    /// The lines of its file, each with its end.
    pub fn lines(&self) -> impl Iterator<Item = String> + Send {
        let files = self
            .0
            .buckets
            .iter()
            .flat_map(|bucket| std::iter::once(folder_line(bucket)).chain(bucket.rows(0).map(file_line)));
        let text = first_lines(&self.0.sources).chain(files);
        text.chain([format!("sha256 {}\n", self.digest())])
    }
}

/// A bucket for each that `sources` name, by their roots.
pub(super) fn empty_buckets(sources: &[Source]) -> BTreeMap<String, LockedBucket> {
    let mut by_root = BTreeMap::<String, Vec<&Source>>::new();
    for source in sources {
        if let Ok(location) = Location::parse(&source.url) {
            by_root.entry(location.root().into_owned()).or_default().push(source);
        }
    }
    by_root
        .into_iter()
        .map(|(root, sources)| (root.clone(), LockedBucket::new(&root, sources.into_iter())))
        .collect()
}

pub(super) fn first_lines(sources: &[Source]) -> impl Iterator<Item = String> {
    let sources = sources.iter().flat_map(|Source { url, kind }| {
        KINDS.iter().find(|(_, other)| other == kind).map(|(word, _)| format!("{word} {}\n", escape(url)))
    });
    std::iter::once(format!("{MAGIC} {VERSION}\n")).chain(sources)
}

pub(super) fn folder_line(bucket: &LockedBucket) -> String {
    format!("under {}\n", escape(&bucket.folder_url()))
}

pub(super) fn file_line(Row { name, size, etag, version_id }: Row<'_>) -> String {
    let gap = if version_id.is_empty() { "" } else { "\t" };
    format!("{}\t{size}\t{}{gap}{}\n", escape(name), escape(etag), escape(version_id))
}

/// Leaves all that can be read as it is, for the sake of diffs.
fn escape(text: &str) -> Cow<'_, str> {
    let is_special = |character: char| character == '%' || character.is_ascii_control();
    if !text.contains(is_special) {
        return text.into();
    }
    let escaped = text.chars().map(|character| match is_special(character) {
        true => percent_encode_byte(character as u8).to_owned(),
        false => character.to_string(),
    });
    escaped.collect::<String>().into()
}

fn unescape(text: &str) -> Result<Cow<'_, str>, &'static str> {
    let plain = percent_decode_str(text).decode_utf8().map_err(|_| "an escape is not of UTF-8 text")?;
    // One spelling, so that the digest of a lock that is written out again still holds.
    if escape(&plain) == text {
        Ok(plain)
    } else {
        Err("only `%` and control characters are escaped, and always")
    }
}
