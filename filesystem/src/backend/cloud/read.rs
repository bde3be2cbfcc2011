//! HEAD and GET of an object.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::CONTENT_RANGE;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use reqwest::Response;

use super::{Cloud, path, push_parameter, version_id};
use crate::backend::client::{self, Refusal, Request, corrupt, reply};
use crate::backend::{Failure, GetReply, GetRequest};
use crate::{Attributes, Error, ErrorKind, Metadata, Result};

/// Reads the objects of one bucket.
#[derive(Debug, Default)]
pub(in crate::backend) struct Reader {
    /// Most objects of a bucket have the same attributes, which then take no memory of their own.
    recent: Mutex<Arc<Attributes>>,
    /// Whether the store has refused an `If-Match` that was true.
    refuses_conditions: AtomicBool,
}

impl Reader {
    pub(in crate::backend) async fn head<C: Cloud>(&self, cloud: &C, key: &str) -> Result<Metadata, Failure> {
        let response = cloud.send(&path(key)?, Request::new(Method::HEAD)).await?;
        match Refusal::check(response).await {
            Ok(response) if C::is_folder(response.headers()) => Ok(Metadata::directory()),
            Ok(response) => Ok(self.describe::<C>(response.headers(), whole_size::<C>(response.headers())?)),
            // Only a body tells an expired token from a wrong region or a bad key.
            Err(refusal) if refusal.status == 400 && refusal.code.is_empty() => {
                Ok(self.get(cloud, key, &GetRequest::new(0..1)).await?.metadata)
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(in crate::backend) async fn get<C: Cloud>(
        &self,
        cloud: &C,
        key: &str,
        request: &GetRequest,
    ) -> Result<GetReply, Failure> {
        let mut target = path(key)?;
        if let Some(id) = &request.version_id {
            push_parameter(&mut target, C::VERSION_PARAMETER, id);
        }
        let response = self.download(cloud, &target, request).await?;
        if C::is_folder(response.headers()) {
            return Err(Error::new(ErrorKind::NotFound, "not found").into());
        }
        let (range, size) = extent::<C>(response.status(), response.headers())?;
        Ok(GetReply::new(self.describe::<C>(response.headers(), size), range, client::body(response)))
    }

    /// Drops the condition if the store objects to it. The caller checks the ETag of every reply, so versions
    /// do not mix without one.
    async fn download(
        &self,
        cloud: &impl Cloud,
        target: &str,
        request: &GetRequest,
    ) -> Result<Response, Failure> {
        if request.if_match.is_some() && !self.refuses_conditions.load(Relaxed) {
            match Refusal::check(cloud.send(target, Request::get(request)?).await?).await {
                Err(refusal) if matches!(refusal.status, 400 | 412 | 501) => {}
                outcome => return Ok(outcome?),
            }
        }
        let response = cloud.call(target, Request::get(&GetRequest::new(request.range.clone()))?).await?;
        if request.if_match.is_some() && reply::version(response.headers(), 0).etag == request.if_match {
            self.refuses_conditions.store(true, Relaxed);
        }
        Ok(response)
    }

    fn describe<C: Cloud>(&self, headers: &HeaderMap, size: u64) -> Metadata {
        let mut attributes = Attributes { s3_headers: s3_headers(headers), ..Attributes::default() };
        for (name, value) in headers {
            let attribute = match name.as_str() {
                "content-type" => &mut attributes.content_type,
                "content-encoding" => &mut attributes.content_encoding,
                "content-disposition" => &mut attributes.content_disposition,
                "content-language" => &mut attributes.content_language,
                "cache-control" => &mut attributes.cache_control,
                "expires" => &mut attributes.expires,
                name => {
                    if let Some(name) =
                        name.strip_prefix(C::PREFIX).and_then(|rest| rest.strip_prefix("meta-"))
                    {
                        attributes.user.insert(C::decode_name(name), ascii(value.as_bytes()));
                    }
                    continue;
                }
            };
            *attribute = Some(ascii(value.as_bytes()));
        }
        let mut recent = self.recent.lock();
        if **recent != attributes {
            *recent = Arc::new(attributes);
        }
        let version_id = headers.get(C::VERSION_HEADER).and_then(|id| version_id(id.to_str().ok()?));
        Metadata { attributes: Some(Arc::clone(&recent)), version_id, ..reply::version(headers, size) }
    }
}

/// What a reply says of the object's encryption and storage class.
pub(super) fn s3_headers(headers: &HeaderMap) -> BTreeMap<String, String> {
    let is_kept =
        |name: &str| name.starts_with("x-amz-server-side-encryption") || name == "x-amz-storage-class";
    let kept = headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    kept.map(|(name, value)| (name.to_string(), ascii(value.as_bytes()))).collect()
}

/// What a reply holds of an object, and that object's size. A server that ignores the range sends all of it.
fn extent<C: Cloud>(status: StatusCode, headers: &HeaderMap) -> Result<(Range<u64>, u64)> {
    // Some servers send a part with the status 200, which must not pass for a short object.
    if status == StatusCode::PARTIAL_CONTENT || headers.contains_key(CONTENT_RANGE) {
        let (range, size) = reply::part(headers)?;
        return Ok((range, size.ok_or_else(no_size)?));
    }
    whole_size::<C>(headers).map(|size| (0..size, size))
}

fn whole_size<C: Cloud>(headers: &HeaderMap) -> Result<u64> {
    C::size(headers)?.ok_or_else(no_size)
}

fn no_size() -> Error {
    corrupt("the reply does not give the object's size")
}

/// Escapes what is not ASCII, so that an attribute can be sent on in a copy or by the endpoint.
fn ascii(value: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.remove(b'\t');
    percent_encode(value, ESCAPED).to_string()
}
