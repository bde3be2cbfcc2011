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
use tensorweir_filesystem::{FileSystem, Metadata};

use super::auth::Verified;
use super::error::Fault;
use super::reply::{self, Reply};
use super::request::Call;
use super::{Endpoint, relay};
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
    let is_s3 = endpoint.bucket(&call.bucket).is_ok_and(|bucket| endpoint.fs.is_on_s3(bucket.root()));
    headers::refuse_unsupported(call, operation, is_s3)?;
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
        Operation::Put => put(fs, call, &url()?, payload(Subject::Body)?).await,
        Operation::PutTags => {
            relay::set_tags(fs, call, &url()?, Some(payload(Subject::Body)?.collect().await?)).await
        }
        Operation::DeleteTags => relay::set_tags(fs, call, &url()?, None).await,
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

async fn put(fs: &FileSystem, call: &Call, url: &str, payload: Payload) -> Result<Reply, Fault> {
    let mut options = headers::write_options(call)?;
    let (written, checksums) = if fs.is_on_s3(url) {
        // In one request, however large, so that the ETag is the MD5 that clients compare with their own.
        let (held, checksums) = payload.pour(|length, body| fs.spool(length, body)).await?;
        options.s3_headers.extend(headers::checksums(&checksums));
        (fs.put_whole(url, held?, options).await, checksums)
    } else {
        payload.pour(|length, body| fs.put_object(url, length, body, options)).await?
    };
    let written = written?;
    Ok(with_encryption(stored(written.etag.as_deref(), checksums), &written))
}

/// Repeats what the origin said of how it keeps the object.
fn with_encryption(mut reply: Reply, written: &Metadata) -> Reply {
    if let Some(attributes) = &written.attributes {
        reply.headers_mut().extend(relay::to_header_map(&attributes.s3_headers));
    }
    reply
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
