//! CopyObject and UploadPartCopy.
//!
//! Within one S3 server the origin makes the copy, and keeps or drops the tags as `x-amz-tagging-directive` says. A
//! copy to another store, of more than 5 GiB or with a condition on its target passes through the endpoint and has
//! no tags. So it is refused if the source is on S3 and the directive is `COPY`.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use tensorweir_filesystem::backend::{Headers, S3Copy, S3Request};
use tensorweir_filesystem::{Attributes, Condition, File, Metadata};

use super::headers::{self, text};
use super::payload::MAX_UPLOAD;
use super::receipts::Receipt;
use super::{bad, multipart, with_encryption};
use crate::s3::Endpoint;
use crate::s3::buckets::IN_KEY;
use crate::s3::conditions::{Conditions, Verdict};
use crate::s3::error::Fault;
use crate::s3::reply::{self, Reply, Xml};
use crate::s3::request::Call;

const CONDITION: &str = "x-amz-copy-source-if-";
const RANGE: &str = "x-amz-copy-source-range";
const METADATA_DIRECTIVE: &str = "x-amz-metadata-directive";
const TAGGING_DIRECTIVE: &str = "x-amz-tagging-directive";

/// Whether a copy has the source's metadata or tags, or the request's.
#[derive(Clone, Copy, PartialEq)]
enum Directive {
    Copy,
    Replace,
}

fn directive(call: &Call, name: &str) -> Result<Option<Directive>, Fault> {
    match text(call, name)?.as_deref() {
        None => Ok(None),
        Some("COPY") => Ok(Some(Directive::Copy)),
        Some("REPLACE") => Ok(Some(Directive::Replace)),
        Some(_) => Err(Fault::invalid(format!("{name} must be COPY or REPLACE."))),
    }
}

pub(super) async fn object(endpoint: &Endpoint, call: &Call, to: &str) -> Result<Reply, Fault> {
    let (fs, from, mut options) = (&endpoint.fs, source(endpoint, call)?, headers::write_options(call)?);
    let replaces = directive(call, METADATA_DIRECTIVE)? == Some(Directive::Replace);
    let tags = directive(call, TAGGING_DIRECTIVE)?;
    if from == to && !replaces {
        return Err(bad("InvalidRequest", "An object can be copied to itself only to replace its metadata."));
    }
    // Some servers ignore a condition on a copy's target, so such a copy becomes a put.
    let guards_target = options.condition != Condition::Always;
    if !guards_target && fs.share_s3_server(&from, to) {
        let source = fs.revalidate(&from).await?;
        if source.size <= MAX_UPLOAD {
            check_source(call, &source)?;
            options.s3_headers.extend(headers::checksums(&call.head.headers));
            let copy = S3Copy {
                source: path_of(&from).to_owned(),
                source_etag: judged_etag(call, &source)?,
                replaces_attributes: replaces,
                tagging_directive: text(call, TAGGING_DIRECTIVE)?,
                options,
            };
            let written = fs.copy_on_s3(copy, to).await?;
            return Ok(with_encryption(
                copied("CopyObjectResult", written.etag.as_deref(), written.modified),
                &written,
            ));
        }
    }
    if tags == Some(Directive::Copy) && fs.share_s3_server(&from, &from) {
        return Err(Fault::not_implemented("Keeping tags in a copy that the origin cannot make by itself"));
    }
    let has_settings =
        options.acl.is_some() || options.storage_class.is_some() || !options.s3_headers.is_empty();
    let written = if guards_target || has_source_condition(call) || has_settings || tags.is_some() {
        // A plain copy on the origin takes no options, and could take another version than the one that met
        // the conditions.
        let (file, attributes) = open(endpoint, call, &from).await?;
        if !replaces {
            options.attributes = Arc::unwrap_or_clone(attributes);
        }
        fs.put_object(to, file.size(), file.stream(0..file.size()).boxed(), options).await?
    } else {
        fs.copy_object(&from, to, replaces.then_some(options.attributes)).await?
    };
    Ok(copied("CopyObjectResult", written.etag.as_deref(), written.modified))
}

fn has_source_condition(call: &Call) -> bool {
    call.head.headers.keys().any(|name| name.as_str().starts_with(CONDITION))
}

/// The ETag of the version on which the source's conditions were judged, if it has any. No other may be copied.
fn judged_etag(call: &Call, source: &Metadata) -> Result<Option<String>, Fault> {
    if !has_source_condition(call) {
        return Ok(None);
    }
    let etag = source.strong_etag().ok_or_else(|| Fault::not_implemented("A condition without an ETag"))?;
    Ok(Some(etag.to_owned()))
}

pub(super) async fn part(endpoint: &Endpoint, call: &Call, to: &str) -> Result<Reply, Fault> {
    let (id, number) = multipart::part(call)?;
    let from = source(endpoint, call)?;
    if endpoint.fs.share_s3_server(&from, to) {
        return part_on_server(endpoint, call, &from, to).await;
    }
    let (file, _) = open(endpoint, call, &from).await?;
    let range = match text(call, RANGE)? {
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

async fn part_on_server(endpoint: &Endpoint, call: &Call, from: &str, to: &str) -> Result<Reply, Fault> {
    let (id, number) = multipart::part(call)?;
    let source = endpoint.fs.revalidate(from).await?;
    check_source(call, &source)?;
    let mut headers = Headers::from([(
        "x-amz-copy-source".to_owned(),
        utf8_percent_encode(path_of(from), IN_KEY).to_string(),
    )]);
    headers
        .extend(judged_etag(call, &source)?.map(|etag| (format!("{CONDITION}match"), reply::quote(&etag))));
    if let Some(text) = text(call, RANGE)? {
        range(&text, source.size)?;
        headers.insert(RANGE.to_owned(), text);
    }
    let query = vec![("partNumber", number.to_string()), ("uploadId", id.to_owned())];
    let request = S3Request { method: "PUT", query, headers, ..S3Request::default() };
    let copied = endpoint.fs.relay_to_s3(to, &request).await.map_err(multipart::in_upload)?;
    // S3 pads the document with spaces while it works, and parsers want none before its declaration.
    Ok(reply::document(copied.xml.trim_start().to_owned()))
}

/// `bucket/key`
fn path_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, path)| path)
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
    check_source(call, file.metadata())?;
    let attributes = file.metadata().attributes.clone().or(current.attributes);
    Ok((file, attributes.unwrap_or_default()))
}

fn check_source(call: &Call, source: &Metadata) -> Result<(), Fault> {
    if conditions(call).judge(source) == Verdict::Proceed {
        return Ok(());
    }
    let message = "The source does not meet the conditions of the copy.";
    Err(Fault::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", message))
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
