//! Multipart uploads. Their ids and parts are the origin's, so any endpoint can carry one on.

use http::StatusCode;
use tensorweir_filesystem::backend::S3Checksums;
use tensorweir_filesystem::{Error, ErrorKind, FileSystem};

use super::document::{Element, malformed};
use super::payload::Payload;
use super::receipts::Receipt;
use super::{bad, headers, stored, with_encryption};
use crate::s3::Endpoint;
use crate::s3::error::Fault;
use crate::s3::reply::{self, Reply, Xml};
use crate::s3::request::Call;

const MAX_PARTS: u32 = 10_000;

pub(super) async fn begin(fs: &FileSystem, call: &Call, url: &str) -> Result<Reply, Fault> {
    let mut options = headers::write_options(call)?;
    options.s3_headers.extend(headers::checksums(&call.head.headers));
    let id = fs.begin_upload_with(url, options).await?;
    let xml = Xml::new("InitiateMultipartUploadResult").text("Bucket", &call.bucket).text("Key", &call.key);
    Ok(xml.text("UploadId", id).into_reply())
}

pub(super) async fn upload(
    endpoint: &Endpoint,
    call: &Call,
    url: &str,
    payload: Payload,
) -> Result<Reply, Fault> {
    let (id, number) = part(call)?;
    let (held, checksums) = payload.pour(|length, body| endpoint.fs.spool(length, body)).await?;
    let held = held?;
    let length = held.content_length() as u64;
    let etag = endpoint
        .fs
        .upload_part_with(url, id, number, held, headers::checksums(&checksums))
        .await
        .map_err(in_upload)?;
    endpoint.receipts.note(id, number, Receipt::new(&etag, length, &checksums));
    Ok(stored(Some(&etag), checksums))
}

pub(super) async fn complete(
    endpoint: &Endpoint,
    call: &Call,
    url: &str,
    payload: Payload,
) -> Result<Reply, Fault> {
    let (id, condition) = (upload_id(call)?, headers::condition(call)?);
    let list = Element::parse(&payload.collect().await?, "CompleteMultipartUpload")?;
    let parts = parts(&list)?;
    let of_parts = parts.iter().zip(list.all("Part")).map(|((number, _), part)| (*number, checksums(part)));
    let checksums =
        S3Checksums { of_parts: of_parts.collect(), of_object: headers::checksums(&call.head.headers) };
    endpoint.receipts.check(call, id, &parts)?;
    let written =
        endpoint.fs.complete_upload_with(url, id, &parts, condition, checksums).await.map_err(|error| {
            match error.kind() {
                ErrorKind::Invalid => bad("InvalidPart", error.to_string()),
                _ => in_upload(error),
            }
        })?;
    endpoint.receipts.forget(id);
    let location = format_args!(
        "{}://{}{}",
        endpoint.scheme,
        call.header("host").unwrap_or_default(),
        call.head.uri.path()
    );
    let xml = Xml::new("CompleteMultipartUploadResult")
        .text("Location", location)
        .text("Bucket", &call.bucket)
        .text("Key", &call.key);
    Ok(with_encryption(
        xml.optional("ETag", written.etag.as_deref().map(reply::quote)).into_reply(),
        &written,
    ))
}

pub(super) async fn abort(endpoint: &Endpoint, call: &Call, url: &str) -> Result<Reply, Fault> {
    let id = upload_id(call)?;
    endpoint.fs.abort_upload(url, id).await.map_err(in_upload)?;
    endpoint.receipts.forget(id);
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

/// The upload's id and the part's number.
pub(super) fn part(call: &Call) -> Result<(&str, u32), Fault> {
    Ok((upload_id(call)?, part_number(call.query.get("partNumber").unwrap_or_default())?))
}

/// Within an upload, what is not found is the upload.
pub(super) fn in_upload(error: Error) -> Fault {
    match error.kind() {
        ErrorKind::NotFound => no_such_upload(),
        _ => error.into(),
    }
}

fn upload_id(call: &Call) -> Result<&str, Fault> {
    call.query.get("uploadId").filter(|id| !id.is_empty()).ok_or_else(no_such_upload)
}

fn no_such_upload() -> Fault {
    let message = "The upload does not exist. It may have been completed or aborted.";
    Fault::new(StatusCode::NOT_FOUND, "NoSuchUpload", message)
}

fn part_number(text: &str) -> Result<u32, Fault> {
    let number = text.trim().parse().ok().filter(|number| (1..=MAX_PARTS).contains(number));
    number.ok_or_else(|| Fault::invalid(format!("A part's number must be from 1 to {MAX_PARTS}.")))
}

/// The names go into the XML that the origin is sent, so they must be plain.
fn checksums(part: &Element) -> Vec<(String, String)> {
    let is_checksum =
        |name: &str| name.starts_with("Checksum") && name.chars().all(|c| c.is_ascii_alphanumeric());
    let fields = part.children.iter().filter(|field| is_checksum(&field.name) && !field.text.is_empty());
    fields.map(|field| (field.name.clone(), field.text.clone())).collect()
}

fn parts(list: &Element) -> Result<Vec<(u32, String)>, Fault> {
    let mut parts = Vec::new();
    for part in list.all("Part") {
        let etag = part.field("ETag")?.trim().trim_matches('"');
        parts.push((part_number(part.field("PartNumber")?)?, etag.to_owned()));
    }
    if parts.is_empty() {
        return Err(malformed("it names no part"));
    }
    if !parts.is_sorted_by(|a, b| a.0 < b.0) {
        return Err(bad("InvalidPartOrder", "The parts must be listed in ascending order."));
    }
    Ok(parts)
}
