//! Puts, copies, deletions and multipart uploads.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONTENT_TYPE, EXPIRES};
use http::{HeaderMap, Method};
use md5::{Digest, Md5};
use quick_xml::escape::escape;
use reqwest::Response;

use super::{Bucket, XmlApi};
use crate::backend::client::{self, Refusal, Request, corrupt, xml};
use crate::backend::cloud::write::{self, precheck, refused, set_attributes, set_condition, stored_etag};
use crate::backend::cloud::{MAX_QUERY, path, push_parameter};
use crate::backend::write::{no_such_upload, unsupported};
use crate::backend::{
    Failure, Headers, Part, Payload, S3Checksums, S3Copy, S3Reply, S3Request, WriteBackend,
};
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

/// The most that S3 copies in one request.
const MAX_COPY: u64 = 5 << 30;
/// For the reply to a write, which S3 pads with spaces for as long as it works.
const MAX_RESULT: usize = 64 << 10;
/// For the reply to a deletion of 1,000 keys, which may refuse them all.
const MAX_REFUSALS: usize = 8 << 20;

#[async_trait]
impl<C: XmlApi> WriteBackend for Bucket<C> {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let (path, condition) = (path(key)?, &options.condition);
        let mut request = new_object::<C>(Method::PUT, payload, options)?;
        // MinIO ignores `If-Match` if the object is missing, and GCS needs to be told its generation.
        let current = match condition {
            Condition::IfMatch(_) => precheck(&self.cloud, &path, condition).await?,
            _ => None,
        };
        if !C::IS_GCS {
            set_condition(&mut request, condition)?;
        } else if *condition != Condition::Always {
            request.set("x-goog-if-generation-match", generation(current.as_ref())?)?;
        }
        write::put(&self.cloud, &path, request, &options.attributes, condition).await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let response = self.cloud.send(&path(key)?, empty(Method::DELETE)).await?;
        match Refusal::check(response).await {
            Ok(_) => Ok(()),
            // S3 answers with a success if the object is missing.
            Err(refusal) if C::IS_GCS && refusal.status == 404 && refusal.code != "NoSuchBucket" => Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn copy(&self, from: &str, to: &str, size: u64) -> Result<(), Failure> {
        if size > MAX_COPY {
            return Err(unsupported());
        }
        self.copy_with(&S3Copy { source: format!("{}/{from}", self.name), ..S3Copy::default() }, to)
            .await
            .map(drop)
    }

    async fn copy_with(&self, copy: &S3Copy, to: &str) -> Result<Option<String>, Failure> {
        let mut request = match copy.replaces_attributes {
            true => new_object::<C>(Method::PUT, Payload::new(), &copy.options)?,
            false => with_settings::<C>(empty(Method::PUT), &copy.options)?,
        };
        for (name, value) in [
            ("copy-source", Some(path(&copy.source)?.split_off(1))),
            ("copy-source-if-match", copy.source_etag.as_ref().map(|etag| format!("\"{etag}\""))),
            ("metadata-directive", copy.replaces_attributes.then(|| "REPLACE".to_owned())),
            ("tagging-directive", copy.tagging_directive.clone()),
        ] {
            if let Some(value) = value {
                request.set(format!("{}{name}", C::PREFIX), value)?;
            }
        }
        let response = self.cloud.call(&path(to)?, request).await?;
        // GCS answers only once it has copied.
        if C::IS_GCS {
            return Ok(None);
        }
        let xml = outcome(response, "CopyObjectResult").await??;
        Ok(Metadata::file(0, xml::field(&xml, "ETag").as_deref()).etag)
    }

    async fn delete_many(&self, keys: &[&str]) -> Result<Vec<(String, Error)>, Failure> {
        // XML cannot hold a control character, and a server may resolve a key that `path` refuses to another.
        if C::IS_GCS || keys.iter().any(|key| key.contains(char::is_control) || path(key).is_err()) {
            return Err(unsupported());
        }
        let objects: String =
            keys.iter().map(|key| format!("<Object><Key>{}</Key></Object>", escape(*key))).collect();
        let list = format!("<Delete><Quiet>true</Quiet>{objects}</Delete>");
        let digest = BASE64_STANDARD.encode(Md5::digest(&list));
        let mut request = Request::with_body(Method::POST, list.into());
        request.set("content-md5", digest)?;
        let xml = client::text(self.cloud.call("?delete=", request).await?, MAX_REFUSALS).await?;
        if !xml::has_root(&xml, "DeleteResult") {
            return Err(Refusal::after_success(&xml).into());
        }
        let (mut refused, mut key, mut code) = (Vec::new(), String::new(), String::new());
        xml::walk(&xml, |element| {
            match (element.parent, element.name) {
                (b"Error", b"Key") => element.text.clone_into(&mut key),
                (b"Error", b"Code") => element.text.trim().clone_into(&mut code),
                (_, b"Error") => {
                    let kind = if code == "AccessDenied" { ErrorKind::Denied } else { ErrorKind::Refused };
                    refused.push((
                        key.clone(),
                        Error::new(kind, format!("not deleted ({:.100})", code.escape_debug())),
                    ));
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(refused)
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        self.begin_upload_with(key, &WriteOptions::default().attributes(attributes.clone())).await
    }

    async fn begin_upload_with(&self, key: &str, options: &WriteOptions) -> Result<String, Failure> {
        let request = new_object::<C>(Method::POST, Payload::new(), options)?;
        let response = self.cloud.call(&format!("{}?uploads=", path(key)?), request).await?;
        let id = xml::field(&client::text(response, MAX_RESULT).await?, "UploadId");
        Ok(id.filter(|id| !id.is_empty()).ok_or_else(|| corrupt("the server gave the upload no id"))?)
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        let target = format!("{}&partNumber={}", upload(key, id)?, part.number);
        let request =
            with_headers::<C>(Request::with_body(Method::PUT, part.payload.clone()), &part.s3_headers)?;
        Ok(stored_etag(&self.cloud.call(&target, request).await?)?)
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        self.complete_upload_with(key, id, parts, condition, &S3Checksums::default()).await
    }

    async fn complete_upload_with(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
        checksums: &S3Checksums,
    ) -> Result<Option<String>, Failure> {
        let target = upload(key, id)?;
        let request = Request::with_body(Method::POST, part_list(parts, checksums).into());
        let mut request = with_headers::<C>(request, &checksums.of_object)?;
        if *condition != Condition::Always {
            precheck(&self.cloud, &path(key)?, condition).await?;
        }
        // GCS takes no condition here, so the check above is all that there is.
        if !C::IS_GCS {
            set_condition(&mut request, condition)?;
        }
        let completed = outcome(self.cloud.send(&target, request).await?, "CompleteMultipartUploadResult");
        let xml = completed.await?.map_err(|refusal| refused(refusal.of_completion(), condition))?;
        Ok(Metadata::file(0, xml::field(&xml, "ETag").as_deref()).etag)
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        self.cloud.call(&upload(key, id)?, empty(Method::DELETE)).await.map(drop)
    }

    async fn relay(&self, key: &str, relayed: &S3Request) -> Result<S3Reply, Failure> {
        let mut target = if key.is_empty() { String::new() } else { path(key)? };
        relayed.query.iter().for_each(|(name, value)| push_parameter(&mut target, name, value));
        let request =
            match relayed.method.parse::<Method>().ok().filter(|_| !C::IS_GCS).ok_or_else(unsupported)? {
                method if method.is_safe() => Request::new(method),
                method => Request::with_body(method, relayed.body.clone()),
            };
        let response = self.cloud.call(&target, with_headers::<C>(request, &relayed.headers)?).await?;
        let headers = response.headers().iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let reply = S3Reply { headers: headers.collect(), xml: client::text(response, MAX_RESULT).await? };
        if xml::has_root(&reply.xml, "Error") {
            Err(Refusal::after_success(&reply.xml).into())
        } else {
            Ok(reply)
        }
    }
}

fn with_headers<C: XmlApi>(mut request: Request, s3_headers: &Headers) -> Result<Request> {
    if !C::IS_GCS {
        s3_headers.iter().try_for_each(|(name, value)| request.set(name, value))?;
    }
    Ok(request)
}

fn empty(method: Method) -> Request {
    Request::with_body(method, Payload::new())
}

/// A request that makes an object with the attributes and settings of `options`.
fn new_object<C: XmlApi>(method: Method, body: Payload, options: &WriteOptions) -> Result<Request> {
    let mut request = Request::with_body(method, body);
    if C::IS_GCS {
        request.set(CONTENT_TYPE, "application/octet-stream")?;
    }
    set_attributes::<C>(&mut request, "", &options.attributes)?;
    if let Some(date) = &options.attributes.expires {
        request.set(EXPIRES, date)?;
    }
    with_settings::<C>(request, options)
}

fn with_settings<C: XmlApi>(mut request: Request, options: &WriteOptions) -> Result<Request> {
    for (name, value) in [("acl", &options.acl), ("storage-class", &options.storage_class)] {
        if let Some(value) = value {
            request.set(format!("{}{name}", C::PREFIX), value)?;
        }
    }
    with_headers::<C>(request, &options.s3_headers)
}

/// GCS's number for the version of an object with these headers. That of a missing object is 0.
fn generation(current: Option<&HeaderMap>) -> Result<&str> {
    let Some(headers) = current else { return Ok("0") };
    let generation = headers.get("x-goog-generation").and_then(|value| value.to_str().ok());
    generation.ok_or_else(|| corrupt("the server gave no generation, which a conditional write needs"))
}

/// What follows the bucket's URL to name an upload.
fn upload(key: &str, id: &str) -> Result<String> {
    // With an empty id, some servers take an abort for the deletion of the object.
    if id.is_empty() || id.len() > MAX_QUERY {
        return Err(no_such_upload());
    }
    let mut target = path(key)?;
    push_parameter(&mut target, "uploadId", id);
    Ok(target)
}

fn part_list(parts: &[(u32, String)], checksums: &S3Checksums) -> String {
    let part = |(number, etag): &(u32, String)| {
        let checksums = checksums.of_parts.get(number).into_iter().flatten();
        let checksums: String =
            checksums.map(|(name, text)| format!("<{name}>{}</{name}>", escape(text.as_str()))).collect();
        format!(
            "<Part><PartNumber>{number}</PartNumber><ETag>\"{}\"</ETag>{checksums}</Part>",
            escape(etag.as_str())
        )
    };
    format!(
        "<CompleteMultipartUpload>{}</CompleteMultipartUpload>",
        parts.iter().map(part).collect::<String>()
    )
}

/// S3 answers a copy or a completion with 200 before it has done the work. That has succeeded only if the body,
/// which this gives, is a `result`. The outer error is that of the connection.
async fn outcome(response: Response, result: &str) -> Result<Result<String, Refusal>> {
    let xml = match Refusal::check(response).await {
        Ok(response) => client::text(response, MAX_RESULT).await?,
        Err(refusal) => return Ok(Err(refusal)),
    };
    Ok(if xml::has_root(&xml, result) { Ok(xml) } else { Err(Refusal::after_success(&xml)) })
}
