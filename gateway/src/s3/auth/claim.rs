//! What a request says about its own signature.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDateTime, Utc};
use http::StatusCode;

use super::{ALGORITHM, denied};
use crate::s3::error::Fault;
use crate::s3::request::Call;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const MAX_LIFETIME_SECONDS: u64 = 7 * 24 * 60 * 60;

/// The parts of a signature, well formed but not yet checked.
pub(super) struct Claim<'a> {
    pub(super) access: &'a str,
    /// `DATE/REGION/s3/aws4_request`.
    pub(super) scope: &'a str,
    /// The names of the signed headers, joined by `;`.
    pub(super) headers: &'a str,
    pub(super) signature: &'a str,
    /// The body's SHA-256, or a word that says how else the body is protected.
    pub(super) payload: &'a str,
    pub(super) time: SystemTime,
    /// `time`, as it was signed.
    pub(super) timestamp: Cow<'a, str>,
    /// Only a presigned URL has one.
    pub(super) lifetime: Option<Duration>,
}

impl<'a> Claim<'a> {
    pub(super) fn of(call: &'a Call) -> Result<Self, Fault> {
        match (call.header("authorization"), call.query.has("X-Amz-Algorithm")) {
            (Some(_), true) => {
                Err(bad("InvalidArgument", "Sign either the Authorization header or the URL, not both."))
            }
            (Some(header), false) if header.starts_with("AWS ") => Err(version_2()),
            (Some(header), false) => Self::in_header(call, header),
            (None, true) => Self::in_query(call),
            (None, false) if call.query.has("AWSAccessKeyId") => Err(version_2()),
            (None, false) => Err(denied("This endpoint needs requests that are signed with its keys.")),
        }
    }

    fn in_header(call: &'a Call, header: &'a str) -> Result<Self, Fault> {
        let malformed = |why: &str| {
            bad("AuthorizationHeaderMalformed", format!("The Authorization header is malformed: {why}."))
        };
        let fields = header.strip_prefix(ALGORITHM).filter(|rest| rest.starts_with(' '));
        let fields = fields.ok_or_else(|| malformed("only AWS4-HMAC-SHA256 is supported"))?;
        let field = |name: &str| {
            let value =
                fields.split(',').find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
            value.ok_or_else(|| malformed(&format!("it has no {name}")))
        };
        let (time, timestamp) = header_time(call)
            .ok_or_else(|| denied("A signed request needs a valid x-amz-date or Date header."))?;
        let (access, scope) = credential(field("Credential")?, &timestamp).map_err(malformed)?;
        let (headers, signature) = (field("SignedHeaders")?, field("Signature")?);
        let payload = call.header("x-amz-content-sha256").ok_or_else(|| {
            bad("InvalidRequest", "Missing required header for this request: x-amz-content-sha256")
        })?;
        Ok(Self { access, scope, headers, signature, payload, time, timestamp, lifetime: None })
    }

    fn in_query(call: &'a Call) -> Result<Self, Fault> {
        let malformed = |why: &str| {
            bad("AuthorizationQueryParametersError", format!("The presigned URL is malformed: {why}."))
        };
        let field = |name: &str| call.query.get(name).ok_or_else(|| malformed(&format!("it has no {name}")));
        if field("X-Amz-Algorithm")? != ALGORITHM {
            return Err(malformed("only AWS4-HMAC-SHA256 is supported"));
        }
        let timestamp = field("X-Amz-Date")?;
        let time = parse_time(timestamp).ok_or_else(|| malformed("X-Amz-Date must be YYYYMMDDTHHMMSSZ"))?;
        let seconds = field("X-Amz-Expires")?.parse().ok().filter(|&seconds| seconds <= MAX_LIFETIME_SECONDS);
        let seconds = seconds.ok_or_else(|| malformed("X-Amz-Expires must be from 0 to 604800 seconds"))?;
        let (access, scope) = credential(field("X-Amz-Credential")?, timestamp).map_err(malformed)?;
        let headers = field("X-Amz-SignedHeaders")?;
        let is_hashed = headers.split(';').any(|name| name == "x-amz-content-sha256");
        let payload = call.header("x-amz-content-sha256").filter(|_| is_hashed);
        Ok(Self {
            access,
            scope,
            headers,
            signature: field("X-Amz-Signature")?,
            payload: payload.or(call.query.get("X-Amz-Content-Sha256")).unwrap_or("UNSIGNED-PAYLOAD"),
            time,
            timestamp: timestamp.into(),
            lifetime: Some(Duration::from_secs(seconds)),
        })
    }
}

/// Splits a credential into its access key, which may hold slashes, and its scope.
fn credential<'a>(text: &'a str, timestamp: &str) -> Result<(&'a str, &'a str), &'static str> {
    let split = || {
        let (rest, _region) = text.strip_suffix("/s3/aws4_request")?.rsplit_once('/')?;
        rest.rsplit_once('/')
    };
    let (access, date) = split().ok_or("the credential must be KEY/DATE/REGION/s3/aws4_request")?;
    if timestamp.get(..8) != Some(date) {
        return Err("the credential's date is not the request's");
    }
    Ok((access, &text[access.len() + 1..]))
}

fn header_time(call: &Call) -> Option<(SystemTime, Cow<'_, str>)> {
    let text = call.header("x-amz-date").or_else(|| call.header("date"))?;
    if let Some(time) = parse_time(text) {
        return Some((time, text.into()));
    }
    let time = DateTime::parse_from_rfc2822(text).ok()?.with_timezone(&Utc);
    Some((time.into(), time.format(TIME_FORMAT).to_string().into()))
}

fn parse_time(text: &str) -> Option<SystemTime> {
    let time = NaiveDateTime::parse_from_str(text, TIME_FORMAT).ok().filter(|_| text.len() == 16)?;
    Some(time.and_utc().into())
}

fn version_2() -> Fault {
    let message = "Signature Version 2 is not supported. Please use AWS4-HMAC-SHA256 \
                   (in boto3, Config(signature_version='s3v4')).";
    bad("InvalidRequest", message)
}

fn bad(code: &'static str, message: impl Into<String>) -> Fault {
    Fault::new(StatusCode::BAD_REQUEST, code, message)
}
