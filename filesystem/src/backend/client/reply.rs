//! What the head of a reply says about a file.

use std::ops::Range;
use std::time::SystemTime;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName};

use crate::{Error, ErrorKind, Metadata, Result};

pub(in crate::backend) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The version, without its attributes.
pub(in crate::backend) fn version(headers: &HeaderMap, size: u64) -> Metadata {
    let modified = text(headers, LAST_MODIFIED).and_then(|date| httpdate::parse_http_date(date).ok());
    // Servers give 1970 for a time that they do not know.
    let modified = modified.filter(|time| *time != SystemTime::UNIX_EPOCH);
    Metadata { modified, ..Metadata::file(size, text(headers, ETAG)) }
}

pub(in crate::backend) fn length(headers: &HeaderMap) -> Option<u64> {
    text(headers, CONTENT_LENGTH)?.parse().ok()
}

/// What a 206 reply holds, and the size of the whole if the server knows it.
pub(in crate::backend) fn part(headers: &HeaderMap) -> Result<(Range<u64>, Option<u64>)> {
    let parse = |text: &str| {
        let (range, size) = text.strip_prefix("bytes")?.trim_start_matches([' ', '=']).split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let size = if size == "*" { None } else { Some(size.parse().ok()?) };
        // An empty file is answered with `0--1/0`.
        let end = if last == "-1" { 0 } else { last.parse::<u64>().ok()?.checked_add(1)? };
        Some((first.parse().ok()?..end, size))
    };
    text(headers, CONTENT_RANGE).and_then(parse).ok_or_else(|| {
        Error::new(ErrorKind::Corrupt, "the server sent part of the file without a valid Content-Range")
    })
}
