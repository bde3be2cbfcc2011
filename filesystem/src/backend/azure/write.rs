//! Puts, deletions, and uploads as blocks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use parking_lot::Mutex;
use reqwest::Response;

use super::Container;
use crate::backend::client::{Refusal, Request};
use crate::backend::cloud::write::{self, precheck, refused, set_condition, stored_etag};
use crate::backend::cloud::{Cloud, path, push_parameter};
use crate::backend::write::{no_such_upload, random_name};
use crate::backend::{Backend, Failure, Part, Payload, WriteBackend};
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

/// Azure discards blocks that are not committed within this time.
const BLOCK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_UPLOADS: usize = 100_000;

/// The unfinished uploads, by key and id. Azure knows only loose blocks, and takes a blob's attributes with the
/// list that joins them.
#[derive(Debug, Default)]
pub(super) struct Uploads(Mutex<HashMap<(String, String), (Attributes, Instant)>>);

impl Uploads {
    fn begin(&self, key: &str, attributes: &Attributes) -> Result<String> {
        let (mut uploads, id) = (self.0.lock(), random_name());
        if uploads.len() >= MAX_UPLOADS {
            uploads.retain(|_, (_, began)| began.elapsed() < BLOCK_LIFETIME);
        }
        if uploads.len() >= MAX_UPLOADS {
            return Err(Error::new(ErrorKind::FailedPrecondition, "too many uploads are unfinished"));
        }
        uploads.insert((key.to_owned(), id.clone()), (attributes.clone(), Instant::now()));
        Ok(id)
    }

    fn attributes(&self, key: &str, id: &str) -> Result<Attributes> {
        let found = self.0.lock().get(&(key.to_owned(), id.to_owned())).cloned();
        found.map(|(attributes, _)| attributes).ok_or_else(no_such_upload)
    }

    fn end(&self, key: &str, id: &str) -> bool {
        self.0.lock().remove(&(key.to_owned(), id.to_owned())).is_some()
    }
}

impl Container {
    async fn send_delete(&self, key: &str) -> Result<Response, Failure> {
        self.send(&path(key)?, Request::with_body(Method::DELETE, Payload::new())).await
    }

    /// In a hierarchical namespace. Like a marker's deletion, it spares a file of that name and the folder's files.
    async fn delete_folder(&self, name: &str) -> Result<(), Failure> {
        match self.head(name).await {
            Ok(found) if found.is_dir => {}
            Err(failure) if failure.error.kind() != ErrorKind::NotFound => return Err(failure),
            _ => return Ok(()),
        }
        match Refusal::check(self.send_delete(name).await?).await {
            // A 409 says that the folder is not empty.
            Err(refusal) if refusal.status != 409 && !is_gone(&refusal) => Err(refusal.into()),
            _ => Ok(()),
        }
    }
}

/// Not any 404: that is also the answer to who may not see the container.
fn is_gone(refusal: &Refusal) -> bool {
    matches!(refusal.code.as_str(), "BlobNotFound" | "PathNotFound")
}

/// A request that makes a blob.
fn new_blob(body: Payload, attributes: &Attributes, condition: &Condition) -> Result<Request> {
    let mut request = Request::with_body(Method::PUT, body);
    write::set_attributes::<Container>(&mut request, "x-ms-blob-", attributes)?;
    set_condition(&mut request, condition)?;
    Ok(request)
}

/// There is no `copy`, since Azure acknowledges one before it is finished.
#[async_trait]
impl WriteBackend for Container {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let (path, condition, mut attributes) = (path(key)?, &options.condition, options.attributes.clone());
        if key.ends_with('/') && payload.content_length() == 0 {
            // This is what makes it a folder in a hierarchical namespace.
            attributes.user.insert("hdi_isfolder".to_owned(), "true".to_owned());
        }
        let mut request = new_blob(payload, &attributes, condition)?;
        request.set("x-ms-blob-type", "BlockBlob")?;
        if let Condition::IfMatch(_) = condition {
            precheck(self, &path, condition).await?;
        }
        write::put(self, &path, request, &attributes, condition).await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let Err(refusal) = Refusal::check(self.send_delete(key).await?).await else { return Ok(()) };
        match key.strip_suffix('/') {
            // A hierarchical namespace has folders in the place of markers.
            Some(name) if refusal.code == "InvalidUri" => self.delete_folder(name).await,
            _ if is_gone(&refusal) => Ok(()),
            _ => Err(refusal.into()),
        }
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        // What could not be sent at the end is refused now.
        path(key)?;
        new_blob(Payload::new(), attributes, &Condition::Always)?;
        Ok(self.uploads.begin(key, attributes)?)
    }

    /// A block's name serves as the part's ETag. It is random, since all uploads of a key share its blocks.
    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        self.uploads.attributes(key, id)?;
        let (mut target, block) = (format!("{}?comp=block", path(key)?), random_name());
        push_parameter(&mut target, "blockid", &BASE64_STANDARD.encode(&block));
        self.call(&target, Request::with_body(Method::PUT, part.payload.clone())).await?;
        Ok(block)
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        let (path, attributes) = (path(key)?, self.uploads.attributes(key, id)?);
        let request = new_blob(block_list(parts).into(), &attributes, condition)?;
        if *condition != Condition::Always {
            precheck(self, &path, condition).await?;
        }
        let response = Refusal::check(self.send(&format!("{path}?comp=blocklist"), request).await?).await;
        let etag = stored_etag(&response.map_err(|refusal| refused(refusal, condition))?)?;
        self.uploads.end(key, id);
        Ok(Some(etag))
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        self.uploads.end(key, id).then_some(()).ok_or_else(|| no_such_upload().into())
    }
}

fn block_list(parts: &[(u32, String)]) -> String {
    let block =
        |(_, name): &(u32, String)| format!("<Uncommitted>{}</Uncommitted>", BASE64_STANDARD.encode(name));
    let blocks: String = parts.iter().map(block).collect();
    format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>{blocks}</BlockList>")
}
