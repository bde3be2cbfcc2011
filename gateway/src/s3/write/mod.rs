//! Requests that change a bucket. Each is answered only once the origin has carried it out.

mod checksums;
mod chunked;
mod copy;
mod delete;
mod document;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod headers;
mod multipart;
mod operation;
mod payload;
mod receipts;
#[cfg(test)]
mod tests;

use http::header::ETAG;
use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;

use super::Endpoint;
use super::auth::Verified;
use super::error::Fault;
use super::reply::{self, Reply};
use super::request::Call;
use checksums::Subject;
use operation::Operation;
pub(super) use payload::BodyLimits;
use payload::Payload;
pub(super) use receipts::Receipts;

/// Answers a request that is neither GET nor HEAD.
pub(crate) async fn handle(
    endpoint: &Endpoint,
    mut call: Call,
    verified: Verified,
    body: Incoming,
) -> Result<Reply, Fault> {
    headers::adopt_from_query(&mut call)?;
    let call = &call;
    let operation = Operation::of(call)?;
    headers::refuse_unsupported(call, operation)?;
    let bucket = match endpoint.bucket(&call.bucket) {
        Err(_) if operation == Operation::CreateBucket => {
            return Err(Fault::not_implemented("Making a new bucket"));
        }
        found => found?,
    };
    let (fs, url) = (&endpoint.fs, || bucket.url(&call.key));
    let payload = |subject| Payload::new(call, verified, body, subject, endpoint.body_limits);
    let reply = match operation {
        // Some clients make sure of their bucket before each upload.
        Operation::CreateBucket => Ok(reply::empty(StatusCode::OK)),
        Operation::Put => {
            let (url, options) = (url()?, headers::write_options(call)?);
            let store = |length, body| fs.put_object(&url, length, body, options);
            let (written, checksums) = payload(Subject::Body)?.pour(store).await?;
            Ok(stored(written?.etag.as_deref(), checksums))
        }
        Operation::Copy => copy::object(endpoint, call, &url()?).await,
        Operation::Delete => delete::one(fs, &url()?).await,
        Operation::DeleteMany => delete::many(fs, bucket, payload(Subject::Body)?).await,
        Operation::BeginUpload => multipart::begin(fs, call, &url()?).await,
        Operation::UploadPart => multipart::upload(endpoint, call, &url()?, payload(Subject::Body)?).await,
        Operation::CopyPart => copy::part(endpoint, call, &url()?).await,
        Operation::CompleteUpload => {
            multipart::complete(endpoint, call, &url()?, payload(Subject::Object)?).await
        }
        Operation::AbortUpload => multipart::abort(endpoint, call, &url()?).await,
    }?;
    if matches!(operation, Operation::Put | Operation::Copy | Operation::CompleteUpload) {
        endpoint.readers.note_write(&url()?);
    }
    Ok(reply)
}

/// The reply to an upload of an object or a part.
fn stored(etag: Option<&str>, checksums: HeaderMap) -> Reply {
    let mut reply = reply::empty(StatusCode::OK);
    reply.headers_mut().extend(checksums);
    reply.headers_mut().extend(etag.map(|etag| (ETAG, reply::quoted(etag))));
    reply
}

fn bad(code: &'static str, message: impl Into<String>) -> Fault {
    Fault::new(StatusCode::BAD_REQUEST, code, message)
}
