//! A request's target, taken apart.

use http::StatusCode;
use http::header::{AUTHORIZATION, AsHeaderName};
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::error::Fault;

const MAX_KEY_BYTES: usize = 1024;

/// A request without its body. The bucket and the key are decoded, and empty where the path has none.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) head: Parts,
    pub(crate) query: Query,
    pub(crate) bucket: String,
    pub(crate) key: String,
}

impl Call {
    /// With a bucket `in_host`, all of the path is the key.
    pub(crate) fn parse(head: Parts, in_host: Option<&str>) -> Result<Self, Fault> {
        let path = head.uri.path().strip_prefix('/').ok_or_else(invalid_uri)?;
        let (bucket, key) =
            in_host.map(|bucket| (bucket, path)).or(path.split_once('/')).unwrap_or((path, ""));
        let (bucket, key) = (decode(bucket)?, decode(key)?);
        if key.len() > MAX_KEY_BYTES {
            let message = format!("a key may have up to {MAX_KEY_BYTES} bytes");
            return Err(Fault::new(StatusCode::BAD_REQUEST, "KeyTooLongError", message));
        }
        Ok(Self { query: Query::parse(head.uri.query().unwrap_or(""))?, head, bucket, key })
    }

    /// The access key that it claims to be signed with.
    pub(crate) fn access_key(&self) -> Option<String> {
        let in_header = self.header(AUTHORIZATION).and_then(|value| Some(value.split_once("Credential=")?.1));
        Some(in_header.or_else(|| self.query.get("X-Amz-Credential"))?.split_once('/')?.0.to_owned())
    }

    /// The first header of this name, if it is text.
    pub(crate) fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }
}

/// Decoded parameters, in the order in which they were sent. One without `=` has an empty value.
#[derive(Debug, Default)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    fn parse(text: &str) -> Result<Self, Fault> {
        let parameter = |pair: &str| {
            let pair = pair.replace('+', " ");
            let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
            Ok((decode(name)?, decode(value)?))
        };
        text.split('&').filter(|pair| !pair.is_empty()).map(parameter).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Refuses a request for something other than the object or listing itself, such as `?acl`.
    ///
    /// Those have no value. As on S3, an unknown parameter that has one is ignored.
    pub(crate) fn refuse_subresources(&self, known: &[&str]) -> Result<(), Fault> {
        let is_other =
            |(name, value): &(&str, &str)| (value.is_empty() || *name == "uploadId") && !known.contains(name);
        self.iter()
            .find(is_other)
            .map_or(Ok(()), |(name, _)| Err(Fault::not_implemented(format_args!("?{name}"))))
    }
}

fn decode(text: &str) -> Result<String, Fault> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| invalid_uri())
}

fn invalid_uri() -> Fault {
    Fault::new(StatusCode::BAD_REQUEST, "InvalidURI", "the target is not a path in UTF-8")
}
