//! The `Range` header.

use std::ops::Range;

/// A single range of bytes, before the object's size is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ByteRange {
    Span { first: u64, last: u64 },
    Suffix(u64),
}

impl ByteRange {
    /// `None` for anything but one well-formed range. S3 ignores such a header and sends the whole object.
    pub(crate) fn parse(header: &str) -> Option<Self> {
        let (unit, range) = header.split_once('=')?;
        let (first, last) =
            range.trim().split_once('-').filter(|_| unit.trim().eq_ignore_ascii_case("bytes"))?;
        match (first, last) {
            ("", length) => Some(Self::Suffix(number(length)?)),
            (first, "") => Some(Self::Span { first: number(first)?, last: u64::MAX }),
            _ => {
                let (first, last) = (number(first)?, number(last)?);
                (first <= last).then_some(Self::Span { first, last })
            }
        }
    }

    /// The bytes that it asks for, if their start does not depend on the size.
    pub(crate) fn without_size(self) -> Option<Range<u64>> {
        match self {
            Self::Span { first, last } => Some(first..last.saturating_add(1)),
            Self::Suffix(_) => None,
        }
    }

    /// The bytes that it selects of `size`, if any.
    pub(crate) fn within(self, size: u64) -> Option<Range<u64>> {
        let range = match self {
            Self::Span { first, last } => first..last.saturating_add(1).min(size),
            Self::Suffix(length) => size.saturating_sub(length)..size,
        };
        (!range.is_empty()).then_some(range)
    }
}

/// A number that is too large lies past the end of any object.
fn number(digits: &str) -> Option<u64> {
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| digits.parse().unwrap_or(u64::MAX))
}
