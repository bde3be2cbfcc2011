//! What a server means when it refuses a request.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use reqwest::Response;

use super::{one_line, xml};
use crate::backend::Failure;
use crate::{Error, ErrorKind};

const MAX_BODY: usize = 64 << 10;
/// How far a signature's time may be from the clock of S3 or Azure.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);
/// These mean "slow down" whatever their status.
const THROTTLING: [&str; 6] = [
    "ServerBusy",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "RequestThrottled",
];
/// These say that no object can have the name.
const BAD_NAMES: [&str; 7] = [
    "KeyTooLongError",
    "InvalidObjectName",
    "InvalidResourceName",
    "InvalidUri",
    "OutOfRangeInput",
    "XMinioInvalidObjectName",
    "XMinioInvalidResourceName",
];

/// A reply with a status of 300 or more.
#[derive(Debug)]
pub(in crate::backend) struct Refusal {
    pub(in crate::backend) status: u16,
    pub(in crate::backend) code: String,
    /// Whether the request completes an upload.
    completes: bool,
    message: String,
    region: String,
    is_skewed: bool,
    retry_after: Option<Duration>,
}

impl Refusal {
    /// Lets a success through, and reads why anything else was refused.
    pub(in crate::backend) async fn check(response: Response) -> Result<Response, Self> {
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        // The status still holds if the body breaks off.
        let xml = super::text(response, MAX_BODY).await.unwrap_or_default();
        Err(Self::new(status, &headers, &xml))
    }

    /// What a web server means. Its body is left out, since that may quote a signed URL.
    pub(in crate::backend) fn from_head(response: &Response) -> Self {
        Self::new(response.status().as_u16(), response.headers(), "")
    }

    /// An error in the body of a 200, with the status that it would have had by itself.
    pub(in crate::backend) fn after_success(xml: &str) -> Self {
        let status = match xml::field(xml, "Code").unwrap_or_default().trim() {
            "SlowDown" | "ServiceUnavailable" => 503,
            "AccessDenied" => 403,
            "NoSuchKey" | "NoSuchUpload" | "NoSuchBucket" => 404,
            "PreconditionFailed" => 412,
            "ConditionalRequestConflict" => 409,
            "EntityTooSmall" | "InvalidPart" | "InvalidPartOrder" => 400,
            _ => 500,
        };
        Self::new(status, &HeaderMap::new(), xml)
    }

    /// Notes that the request was to complete an upload.
    pub(in crate::backend) fn of_completion(self) -> Self {
        Self { completes: true, ..self }
    }

    /// The reply to a `HEAD` has no body, so headers are all that names its cause.
    fn new(status: u16, headers: &HeaderMap, xml: &str) -> Self {
        let element = |name| one_line(&xml::field(xml, name).unwrap_or_default());
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(one_line);
        let date = header("date").and_then(|date| httpdate::parse_http_date(&date).ok());
        let skew = |date| SystemTime::now().duration_since(date).unwrap_or_else(|ahead| ahead.duration());
        Self {
            status,
            code: header("x-ms-error-code").unwrap_or_else(|| element("Code")),
            completes: false,
            message: element("Message"),
            region: header("x-amz-bucket-region").unwrap_or_else(|| element("Region")),
            is_skewed: date.is_some_and(|date| skew(date) > MAX_SKEW),
            retry_after: header("retry-after").and_then(|value| pause(&value, date)),
        }
    }

    fn failure(&self) -> Failure {
        let (status, code) = (self.status, self.code.as_str());
        // Another write of the key is under way, and may yet fail. An upload does not survive that.
        let is_conflict = matches!(code, "ConditionalRequestConflict" | "OperationAborted");
        let is_turned_away = status == 429
            || THROTTLING.contains(&code.trim_start_matches("KMS."))
            || (is_conflict && !self.completes);
        // A 503 without a code for throttling may be a proxy's, which has lost the store's reply.
        let throttled = is_turned_away || status == 503;
        let is_skewed = code == "RequestTimeTooSkewed"
            || (self.is_skewed && matches!((status, code), (403, "" | "AuthenticationFailed")));
        let elsewhere =
            format!("the bucket is in the region {}; check AWS_REGION and the endpoint", self.region);
        let (kind, what) = match (status, code) {
            _ if throttled => (ErrorKind::Unavailable, "the server is busy"),
            _ if is_skewed => (ErrorKind::Denied, "access denied; check this machine's clock"),
            (404, "NoSuchBucket" | "ContainerNotFound") => (ErrorKind::NotFound, "bucket not found"),
            (404 | 410, _) => (ErrorKind::NotFound, "not found"),
            (403, "InvalidObjectState") | (409, "BlobArchived" | "BlobBeingRehydrated") => {
                (ErrorKind::Denied, "the object is archived")
            }
            (401 | 403, _) | (400, "ExpiredToken" | "InvalidToken" | "TokenRefreshRequired") => {
                (ErrorKind::Denied, "access denied")
            }
            // Azure has these two statuses for leases, snapshots and holds as well as for conditions.
            (412, _) if code.starts_with("Lease") => (ErrorKind::FailedPrecondition, "the object is leased"),
            (409, _) if !is_conflict && !matches!(code, "" | "BlobAlreadyExists") => {
                (ErrorKind::FailedPrecondition, "the object's state forbids the request")
            }
            (412, _) => (ErrorKind::Changed, "the ETag differs"),
            (416, _) => (ErrorKind::OutOfRange, "the range starts past the end"),
            (405 | 501, _) => (ErrorKind::Unsupported, "the server does not support the request"),
            (508, _) => (ErrorKind::Refused, "the request goes round in a loop"),
            (408 | 500.., _) | (400, "RequestTimeout") => (ErrorKind::Unavailable, "the server failed"),
            (..400, _) | (400, "AuthorizationHeaderMalformed") if !self.region.is_empty() => {
                (ErrorKind::Invalid, elsewhere.as_str())
            }
            (..400, _) => (ErrorKind::Invalid, "redirected; check the region and the endpoint"),
            _ => (ErrorKind::Invalid, "the request was refused"),
        };
        let mut detail = format!("HTTP {status} {code}").trim_end().to_owned();
        if kind != ErrorKind::NotFound && !self.message.is_empty() && self.message != code {
            detail = format!("{detail}: {}", self.message);
        }
        let is_unexplained =
            matches!(kind, ErrorKind::Invalid | ErrorKind::FailedPrecondition) && !BAD_NAMES.contains(&code);
        let error = Error::new(kind, format!("{what} ({detail})"));
        Failure { throttled, is_turned_away, retry_after: self.retry_after, is_unexplained, ..error.into() }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure()
    }
}

/// A `Retry-After`: seconds, or a time by the server's clock, which showed `date` when it replied.
fn pause(value: &str, date: Option<SystemTime>) -> Option<Duration> {
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    httpdate::parse_http_date(value).ok()?.duration_since(date.unwrap_or_else(SystemTime::now)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_time_by_the_servers_clock() {
        let date = httpdate::parse_http_date("Thu, 01 Jan 2026 00:00:00 GMT").ok();
        assert_eq!(pause("7", date), Some(Duration::from_secs(7)));
        assert_eq!(pause("Thu, 01 Jan 2026 00:00:09 GMT", date), Some(Duration::from_secs(9)));
        assert_eq!(
            ["soon", "-1", "Wed, 31 Dec 2025 00:00:00 GMT"].map(|value| pause(value, date)),
            [None; 3]
        );
    }
}
