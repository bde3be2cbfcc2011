//! What S3, GCS and Azure have in common: keys in URLs, reads, and the headers of a write.

pub(super) mod credentials;
mod read;
mod settings;
pub(super) mod write;

use std::fmt::{self, Write};

use async_trait::async_trait;
use http::{HeaderMap, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;

pub(super) use self::read::Reader;
pub(super) use self::settings::{check_endpoint, check_name, pool};
use super::Failure;
use super::client::{self, Refusal, Request, corrupt, reply, xml};
use crate::{Error, ErrorKind, Result};

/// The clouds allow 1,024 bytes or characters.
const MAX_KEY: usize = 4096;
/// For all parameters of a request. Escaping may make them three times as long, and a URL holds 64 KiB.
pub(super) const MAX_QUERY: usize = 4 * MAX_KEY;
const MAX_LISTING: usize = 64 << 20;

/// AWS signs a URL with all but these characters escaped, and the other clouds accept that form.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

/// How one bucket's requests are addressed and signed, and where its cloud departs from the others.
#[async_trait]
pub(super) trait Cloud: fmt::Debug + Send + Sync + 'static {
    /// What the cloud's own headers start with, such as `x-amz-`.
    const PREFIX: &str;
    /// The header that tells a version's id, and the parameter that asks for one.
    const VERSION_HEADER: &str;
    const VERSION_PARAMETER: &str;

    /// Signs and sends a request for `target`, which follows the bucket's URL. The reply may have any status.
    async fn send(&self, target: &str, request: Request) -> Result<Response, Failure>;

    /// As [`send`](Self::send), but any status other than success is a failure.
    async fn call(&self, target: &str, request: Request) -> Result<Response, Failure> {
        Ok(Refusal::check(self.send(target, request).await?).await?)
    }

    /// The size of the object in a reply that is about all of it.
    fn size(headers: &HeaderMap) -> Result<Option<u64>> {
        Ok(reply::length(headers))
    }

    /// A name of user metadata as the cloud takes it.
    fn encode_name(name: &str) -> String {
        name.to_owned()
    }

    /// The reverse of that.
    fn decode_name(name: &str) -> String {
        name.to_owned()
    }

    /// Whether a reply is about a real folder, and not an object.
    fn is_folder(_headers: &HeaderMap) -> bool {
        false
    }
}

/// What follows a bucket's URL to name exactly `key`.
pub(super) fn path(key: &str) -> Result<String> {
    if key.len() > MAX_KEY {
        return Err(Error::new(ErrorKind::Invalid, "the key is longer than the store allows"));
    }
    // A URL parser, or a server on the way, would take these for another key.
    let has_dots = key.split('/').any(|segment| matches!(segment, "." | ".."));
    if key.is_empty() || key.starts_with('/') || has_dots || key.contains('\0') {
        let rule = "cannot address a key that starts with '/' or holds a NUL or a '.' or '..' segment";
        return Err(Error::new(ErrorKind::Invalid, rule));
    }
    Ok(format!("/{}", utf8_percent_encode(key, IN_PATH)))
}

/// S3 says `null` of whatever was written while the bucket kept no versions, so that names no one version.
pub(super) fn version_id(text: &str) -> Option<String> {
    Some(text.trim()).filter(|id| !matches!(*id, "" | "null") && id.len() <= MAX_KEY).map(str::to_owned)
}

/// Adds a parameter to the query string of a URL, or of its end.
pub(super) fn push_parameter(url: &mut String, name: &str, value: &str) {
    let separator = if url.contains('?') { '&' } else { '?' };
    let (name, value) = (utf8_percent_encode(name, IN_QUERY), utf8_percent_encode(value, IN_QUERY));
    // Writing to a `String` cannot fail.
    let _ = write!(url, "{separator}{name}={value}");
}

/// Asks the bucket for a listing with those of `parameters` that have a value. Gives its XML, whose root is `root`.
pub(super) async fn listing(
    cloud: &impl Cloud,
    parameters: &[(&str, Option<&str>)],
    root: &str,
) -> Result<String, Failure> {
    listing_at(cloud, "", parameters, root).await
}

/// The same, of a `subresource` such as `?versions=`.
pub(super) async fn listing_at(
    cloud: &impl Cloud,
    subresource: &str,
    parameters: &[(&str, Option<&str>)],
    root: &str,
) -> Result<String, Failure> {
    if parameters.iter().map(|(_, value)| value.map_or(0, str::len)).sum::<usize>() > MAX_QUERY {
        return Err(Error::new(ErrorKind::Invalid, "the listing's prefix, start or token is too long").into());
    }
    let mut target = subresource.to_owned();
    for (name, value) in parameters {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            push_parameter(&mut target, name, value);
        }
    }
    let xml = client::text(cloud.call(&target, Request::new(Method::GET)).await?, MAX_LISTING).await?;
    // Anything else would pass for an empty listing, and so hide files.
    if !xml::has_root(&xml, root) {
        return Err(corrupt("the reply is not a listing; check the endpoint").into());
    }
    Ok(xml)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_names_itself_or_nothing() {
        for key in ["a", "a/", "a//b", "a%2Fb", "ü [1]+#?*\\", "a/.../b", "%2e%2e/a", "a\tb\r"] {
            let url = client::parse_url(&format!("http://host{}", path(key).unwrap())).unwrap();
            assert_eq!(percent_encoding::percent_decode_str(&url.path()[1..]).decode_utf8().unwrap(), key);
        }
        assert!(["", "/a", "a/./b", "../a", "a\0b"].iter().all(|key| path(key).is_err()));
    }
}
