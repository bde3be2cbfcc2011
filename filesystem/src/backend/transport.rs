//! Sits between `object_store` and its HTTP client, to see what its errors leave out and to get odd keys
//! past its listings.

mod refusal;

use std::borrow::Cow;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use http::header::EXPIRES;
use http::{Method, StatusCode};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, Extensions, HeaderValue};
use parking_lot::Mutex;

use self::refusal::Refusal;
use super::Failure;
use crate::{Error, ErrorKind, Result, route};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LISTING: usize = 64 << 20;
const MAX_ERROR_BODY: usize = 64 << 10;
const MAX_MESSAGE: usize = 300;

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // That timeout runs while a body is being sent, and would end a slow upload. `origin` has its own.
        let options = options.clone().with_read_timeout_disabled();
        let client = ReqwestConnector::default().connect(&options).map_err(|error| {
            // With no descriptor to read certificates through, the client only says that there are none.
            let Some(cause) = std::fs::File::open("/").err().filter(super::is_out_of_descriptors) else {
                return error;
            };
            let source = Error::new(ErrorKind::Unavailable, format!("cannot set up TLS: {cause}")).into();
            object_store::Error::Generic { store: "HTTP", source }
        })?;
        Ok(HttpClient::new(Transport(client)))
    }
}

/// A reply's `Expires`, among its extensions, since `object_store` has no attribute for it.
#[derive(Debug, Clone)]
pub(super) struct Expires(pub(super) String);

/// Travels with one request and notes the reply.
#[derive(Debug, Clone, Default)]
pub(super) struct Probe {
    listing: bool,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Debug, Default)]
struct Seen {
    server: String,
    succeeded: bool,
    refusal: Option<Refusal>,
    /// Whether the listing is of an Azure account with a hierarchical namespace.
    is_hierarchical: bool,
}

impl Probe {
    /// The keys of the reply must go through [`reveal`].
    pub(super) fn for_listing() -> Self {
        Self { listing: true, ..Self::default() }
    }

    pub(super) fn extensions(&self) -> Extensions {
        let mut extensions = Extensions::new();
        extensions.insert(self.clone());
        extensions
    }

    pub(super) fn succeeded(&self) -> bool {
        self.seen.lock().succeeded
    }

    pub(super) fn is_hierarchical(&self) -> bool {
        self.seen.lock().is_hierarchical
    }

    /// Whether the request was refused, with a status and an error code that pass `test`.
    pub(super) fn was_refused(&self, test: impl FnOnce(u16, &str) -> bool) -> bool {
        self.seen.lock().refusal.as_ref().is_some_and(|refusal| test(refusal.status, &refusal.code))
    }

    pub(super) fn refusal(&self) -> Option<Failure> {
        self.seen.lock().refusal.as_ref().map(Refusal::failure)
    }

    /// Turns the failure of the request into one line, with a kind that says what to do.
    pub(super) fn explain(&self, error: &object_store::Error) -> Failure {
        let causes =
            || std::iter::successors(Some(error as &(dyn StdError + 'static)), |&error| error.source());
        if let Some(ours) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
            return ours.clone().into();
        }
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        let seen = self.seen.lock();
        let cause = one_line(&causes().last().map(ToString::to_string).unwrap_or_default());
        let transport = causes().find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind);
        let (kind, message) = match (seen.succeeded, transport) {
            (false, Some(HttpErrorKind::Connect | HttpErrorKind::Timeout)) if !seen.server.is_empty() => {
                (ErrorKind::Unavailable, format!("cannot reach {}: {cause}", seen.server))
            }
            (_, Some(_)) => (ErrorKind::Unavailable, format!("the connection failed: {cause}")),
            // A folder of an Azure account with a hierarchical namespace.
            (true, None) if matches!(error, object_store::Error::NotFound { .. }) => {
                (ErrorKind::NotFound, "not found".to_owned())
            }
            (true, None) => (ErrorKind::Corrupt, format!("the reply makes no sense: {cause}")),
            (false, None) => (ErrorKind::Invalid, cause),
        };
        let is_unreachable = !seen.succeeded && transport.is_some();
        Failure { is_unreachable, ..Error::new(kind, message).into() }
    }
}

/// What a reply means by its status and headers.
#[cfg(feature = "http")]
pub(super) fn refusal(reply: &HttpResponse) -> Failure {
    Refusal::read(reply.status().as_u16(), reply.headers(), "").failure()
}

#[derive(Debug)]
struct Transport(HttpClient);

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        #[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
        super::store::amend::amend(&mut request).await?;
        let Some(probe) = request.extensions().get::<Probe>().cloned() else {
            return route::send(&self.0, request).await;
        };
        probe.seen.lock().server = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let completes = request.method() == Method::POST
            && request.uri().query().is_some_and(|query| query.contains("uploadId="));
        let may_fail_late = completes || request.headers().contains_key("x-amz-copy-source");
        let (mut head, mut body) = route::send(&self.0, request).await?.into_parts();
        if may_fail_late && head.status.is_success() {
            let xml = read_text(body, MAX_ERROR_BODY).await?;
            head.status = late_status(&xml);
            // `object_store` takes these words for a failure wherever they stand, even in the key.
            body = match head.status.is_success() {
                true => xml.replace("InternalError", "&#73;nternalError").replace("SlowDown", "&#83;lowDown"),
                false => xml,
            }
            .into();
        }
        probe.seen.lock().succeeded = head.status.is_success();
        if !head.status.is_success() {
            let xml = read_text(body, MAX_ERROR_BODY).await.unwrap_or_default();
            let mut refusal = Refusal::read(head.status.as_u16(), &head.headers, &xml);
            refusal.completes = completes;
            probe.seen.lock().refusal = Some(refusal);
            body = String::new().into();
        } else if probe.listing {
            let xml = conceal(&read_text(body, MAX_LISTING).await?).map_err(nonsense)?;
            probe.seen.lock().is_hierarchical = xml.contains("<ResourceType>");
            body = xml.into();
        }
        head.headers.values_mut().for_each(make_ascii);
        if let Some(date) = head.headers.get(EXPIRES).and_then(|date| date.to_str().ok()) {
            head.extensions.insert(Expires(date.to_owned()));
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

/// S3 answers a copy or a completion with 200 before it has done the work. This is what the body then says.
fn late_status(xml: &str) -> StatusCode {
    if xml.contains("<CopyObjectResult") || xml.contains("<CompleteMultipartUploadResult") {
        return StatusCode::OK;
    }
    match element(xml, "Code").as_str() {
        "SlowDown" | "ServiceUnavailable" => StatusCode::SERVICE_UNAVAILABLE,
        "AccessDenied" => StatusCode::FORBIDDEN,
        "NoSuchKey" | "NoSuchUpload" | "NoSuchBucket" => StatusCode::NOT_FOUND,
        "PreconditionFailed" => StatusCode::PRECONDITION_FAILED,
        "ConditionalRequestConflict" => StatusCode::CONFLICT,
        "EntityTooSmall" | "InvalidPart" | "InvalidPartOrder" => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// `object_store` refuses a whole object over one header that is not ASCII.
fn make_ascii(value: &mut HeaderValue) {
    if value.to_str().is_err() {
        let encoded =
            percent_encoding::percent_encode(value.as_bytes(), percent_encoding::CONTROLS).to_string();
        if let Ok(encoded) = HeaderValue::try_from(encoded) {
            *value = encoded;
        }
    }
}

async fn read_text(body: HttpResponseBody, limit: usize) -> Result<String, HttpError> {
    let (mut chunks, mut bytes) = (body.bytes_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk?);
        if bytes.len() > limit {
            return Err(nonsense("the reply is too long"));
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn nonsense(message: &str) -> HttpError {
    HttpError::new(HttpErrorKind::Decode, Error::new(ErrorKind::Corrupt, message))
}

fn element(xml: &str, name: &str) -> String {
    let text = xml.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.split_once("</"));
    text.map(|(text, _)| one_line(&unescape(text))).unwrap_or_default()
}

fn one_line(text: &str) -> String {
    text.trim().chars().take(MAX_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn unescape(text: &str) -> Cow<'_, str> {
    match text.strip_prefix("<![CDATA[").and_then(|text| text.strip_suffix("]]>")) {
        Some(literal) => literal.into(),
        None => quick_xml::escape::unescape(text).unwrap_or(text.into()),
    }
}

/// Writes each key of a listing in hex. Otherwise `object_store` fails the page over `a//b` and lists `a/` as `a`.
fn conceal(xml: &str) -> Result<String, &'static str> {
    // How Azure lists a name that XML cannot hold.
    const ENCODED: &str = "<Name Encoded=\"true\">";
    const NAMES: [(&str, &str); 4] =
        [("<Key>", "</Key>"), ("<Prefix>", "</Prefix>"), ("<Name>", "</Name>"), (ENCODED, "</Name>")];
    // Both would pass for a complete listing, and so hide files.
    if !xml.contains("ListBucketResult") && !xml.contains("EnumerationResults") {
        return Err("the reply is not a listing; check the endpoint");
    }
    if element(xml, "IsTruncated") == "true" && element(xml, "NextContinuationToken").is_empty() {
        return Err("the server cut the listing short and gave no way to continue it");
    }
    let (mut concealed, mut rest) = (String::with_capacity(xml.len() * 3 / 2), xml);
    while let Some(at) = rest.find('<') {
        let name = NAMES.iter().find(|(open, _)| rest[at..].starts_with(open));
        let (before, after) = rest.split_at(at + name.map_or(1, |(open, _)| open.len()));
        concealed.push_str(before);
        rest = after;
        if let Some((open, close)) = name {
            let (text, after) = rest.split_at(rest.find(close).ok_or("the listing ends inside a key")?);
            let text = unescape(text);
            let key: Cow<'_, [u8]> = match *open {
                ENCODED => percent_encoding::percent_decode_str(&text).into(),
                _ => text.as_bytes().into(),
            };
            concealed.push_str(&hex::encode(key));
            rest = after;
        }
    }
    Ok(concealed + rest)
}

/// Undoes [`conceal`] for one key.
pub(super) fn reveal(concealed: &str) -> Result<String> {
    let key = hex::decode(concealed).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    key.ok_or_else(|| Error::new(ErrorKind::Corrupt, "the listing holds a key in an unknown form"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_concealment() {
        for (text, key) in [(" a//b&amp;&#x9;/", " a//b&\t/"), ("<![CDATA[<Key>]]>", "<Key>")] {
            let xml = conceal(&format!("<ListBucketResult><KeyCount>1</KeyCount><Key>{text}</Key>")).unwrap();
            assert_eq!(element(&xml, "KeyCount"), "1");
            assert_eq!(reveal(&element(&xml, "Key")).unwrap(), key);
        }
    }

    #[test]
    fn what_would_hide_files_is_refused() {
        assert!(conceal("<html>Welcome</html>").is_err());
        assert!(conceal("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>").is_err());
    }
}
