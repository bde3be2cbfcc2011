//! A wrapped store as a back end to read from.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use object_store::path::{Path, PathPart};
use object_store::{Extensions, GetOptions, GetResult, ObjectMeta, ObjectStore};

use super::error::{carry, may_be_about_range};
use crate::backend::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest};
use crate::{Error, ErrorKind, Metadata, Result};

/// A version in the inner store's own terms.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Description {
    pub(super) meta: ObjectMeta,
    pub(super) attributes: object_store::Attributes,
}

pub(super) struct Adapter {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) extensions: Extensions,
    pub(super) is_named: bool,
}

impl Adapter {
    async fn request(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.store.get_opts(path, options.with_extensions(self.extensions.clone())).await
    }
}

#[async_trait]
impl Backend for Adapter {
    fn may_persist(&self) -> bool {
        self.is_named
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        Ok(describe(&self.request(&path(key)?, GetOptions::new().with_head(true)).await.map_err(carry)?))
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let (path, whole) = (path(key)?, GetOptions::new().with_if_match(request.if_match.clone()));
        let reply = match self.request(&path, whole.clone().with_range(Some(request.range.clone()))).await {
            // That is how a server that ignores ranges is reported.
            Err(object_store::Error::NotSupported { .. }) => self.request(&path, whole).await,
            Err(error) if may_be_about_range(&error) && self.head(key).await?.size <= request.range.start => {
                return Err(Error::new(ErrorKind::OutOfRange, error.to_string()).into());
            }
            reply => reply,
        };
        let reply = reply.map_err(carry)?;
        Ok(GetReply::new(describe(&reply), reply.range.clone(), reply.into_stream().map_err(carry).boxed()))
    }

    async fn list(&self, _: &ListRequest) -> Result<ListPage, Failure> {
        Err(Error::new(ErrorKind::Unsupported, "a wrapped store is listed through its CachedStore").into())
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

fn describe(GetResult { meta, attributes, .. }: &GetResult) -> Metadata {
    let metadata = Metadata::file(meta.size, meta.e_tag.as_deref());
    Metadata {
        // Spelt as the store spelt it: some quote their ETags, some do not, and each matches only its own form.
        etag: metadata.etag.as_ref().and(meta.e_tag.clone()),
        modified: Some(meta.last_modified.into()),
        description: Some(Arc::new(Description { meta: meta.clone(), attributes: attributes.clone() })),
        ..metadata
    }
}

/// The path whose text is `key`. `Path::from` would encode it again, and `Path::parse` trims slashes.
fn path(key: &str) -> Result<Path> {
    key.split('/').try_fold(Path::default(), |path, part| match PathPart::parse(part) {
        Ok(part) => Ok(path.join(part)),
        Err(error) => Err(Error::new(ErrorKind::Invalid, error.to_string())),
    })
}
