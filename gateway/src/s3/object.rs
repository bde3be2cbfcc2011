//! GetObject and HeadObject.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt};
use http::header::*;
use http::{Method, StatusCode};
use tensorweir_filesystem::readers::{Ask, Clearance, Offer, REFUSAL_MESSAGE, Reader};
use tensorweir_filesystem::{Error, ErrorKind, File, FileSystem, Metadata, display_url};
use tensorweir_listener::Peer;
use tokio::time::Instant;

use super::conditions::{Conditions, Verdict, range_applies};
use super::error::Fault;
use super::range::ByteRange;
use super::reply::{Body, Reply, empty, quoted, unix_seconds};
use super::request::Call;
use super::{Endpoint, relay};

/// How often a file is opened anew because it changed before the reply began.
const ATTEMPTS: usize = 4;

/// All buckets share one web origin, so a stored page could otherwise read them through a browser.
const SANDBOX: HeaderValue = HeaderValue::from_static("sandbox");

/// Headers that a request may set through `response-` parameters.
const OVERRIDES: [HeaderName; 6] =
    [CONTENT_TYPE, CONTENT_LANGUAGE, EXPIRES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING];

pub(super) async fn handle(endpoint: &Endpoint, fs: &FileSystem, call: &Call) -> Result<Reply, Fault> {
    let url = endpoint.bucket(&call.bucket)?.url(&call.key)?;
    if call.query.has("tagging") {
        return Box::pin(relay::tags(fs, call, &url)).await;
    }
    let (range, conditions) = (requested_range(call)?, Conditions::of_read(call));
    let read = Read { call, range, reader: reader(endpoint, call, &url), conditions };
    for _ in 0..ATTEMPTS {
        let mut reply = match read.attempt(fs, &url).await {
            // No other version would do.
            Err(error) if error.kind() == ErrorKind::Changed && fs.is_locked(&url) => {
                return Err(precondition_failed(&error.to_string()));
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::Changed | ErrorKind::NotFound)
                    && version_id(call).is_some() =>
            {
                return Err(Fault::new(StatusCode::NOT_FOUND, "NoSuchVersion", error.to_string()));
            }
            Err(error) if error.kind() == ErrorKind::Changed => continue,
            // A directory is no object, though with a slash it stands for its own marker.
            Err(error) if error.kind() == ErrorKind::FailedPrecondition => {
                if !(call.key.ends_with('/') && fs.stat(&url).await?.is_dir) {
                    return Err(Error::new(ErrorKind::NotFound, error.to_string()).into());
                }
                describe(&Metadata::directory(), 0..0, StatusCode::OK)
            }
            outcome => outcome??,
        };
        apply_overrides(call, reply.headers_mut())?;
        // Not for a GET: SDKs ask with every one, and a hit must not wait for the origin.
        if call.head.method == Method::HEAD
            && call.header("x-amz-checksum-mode").is_some()
            && let Some(etag) = reply.headers().get(ETAG).filter(|_| fs.is_on_s3(&url)).cloned()
        {
            reply.headers_mut().extend(Box::pin(relay::checksums(fs, call, &url, etag.as_bytes())).await?);
        }
        return Ok(reply);
    }
    Err(Error::new(ErrorKind::Unavailable, format!("{}: the object keeps changing", display_url(&url)))
        .into())
}

struct Read<'a> {
    call: &'a Call,
    range: Option<ByteRange>,
    conditions: Conditions<'a>,
    /// `None` for a client that keeps to one version by itself.
    reader: Option<Reader<'a>>,
}

impl Read<'_> {
    /// The outer error is the filesystem's, which may call for another attempt.
    async fn attempt(&self, fs: &FileSystem, url: &str) -> Result<Result<Reply, Fault>, Error> {
        if let Some(id) = version_id(self.call) {
            return self.answer(&Box::pin(fs.open_by_id(url, id)).await?).await;
        }
        let wants_body = self.call.head.method == Method::GET;
        let first_read = self.range.map_or(Some(0..u64::MAX), ByteRange::without_size).filter(|_| wants_body);
        let asked = Instant::now();
        let mut file = fs.open_with_attributes(url, first_read.clone()).await?;
        // The client may know a newer version than we do.
        if self.conditions.judge(file.metadata()) == Verdict::Failed {
            Box::pin(fs.revalidate(url)).await?;
            file = Box::pin(fs.open_with_attributes(url, first_read)).await?;
        } else if let Some(reader) = &self.reader
            && reader.needs_check(self.ask(file.size()), self.is_partial(file.size()))
            && !file.was_checked_since(asked)
        {
            Box::pin(fs.try_revalidate(url)).await?;
            file = Box::pin(fs.open_with_attributes(url, first_read)).await?;
        }
        let reply = self.answer(&file).await?;

        // Only now, since a version whose first piece cannot be had is not given to anyone.
        let Some(reader) = &self.reader else { return Ok(reply) };
        let offer = Offer { version: file.metadata(), asked, is_checked: file.was_checked_since(asked) };
        match reader.admit(self.ask(file.size()), self.is_partial(file.size()), &offer) {
            Clearance::Send => Ok(reply),
            Clearance::Reopen => Err(Error::new(ErrorKind::Changed, "the object has changed")),
            Clearance::Refuse => Ok(Err(precondition_failed(REFUSAL_MESSAGE))),
        }
    }

    async fn answer(&self, file: &File) -> Result<Result<Reply, Fault>, Error> {
        let object = file.metadata();
        match self.conditions.judge(object) {
            Verdict::Failed => {
                return Ok(Err(precondition_failed("the object does not meet the request's conditions")));
            }
            Verdict::NotModified => return Ok(Ok(identify(object, StatusCode::NOT_MODIFIED))),
            Verdict::Proceed => {}
        }
        let (range, status) = match self.range.filter(|_| range_applies(self.call, object)) {
            None => (0..object.size, StatusCode::OK),
            Some(range) => match range.within(object.size) {
                Some(range) => (range, StatusCode::PARTIAL_CONTENT),
                // An empty object still has its one part.
                None if self.call.query.has("partNumber") && object.size == 0 => (0..0, StatusCode::OK),
                None => return Ok(Err(Fault::unsatisfiable(object.size))),
            },
        };
        let mut reply = describe(object, range.clone(), status);
        if self.call.head.method == Method::GET {
            *reply.body_mut() = body(file, range).await?;
        }
        Ok(Ok(reply))
    }

    fn ask(&self, size: u64) -> Ask {
        match self.range {
            _ if self.call.head.method == Method::HEAD => Ask::Head,
            None => Ask::Whole,
            Some(ByteRange::Suffix(_)) => Ask::Suffix,
            Some(ByteRange::Span { first, last }) => Ask::range(&(first..last.saturating_add(1)), size),
        }
    }

    /// Whether the reply holds some bytes of an object of `size`, but not all.
    fn is_partial(&self, size: u64) -> bool {
        let range = self.range.filter(|_| self.call.head.method == Method::GET);
        range.and_then(|range| range.within(size)).is_some_and(|range| range != (0..size))
    }
}

/// The client as a reader of `url`, unless its request names the version that it wants.
pub(super) fn reader<'a>(endpoint: &'a Endpoint, call: &Call, url: &str) -> Option<Reader<'a>> {
    if call.header(IF_MATCH).is_some_and(|tags| tags.trim() != "*") || call.header(IF_RANGE).is_some() {
        return None;
    }
    let peer = call.head.extensions.get::<Peer>()?;
    // What follows the first product differs between the requests of one SDK.
    let program = call.header(USER_AGENT).and_then(|agent| agent.split(' ').next());
    Some(endpoint.readers.reader(url, (peer.address.ip(), peer.uid, program), peer.address.port()))
}

/// Clients say `null` for the current version of a bucket that keeps none.
fn version_id(call: &Call) -> Option<&str> {
    call.query.get("versionId").filter(|&id| id != "null")
}

/// No S3 client retries this.
fn precondition_failed(message: &str) -> Fault {
    Fault::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", message)
}

/// Waits for the first piece, so that a failure to get it still has a status of its own.
async fn body(file: &File, range: Range<u64>) -> Result<Body, Error> {
    let (length, mut pieces) = (range.end - range.start, file.stream(range));
    let first = pieces.try_next().await?.unwrap_or_default();
    Ok(if first.len() as u64 == length {
        first.into()
    } else {
        Body::streamed(first, pieces.boxed(), length)
    })
}

/// Each object is served as if it had been uploaded in one part.
fn requested_range(call: &Call) -> Result<Option<ByteRange>, Fault> {
    call.query.refuse_subresources(&[])?;
    if call.query.get("partNumber").is_some_and(|number| number != "1") {
        return Err(Fault::new(
            StatusCode::RANGE_NOT_SATISFIABLE,
            "InvalidPartNumber",
            "an object has one part",
        ));
    }
    let whole_part = call.query.has("partNumber").then_some(ByteRange::Span { first: 0, last: u64::MAX });
    Ok(call.header(RANGE).and_then(ByteRange::parse).or(whole_part))
}

/// A reply that names the version.
fn identify(object: &Metadata, status: StatusCode) -> Reply {
    let mut reply = empty(status);
    let headers = reply.headers_mut();
    headers.reserve(8);
    if let Some(etag) = &object.etag {
        headers.insert(ETAG, quoted(etag));
    }
    set_some(headers, HeaderName::from_static("x-amz-version-id"), object.version_id.as_deref());
    // Some clients fail without a time, so an unknown one is 1970.
    let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(object.modified.map_or(0, unix_seconds));
    set(headers, LAST_MODIFIED, httpdate::fmt_http_date(modified));
    // A 304 repeats these, so that a cache can prolong its copy.
    if let Some(attributes) = &object.attributes {
        set_some(headers, CACHE_CONTROL, attributes.cache_control.as_deref());
        set_some(headers, EXPIRES, attributes.expires.as_deref());
    }
    reply
}

/// A reply with all the headers of `range` of the object.
fn describe(object: &Metadata, range: Range<u64>, status: StatusCode) -> Reply {
    let mut reply = identify(object, status);
    let headers = reply.headers_mut();
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(CONTENT_LENGTH, (range.end - range.start).into());
    if status == StatusCode::PARTIAL_CONTENT {
        set(headers, CONTENT_RANGE, format!("bytes {}-{}/{}", range.start, range.end - 1, object.size));
    }
    let default = if object.is_dir { "application/x-directory" } else { "application/octet-stream" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(default));
    let Some(attributes) = &object.attributes else { return reply };
    if let Some(media_type) = attributes.content_type.as_ref().filter(|&media_type| media_type != default) {
        set(headers, CONTENT_TYPE, media_type);
        headers.insert(CONTENT_SECURITY_POLICY, SANDBOX);
    }
    set_some(headers, CONTENT_ENCODING, attributes.content_encoding.as_deref());
    set_some(headers, CONTENT_DISPOSITION, attributes.content_disposition.as_deref());
    set_some(headers, CONTENT_LANGUAGE, attributes.content_language.as_deref());
    headers.extend(relay::to_header_map(&attributes.s3_headers));
    for (name, value) in &attributes.user {
        if let Ok(name) = format!("x-amz-meta-{name}").try_into() {
            set(headers, name, value);
        }
    }
    reply
}

fn apply_overrides(call: &Call, headers: &mut HeaderMap) -> Result<(), Fault> {
    for (parameter, value) in call.query.iter() {
        let named = |name: &HeaderName| parameter.strip_prefix("response-") == Some(name.as_str());
        if let Some(name) = OVERRIDES.into_iter().find(named) {
            headers.insert(CONTENT_SECURITY_POLICY, SANDBOX);
            headers.insert(
                name,
                value.try_into().map_err(|_| Fault::invalid(format!("{parameter} is no header")))?,
            );
        }
    }
    Ok(())
}

fn set_some(headers: &mut HeaderMap, name: HeaderName, value: Option<&str>) {
    if let Some(value) = value {
        set(headers, name, value);
    }
}

/// Leaves out a value that no header can hold, as S3 does.
fn set(headers: &mut HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        // Only an origin that sent thousands of names can fill the map.
        let _ = headers.try_insert(name, value);
    }
}
