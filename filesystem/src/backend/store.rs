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

/// The clouds allow 1,024 bytes or characters. `object_store` panics on a URL of more than 64 KiB.
const MAX_KEY: usize = 4096;
/// The same for all parameters of a request, which escaping may make three times as long.
const MAX_QUERY: usize = 4 * MAX_KEY;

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

    /// A page, and whether it is of an Azure account with a hierarchical namespace.
    pub(super) async fn page(&self, request: &ListRequest) -> Result<(ListPage, bool), Failure>
    where
        S: PaginatedListStore,
    {
        let parameters = [&request.start_after, &request.delimiter, &request.token].into_iter().flatten();
        if parameters.chain([&request.prefix]).map(String::len).sum::<usize>() > MAX_QUERY {
            return Err(
                Error::new(ErrorKind::Invalid, "the listing's prefix, start or token is too long").into()
            );
        }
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
        let page = ListPage {
            objects: page.result.objects.iter().map(object).collect::<Result<_>>()?,
            prefixes: page.result.common_prefixes.iter().map(key).collect::<Result<_>>()?,
            next: page.page_token.filter(|token| !token.is_empty()),
        };
        Ok((page, probe.is_hierarchical()))
    }
}

#[async_trait]
impl<S: Cloud + PaginatedListStore> Backend for StoreBackend<S> {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let (path, probe) = (S::path(key)?, Probe::default());
        let head = GetOptions { head: true, ..GetOptions::default() };
        match self.request(&path, head, &probe).await {
            // A folder of an Azure account with a hierarchical namespace.
            Err(failure) if probe.succeeded() && failure.error.kind() == ErrorKind::NotFound => {
                Ok(Metadata::directory())
            }
            // Only a body tells an expired token from a wrong region or a bad key.
            Err(_) if probe.was_refused(|status, code| status == 400 && code.is_empty()) => {
                let first = GetOptions { range: Some((0..1).into()), ..GetOptions::default() };
                Ok(self.describe(&self.request(&path, first, &Probe::default()).await?))
            }
            reply => Ok(self.describe(&reply?)),
        }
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
        Ok(self.page(request).await?.0)
    }
}

fn version(meta: &ObjectMeta) -> Metadata {
    // `object_store` reports a missing time as 1970.
    let modified = Some(meta.last_modified.into()).filter(|time| *time != SystemTime::UNIX_EPOCH);
    Metadata { modified, ..Metadata::file(meta.size, meta.e_tag.as_deref()) }
}

/// The path that is exactly `key`. `Path::from` and `Path::parse` may both name another object.
pub(super) fn path(key: &str) -> Result<Path> {
    if key.len() > MAX_KEY {
        return Err(Error::new(ErrorKind::Invalid, "the key is longer than the store allows"));
    }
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
