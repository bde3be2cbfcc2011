//! Conditional reads, in the order of RFC 9110, section 13.2.2.

use http::HeaderName;
use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use tensorweir_filesystem::Metadata;

use super::reply::unix_seconds;
use super::request::Call;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Proceed,
    NotModified,
    Failed,
}

/// The four conditions, which a read and the source of a copy have under different names.
#[derive(Debug)]
pub(crate) struct Conditions<'a> {
    pub(crate) if_match: Option<&'a str>,
    pub(crate) if_none_match: Option<&'a str>,
    pub(crate) if_modified_since: Option<&'a str>,
    pub(crate) if_unmodified_since: Option<&'a str>,
}

impl<'a> Conditions<'a> {
    pub(crate) fn of_read(call: &'a Call) -> Self {
        // A condition that is not text must not vanish: it matches nothing.
        let header = |name: HeaderName| call.head.headers.get(name).map(|value| value.to_str().unwrap_or(""));
        Self {
            if_match: header(IF_MATCH),
            if_none_match: header(IF_NONE_MATCH),
            if_modified_since: header(IF_MODIFIED_SINCE),
            if_unmodified_since: header(IF_UNMODIFIED_SINCE),
        }
    }

    pub(crate) fn judge(&self, object: &Metadata) -> Verdict {
        let is_later = |date| Some(unix_seconds(object.modified?) > seconds(date?)?);
        let holds = match self.if_match {
            Some(tags) => any(tags, |tag| Some(tag.trim_matches('"')) == object.strong_etag()),
            None => is_later(self.if_unmodified_since) != Some(true),
        };
        let is_known = match self.if_none_match {
            Some(tags) => any(tags, |tag| Some(opaque(tag)) == object.etag.as_deref().map(opaque)),
            None => is_later(self.if_modified_since) == Some(false),
        };
        match (holds, is_known) {
            (false, _) => Verdict::Failed,
            (true, true) => Verdict::NotModified,
            (true, false) => Verdict::Proceed,
        }
    }
}

/// Whether `If-Range` lets the range stand. A date never does, as it cannot identify a version.
pub(crate) fn range_applies(call: &Call, object: &Metadata) -> bool {
    call.header(IF_RANGE).is_none_or(|tag| Some(tag.trim_matches('"')) == object.strong_etag())
}

fn any(tags: &str, matches: impl Fn(&str) -> bool) -> bool {
    // An ETag may itself hold a comma.
    tags.split(',').chain([tags]).map(str::trim).any(|tag| tag == "*" || matches(tag))
}

fn opaque(tag: &str) -> &str {
    tag.trim_start_matches("W/").trim_matches('"')
}

fn seconds(date: &str) -> Option<u64> {
    httpdate::parse_http_date(date).ok().map(unix_seconds)
}
