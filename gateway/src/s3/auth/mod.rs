//! AWS Signature Version 4, in the `Authorization` header and in presigned URLs.

mod canonical;
mod chain;
mod claim;
mod keys;
#[cfg(test)]
pub(super) mod tests;

use std::time::{Duration, SystemTime};

use aws_lc_rs::{constant_time, hmac};
use http::StatusCode;

pub(crate) use chain::Chain;
use claim::Claim;
pub(crate) use keys::Keys;

use super::error::Fault;
use super::request::Call;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// How far a client's clock may be from ours, as on S3.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);

/// Proof that a request's head has passed. Its body is checked as it arrives.
pub(crate) struct Verified {
    /// Checks a body that is signed chunk by chunk. `None` for other bodies, and without keys.
    pub(crate) chain: Option<Chain>,
}

/// Checks that `call` was signed with `keys`, for any region. Without keys, anything passes.
pub(crate) fn verify(keys: Option<&Keys>, call: &Call, now: SystemTime) -> Result<Verified, Fault> {
    let Some(keys) = keys else { return Ok(Verified { chain: None }) };
    let claim = Claim::of(call)?;
    if constant_time::verify_slices_are_equal(claim.access.as_bytes(), keys.access().as_bytes()).is_err() {
        let message = "The access key is not the one that this endpoint was given.";
        return Err(Fault::new(StatusCode::FORBIDDEN, "InvalidAccessKeyId", message));
    }
    check_time(&claim, now)?;
    check_coverage(&claim, call)?;

    let key = keys.signing_key(claim.scope);
    let is_signed = |path: &str| {
        let request = hex::encode(canonical::digest(call, &claim, path));
        matches(&key, &[ALGORITHM, &claim.timestamp, claim.scope, &request].join("\n"), claim.signature)
    };
    // Most clients send the path as they signed it. Browsers and proxies may respell its escapes.
    let path = call.head.uri.path();
    if !is_signed(path) && !is_signed(&canonical::path(path)) {
        return Err(mismatch("request"));
    }
    let chain = claim.payload.starts_with("STREAMING-AWS4-HMAC-SHA256").then(|| Chain::new(key, &claim));
    Ok(Verified { chain })
}

fn check_time(claim: &Claim<'_>, now: SystemTime) -> Result<(), Fault> {
    let age = now.duration_since(claim.time).unwrap_or_default();
    let lead = claim.time.duration_since(now).unwrap_or_default();
    match claim.lifetime {
        Some(lifetime) if age > lifetime => Err(denied("Request has expired")),
        Some(_) if lead > MAX_SKEW => Err(denied("Request is not valid yet")),
        None if age.max(lead) > MAX_SKEW => {
            let message = format!(
                "The request's time is more than 15 minutes from the server's, which is {}.",
                httpdate::fmt_http_date(now)
            );
            Err(Fault::new(StatusCode::FORBIDDEN, "RequestTimeTooSkewed", message))
        }
        _ => Ok(()),
    }
}

/// An unsigned `x-amz-copy-source` would turn a presigned upload into a read of any object.
fn check_coverage(claim: &Claim<'_>, call: &Call) -> Result<(), Fault> {
    // Each name brings its value into the signed text, so repeats would make that text huge.
    if !claim.headers.split(';').is_sorted_by(|a, b| a < b) {
        return Err(denied("The signed headers must be listed in order, each once."));
    }
    let sent = call.head.headers.keys().map(|name| name.as_str());
    // The payload's hash ends the signed text whether or not its header is listed.
    let ours = sent.filter(|name| name.starts_with("x-amz-") && *name != "x-amz-content-sha256");
    match ours.chain(["host"]).find(|name| !claim.headers.split(';').any(|signed| signed == *name)) {
        Some(name) => Err(denied(format!("The header {name} is present but was not signed."))),
        None => Ok(()),
    }
}

/// Whether `signature`, in hex, is that of `text`. The comparison takes constant time.
fn matches(key: &hmac::Key, text: &str, signature: &str) -> bool {
    let mut tag = [0; 32];
    hex::decode_to_slice(signature, &mut tag).is_ok() && hmac::verify(key, text.as_bytes(), &tag).is_ok()
}

fn mismatch(what: &str) -> Fault {
    let message = format!(
        "The signature of the {what} does not match. Check the secret key, and that no proxy alters it."
    );
    Fault::new(StatusCode::FORBIDDEN, "SignatureDoesNotMatch", message)
}

fn denied(message: impl Into<String>) -> Fault {
    Fault::new(StatusCode::FORBIDDEN, "AccessDenied", message)
}
