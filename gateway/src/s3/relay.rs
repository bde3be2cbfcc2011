//! What is not cached, and is asked of an S3 origin each time: tags, checksums and whether a bucket keeps versions.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use md5::{Digest, Md5};
use tensorweir_filesystem::backend::{Headers, S3Request};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem};

use super::error::Fault;
use super::reply::{Reply, Xml, document, empty, quote};
use super::request::Call;

/// GetObjectTagging. Only S3 has tags.
pub(super) async fn tags(fs: &FileSystem, call: &Call, url: &str) -> Result<Reply, Fault> {
    if fs.is_on_s3(url) {
        return Ok(document(fs.relay_to_s3(url, &about(call, "GET", "tagging")).await?.xml));
    }
    if fs.stat(url).await?.is_dir {
        return Err(Error::new(ErrorKind::NotFound, "not found").into());
    }
    Ok(Xml::new("Tagging").group("TagSet", |xml| xml).into_reply())
}

/// PutObjectTagging, or without a document DeleteObjectTagging.
pub(super) async fn set_tags(
    fs: &FileSystem,
    call: &Call,
    url: &str,
    xml: Option<Vec<u8>>,
) -> Result<Reply, Fault> {
    if !fs.is_on_s3(url) {
        return Err(Fault::not_implemented("Tagging an object that is not on S3"));
    }
    let Some(xml) = xml else {
        fs.relay_to_s3(url, &about(call, "DELETE", "tagging")).await?;
        return Ok(empty(StatusCode::NO_CONTENT));
    };
    let headers = Headers::from([("content-md5".to_owned(), BASE64_STANDARD.encode(Md5::digest(&xml)))]);
    fs.relay_to_s3(url, &S3Request { headers, body: xml.into(), ..about(call, "PUT", "tagging") }).await?;
    Ok(empty(StatusCode::OK))
}

/// GetBucketVersioning, for the bucket whose objects are below `root`.
pub(super) async fn versioning(fs: &FileSystem, call: &Call, root: &str) -> Result<Reply, Fault> {
    if !fs.is_on_s3(root) {
        return Ok(Xml::new("VersioningConfiguration").into_reply());
    }
    Ok(document(fs.relay_to_s3_bucket(root, &about(call, "GET", "versioning")).await?.xml))
}

/// The checksums that S3 has stored with the version `etag`, if it is the current one or the call names it.
pub(super) async fn checksums(
    fs: &FileSystem,
    call: &Call,
    url: &str,
    etag: &[u8],
) -> Result<HeaderMap, Fault> {
    let headers = Headers::from([("x-amz-checksum-mode".to_owned(), "ENABLED".to_owned())]);
    let request = S3Request { method: "HEAD", query: version(call), headers, ..S3Request::default() };
    let mut headers = fs.relay_to_s3(url, &request).await?.headers;
    let is_same = headers.get("etag").is_some_and(|found| quote(found).as_bytes() == etag);
    headers.retain(|name, _| is_same && name.starts_with("x-amz-checksum-"));
    Ok(to_header_map(&headers))
}

pub(super) fn to_header_map(headers: &Headers) -> HeaderMap {
    let header = |(name, value)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    headers.iter().filter_map(header).collect()
}

pub(super) fn from_header_map(headers: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> Headers {
    let wanted = headers.iter().filter(|(name, value)| is_wanted(name.as_str()) && !value.is_empty());
    // What is not ASCII is refused when it is sent.
    wanted
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect()
}

fn about(call: &Call, method: &'static str, subresource: &'static str) -> S3Request {
    let query = [vec![(subresource, String::new())], version(call)].concat();
    S3Request { method, query, ..S3Request::default() }
}

fn version(call: &Call) -> Vec<(&'static str, String)> {
    call.query.get("versionId").map(|id| ("versionId", id.to_owned())).into_iter().collect()
}
