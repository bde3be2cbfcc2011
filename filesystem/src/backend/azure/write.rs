//! Deletions and folders, where `object_store` falls short. All other writes are its own.

use async_trait::async_trait;
use http::Method;
use http::header::CONTENT_LENGTH;
use object_store::azure::AzureAuthorizer;
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::{CredentialProvider, HeaderValue};
use url::Url;

use super::Container;
use crate::backend::transport::Probe;
use crate::backend::{Backend, Failure, Part, Payload, WriteBackend, store};
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, WriteOptions};

impl Container {
    /// `object_store` deletes only in batches, and its reading of their replies loses each blob's error.
    async fn delete_blob(&self, key: &str, probe: &Probe) -> Result<(), Failure> {
        store::path(key)?;
        let invalid = || Error::new(ErrorKind::Invalid, "the blob's URL is not valid");
        let mut url = Url::parse(&self.url).map_err(|_| invalid())?;
        url.path_segments_mut().map_err(|()| invalid())?.extend(key.split('/'));
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = Method::DELETE;
        *request.uri_mut() = url.as_str().parse().map_err(|_| invalid())?;
        *request.extensions_mut() = probe.extensions();
        request.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from(0));
        let send = async {
            if let Some(credentials) = &self.credentials {
                let credential = credentials.get_credential().await?;
                AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request)?;
            }
            let reply = self.client.execute(request).await;
            reply.map_err(|error| object_store::Error::Generic { store: "Azure", source: error.into() })
        };
        send.await.map_err(|error| probe.explain(&error))?;
        // Not any 404: that is also the answer to who may not see the container.
        let is_gone = probe.was_refused(|_, code| matches!(code, "BlobNotFound" | "PathNotFound"));
        probe.refusal().filter(|_| !is_gone).map_or(Ok(()), Err)
    }

    /// In a hierarchical namespace. Like a marker's deletion, it spares a file of that name and the folder's files.
    async fn delete_folder(&self, name: &str) -> Result<(), Failure> {
        match self.head(name).await {
            Ok(found) if found.is_dir => {}
            Err(failure) if failure.error.kind() != ErrorKind::NotFound => return Err(failure),
            _ => return Ok(()),
        }
        let probe = Probe::default();
        match self.delete_blob(name, &probe).await {
            Err(_) if probe.was_refused(|status, _| status == 409) => Ok(()),
            outcome => outcome,
        }
    }
}

/// There is no `copy`, since Azure acknowledges one before it is finished.
#[async_trait]
impl WriteBackend for Container {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let mut options = options.clone();
        if key.ends_with('/') && payload.content_length() == 0 {
            // This is what makes it a folder in a hierarchical namespace.
            options.attributes.user.insert("hdi_isfolder".to_owned(), "true".to_owned());
        }
        self.store.put(key, payload, &options).await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let probe = Probe::default();
        match (self.delete_blob(key, &probe).await, key.strip_suffix('/')) {
            (Err(_), Some(name)) if probe.was_refused(|_, code| code == "InvalidUri") => {
                self.delete_folder(name).await
            }
            (outcome, _) => outcome,
        }
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        self.store.begin_upload(key, attributes).await
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        self.store.put_part(key, id, part).await
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        self.store.complete_upload(key, id, parts, condition).await
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        self.store.abort_upload(key, id).await
    }
}
