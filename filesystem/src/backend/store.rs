//! What every back end on `object_store` shares.

pub(super) mod amend;
mod write;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{Path, PathPart};
use object_store::{Attribute, GetOptions, GetResult, ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use self::write::{Cloud, Staged};
use super::transport::{self, Expires, Probe};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::{Attributes, Error, ErrorKind, Metadata, Result};

/// A store that was built with [`transport::Connector`] and without retries.
#[derive(Debug)]
pub(super) struct StoreBackend<S> {
    store: S,
    staged: Staged,
    /// Most objects of a bucket have the same attributes, which then take no memory of their own.
    recent: Mutex<Arc<Attributes>>,
}

impl<S: ObjectStore> StoreBackend<S> {
    pub(super) fn new(store: S) -> Self {
        Self { store, staged: Staged::default(), recent: Mutex::default() }
    }

    async fn request(&self, path: &Path, options: GetOptions, probe: &Probe) -> Result<GetResult, Failure> {
        let options = GetOptions { extensions: probe.extensions(), ..options };
        self.store.get_opts(path, options).await.map_err(|error| probe.explain(&error))
    }

    fn describe(&self, reply: &GetResult) -> Metadata {
        let expires = reply.extensions.get::<Expires>().map(|expires| expires.0.clone());
        let mut attributes = Attributes { expires, ..Attributes::default() };
        for (name, value) in &reply.attributes {
            match name {
                Attribute::ContentType => attributes.content_type = Some(value.to_string()),
                Attribute::ContentEncoding => attributes.content_encoding = Some(value.to_string()),
                Attribute::ContentDisposition => attributes.content_disposition = Some(value.to_string()),
                Attribute::ContentLanguage => attributes.content_language = Some(value.to_string()),
                Attribute::CacheControl => attributes.cache_control = Some(value.to_string()),
                Attribute::Metadata(name) => {
                    drop(attributes.user.insert(name.to_string(), value.to_string()))
                }
                _ => {}
            }
        }
        let mut recent = self.recent.lock();
        if **recent != attributes {
            *recent = Arc::new(attributes);
        }
        Metadata { attributes: Some(Arc::clone(&recent)), ..version(&reply.meta) }
    }
}

#[async_trait]
impl<S: Cloud + PaginatedListStore> Backend for StoreBackend<S> {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let options = GetOptions { head: true, ..GetOptions::default() };
        Ok(self.describe(&self.request(&S::path(key)?, options, &Probe::default()).await?))
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let (path, probe) = (S::path(key)?, Probe::default());
        let if_match = request.if_match.as_ref().map(|etag| format!("\"{etag}\""));
        let whole = GetOptions { if_match, ..GetOptions::default() };
        let ranged = GetOptions { range: Some(request.range.clone().into()), ..whole.clone() };
        let reply = match self.request(&path, ranged, &probe).await {
            // `object_store` refuses a reply with another range than it asked for.
            Err(_) if probe.succeeded() => self.request(&path, whole, &Probe::default()).await?,
            reply => reply?,
        };
        let (metadata, range) = (self.describe(&reply), reply.range.clone());
        let body = reply.into_stream().map_err(|error| Probe::default().explain(&error).error);
        Ok(GetReply::new(metadata, range, body.boxed()))
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        let probe = Probe::for_listing();
        let options = PaginatedListOptions {
            offset: request.start_after.clone(),
            delimiter: request.delimiter.clone().map(Cow::Owned),
            max_keys: request.limit,
            page_token: request.token.clone(),
            extensions: probe.extensions(),
        };
        let prefix = Some(request.prefix.as_str()).filter(|prefix| !prefix.is_empty());
        let page = self.store.list_paginated(prefix, options).await.map_err(|error| probe.explain(&error))?;
        let key = |path: &Path| transport::reveal(path.as_ref());
        let object = |meta: &ObjectMeta| Ok((key(&meta.location)?, version(meta)));
        Ok(ListPage {
            objects: page.result.objects.iter().map(object).collect::<Result<_>>()?,
            prefixes: page.result.common_prefixes.iter().map(key).collect::<Result<_>>()?,
            next: page.page_token.filter(|token| !token.is_empty()),
        })
    }
}

fn version(meta: &ObjectMeta) -> Metadata {
    // `object_store` reports a missing time as 1970.
    let modified = Some(meta.last_modified.into()).filter(|time| *time != SystemTime::UNIX_EPOCH);
    Metadata { modified, ..Metadata::file(meta.size, meta.e_tag.as_deref()) }
}

/// The path that is exactly `key`. `Path::from` and `Path::parse` may both name another object.
fn path(key: &str) -> Result<Path> {
    let path =
        key.split('/').try_fold(Path::default(), |path, part| Some(path.join(PathPart::parse(part).ok()?)));
    path.filter(|path| !key.is_empty() && path.as_ref() == key).ok_or_else(|| {
        let rule =
            "cannot address a key that starts with '/' or holds a control character or a '.' or '..' segment";
        Error::new(ErrorKind::Invalid, rule)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_names_itself_or_nothing() {
        for key in ["a", "a/", "a//b", "a%2Fb", "ü [1]+#?*", "a/.../b"] {
            assert_eq!(path(key).unwrap().as_ref(), key);
        }
        assert!(["", "/a", "a/./b", "../a", "a\tb"].iter().all(|key| path(key).is_err()));
    }
}
