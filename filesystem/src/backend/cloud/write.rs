//! The attributes and conditions of a write, as headers.

use std::sync::Arc;

use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, Method};
use reqwest::Response;

use super::Cloud;
use super::read::s3_headers;
use crate::backend::Failure;
use crate::backend::client::{Refusal, Request, corrupt, reply};
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result};

/// `prefix` goes before the names of the standard attributes.
pub(in crate::backend) fn set_attributes<C: Cloud>(
    request: &mut Request,
    prefix: &str,
    attributes: &Attributes,
) -> Result<()> {
    for (name, value) in [
        ("content-type", &attributes.content_type),
        ("content-encoding", &attributes.content_encoding),
        ("content-disposition", &attributes.content_disposition),
        ("content-language", &attributes.content_language),
        ("cache-control", &attributes.cache_control),
    ] {
        if let Some(value) = value {
            request.set(format!("{prefix}{name}"), value)?;
        }
    }
    for (name, value) in &attributes.user {
        request.set(format!("{}meta-{}", C::PREFIX, C::encode_name(name)), value)?;
    }
    Ok(())
}

pub(in crate::backend) fn set_condition(request: &mut Request, condition: &Condition) -> Result<()> {
    match condition {
        Condition::Always => Ok(()),
        Condition::IfAbsent => request.set(IF_NONE_MATCH, "*"),
        Condition::IfMatch(etag) => request.set(IF_MATCH, format!("\"{etag}\"")),
    }
}

/// Checks `condition` ahead of a write, since servers ignore some. Gives the object's headers, if there is one.
pub(in crate::backend) async fn precheck<C: Cloud>(
    cloud: &C,
    path: &str,
    condition: &Condition,
) -> Result<Option<HeaderMap>, Failure> {
    let current = match cloud.call(path, Request::new(Method::HEAD)).await {
        Ok(response) => Some(response.headers().clone()).filter(|headers| !C::is_folder(headers)),
        Err(failure) if failure.error.kind() == ErrorKind::NotFound => None,
        Err(failure) => return Err(failure),
    };
    condition.check(current.as_ref().map(|headers| reply::version(headers, 0)).as_ref())?;
    Ok(current)
}

/// What it means that a write on `condition` was refused. Clouds have several statuses for one that does not hold.
pub(in crate::backend) fn refused(refusal: Refusal, condition: &Condition) -> Failure {
    let (status, failure) = (refusal.status, Failure::from(refusal));
    let kind = failure.error.kind();
    // Azure says "exists" with 409, and Cloudflare R2 with 304.
    let exists = kind == ErrorKind::Invalid && matches!(status, 304 | 409);
    match condition {
        Condition::Always if exists => Error::new(ErrorKind::AlreadyExists, failure.error.to_string()).into(),
        Condition::Always => failure,
        _ if exists || kind == ErrorKind::Changed => condition.failure().into(),
        _ => failure,
    }
}

/// Sends the PUT of a whole object, and gives the version that it made.
pub(in crate::backend) async fn put(
    cloud: &impl Cloud,
    path: &str,
    request: Request,
    attributes: &Attributes,
    condition: &Condition,
) -> Result<Metadata, Failure> {
    let size = request.body.content_length() as u64;
    let response = Refusal::check(cloud.send(path, request).await?).await;
    let response = response.map_err(|refusal| refused(refusal, condition))?;
    let attributes = Attributes { s3_headers: s3_headers(response.headers()), ..attributes.clone() };
    Ok(Metadata {
        attributes: Some(Arc::new(attributes)),
        ..Metadata::file(size, Some(&stored_etag(&response)?))
    })
}

/// A success without an ETag comes from something other than a store, which has kept nothing.
pub(in crate::backend) fn stored_etag(response: &Response) -> Result<String> {
    let etag = reply::version(response.headers(), 0).etag;
    etag.ok_or_else(|| corrupt("the reply to a write has no ETag; check the endpoint"))
}
