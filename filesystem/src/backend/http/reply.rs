//! What the head of a reply says about a file.

use std::ops::Range;
use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName};

use crate::{Attributes, Error, ErrorKind, Metadata, Result};

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn version(headers: &HeaderMap, size: u64) -> Metadata {
    let attributes = Attributes {
        content_type: text(headers, CONTENT_TYPE).map(str::to_owned),
        content_encoding: text(headers, CONTENT_ENCODING).map(str::to_owned),
        ..Attributes::default()
    };
    Metadata {
        modified: text(headers, LAST_MODIFIED).and_then(|date| httpdate::parse_http_date(date).ok()),
        attributes: Some(Arc::new(attributes)),
        ..Metadata::file(size, text(headers, ETAG))
    }
}

pub(super) fn length(headers: &HeaderMap) -> Option<u64> {
    text(headers, CONTENT_LENGTH)?.parse().ok()
}

/// What a 206 reply holds, and the size of the whole if the server knows it.
pub(super) fn part(headers: &HeaderMap) -> Result<(Range<u64>, Option<u64>)> {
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
