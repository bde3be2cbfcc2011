//! CopyObject and UploadPartCopy.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use tensorweir_filesystem::{Attributes, Condition, File};

use super::headers::{self, text};
use super::payload::MAX_UPLOAD;
use super::receipts::Receipt;
use super::{bad, multipart};
use crate::s3::Endpoint;
use crate::s3::conditions::{Conditions, Verdict};
use crate::s3::error::Fault;
use crate::s3::reply::{self, Reply, Xml};
use crate::s3::request::Call;

const CONDITION: &str = "x-amz-copy-source-if-";

pub(super) async fn object(endpoint: &Endpoint, call: &Call, to: &str) -> Result<Reply, Fault> {
    let (from, mut options) = (source(endpoint, call)?, headers::write_options(call)?);
    let replaces = match text(call, "x-amz-metadata-directive")?.as_deref() {
        None | Some("COPY") => false,
        Some("REPLACE") => true,
        Some(_) => return Err(Fault::invalid("The metadata directive must be COPY or REPLACE.")),
    };
    if from == to && !replaces {
        return Err(bad("InvalidRequest", "An object can be copied to itself only to replace its metadata."));
    }
    let is_conditional = !matches!(options.condition, Condition::Always)
        || call.head.headers.keys().any(|name| name.as_str().starts_with(CONDITION));
    let written = if is_conditional {
        // A copy on the origin could take another version than the one that met the conditions.
        let (file, attributes) = open(endpoint, call, &from).await?;
        if !replaces {
            options.attributes = Arc::unwrap_or_clone(attributes);
        }
        endpoint.fs.put_object(to, file.size(), file.stream(0..file.size()).boxed(), options).await?
    } else {
        endpoint.fs.copy_object(&from, to, replaces.then_some(options.attributes)).await?
    };
    Ok(copied("CopyObjectResult", written.etag.as_deref(), written.modified))
}

pub(super) async fn part(endpoint: &Endpoint, call: &Call, to: &str) -> Result<Reply, Fault> {
    let (id, number) = multipart::part(call)?;
    let (file, _) = open(endpoint, call, &source(endpoint, call)?).await?;
    let range = match text(call, "x-amz-copy-source-range")? {
        Some(text) => range(&text, file.size())?,
        None => 0..file.size(),
    };
    let length = range.end - range.start;
    if length > MAX_UPLOAD {
        return Err(bad("EntityTooLarge", "A part may take 5 GiB."));
    }
    let etag = endpoint.fs.upload_part(to, id, number, length, file.stream(range).boxed()).await;
    let etag = etag.map_err(multipart::in_upload)?;
    endpoint.receipts.note(id, number, Receipt::new(&etag, length, &HeaderMap::new()));
    Ok(copied("CopyPartResult", Some(&etag), None))
}

/// The URL of the object that `x-amz-copy-source` names.
fn source(endpoint: &Endpoint, call: &Call) -> Result<String, Fault> {
    let source = text(call, "x-amz-copy-source")?.unwrap_or_default();
    if source.contains("?versionId=") {
        return Err(Fault::not_implemented("Copying a version"));
    }
    let invalid = || Fault::invalid("x-amz-copy-source must be BUCKET/KEY, URL-encoded.");
    let source = percent_decode_str(&source).decode_utf8().map_err(|_| invalid())?;
    let parts = source.strip_prefix('/').unwrap_or(&source).split_once('/');
    let (bucket, key) = parts.filter(|(_, key)| !key.is_empty()).ok_or_else(invalid)?;
    endpoint.bucket(bucket)?.url(key)
}

/// Opens the source's current version, if it meets the conditions. A stale copy would outlive the stat TTL.
async fn open(endpoint: &Endpoint, call: &Call, url: &str) -> Result<(File, Arc<Attributes>), Fault> {
    let current = endpoint.fs.revalidate(url).await?;
    let file = endpoint.fs.open(url).await?;
    if conditions(call).judge(file.metadata()) != Verdict::Proceed {
        let message = "The source does not meet the conditions of the copy.";
        return Err(Fault::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", message));
    }
    let attributes = file.metadata().attributes.clone().or(current.attributes);
    Ok((file, attributes.unwrap_or_default()))
}

fn conditions(call: &Call) -> Conditions<'_> {
    // A condition that is not text must not vanish: it matches nothing.
    let header =
        |name| call.head.headers.get(format!("{CONDITION}{name}")).map(|value| value.to_str().unwrap_or(""));
    Conditions {
        if_match: header("match"),
        if_none_match: header("none-match"),
        if_modified_since: header("modified-since"),
        if_unmodified_since: header("unmodified-since"),
    }
}

/// Unlike a read's range, this one has both ends and is never shortened.
fn range(text: &str, size: u64) -> Result<Range<u64>, Fault> {
    let parse = || {
        let (first, last) = text.strip_prefix("bytes=")?.split_once('-')?;
        let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last < size).then(|| first..last + 1)
    };
    parse().ok_or_else(|| {
        Fault::invalid(format!("The range must be bytes=FIRST-LAST within the source's {size} bytes."))
    })
}

fn copied(root: &'static str, etag: Option<&str>, modified: Option<SystemTime>) -> Reply {
    let modified = reply::timestamp(modified.unwrap_or_else(SystemTime::now));
    Xml::new(root).text("LastModified", modified).optional("ETag", etag.map(reply::quote)).into_reply()
}
