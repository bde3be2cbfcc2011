//! Writes to S3, GCS and Azure.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Attribute, GetOptions, HeaderValue, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions,
    PutOptions, UpdateVersion,
};
use parking_lot::Mutex;

use super::amend::{Amendment, Signer, Stage, send};
use super::{MAX_QUERY, StoreBackend, version};
use crate::backend::write::{no_such_upload, random_name, unsupported};
use crate::backend::{Failure, Part, Payload, WriteBackend};
use crate::write::s3_copy;
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

/// The most that S3 copies in one request.
const MAX_COPY: u64 = 5 << 30;
/// Azure discards blocks that are not committed within this time.
const BLOCK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_STAGED: usize = 100_000;

/// How one cloud's writes depart from S3's.
pub(in crate::backend) trait Cloud: ObjectStore + MultipartStore {
    /// The server knows no uploads, only loose blocks; attributes come with the list that joins them.
    const STAGES_BLOCKS: bool = false;
    /// Whether a condition can go with the completion of an upload.
    const COMPLETES_ON_CONDITION: bool = true;
    /// Whether deleting what is missing is answered with 404.
    const MISSES_DELETED: bool = true;
    /// How the headers for an object's ACL and storage class start, if objects have those.
    const SETTING_HEADERS: Option<&str> = None;

    /// The path under which the store's client addresses exactly `key`.
    fn path(key: &str) -> Result<Path> {
        super::path(key)
    }

    /// For a cloud whose signature covers what an [`Amendment`] changes.
    fn signer(&self) -> Option<Box<dyn Signer>> {
        None
    }
}

#[cfg(feature = "aws")]
impl Cloud for object_store::aws::AmazonS3 {
    const MISSES_DELETED: bool = false;
    const SETTING_HEADERS: Option<&str> = Some("x-amz-");

    fn signer(&self) -> Option<Box<dyn Signer>> {
        Some(Box::new(Arc::clone(self.credentials())))
    }
}

#[cfg(feature = "gcp")]
impl Cloud for object_store::gcp::GoogleCloudStorage {
    const COMPLETES_ON_CONDITION: bool = false;
    const SETTING_HEADERS: Option<&str> = Some("x-goog-");
}

#[cfg(feature = "azure")]
impl Cloud for object_store::azure::MicrosoftAzure {
    const STAGES_BLOCKS: bool = true;

    /// The client drops one trailing slash, and would take the marker `a/` for the file `a`.
    fn path(key: &str) -> Result<Path> {
        if key.ends_with('/') { super::path(&format!("{key}/")) } else { super::path(key) }
    }

    fn signer(&self) -> Option<Box<dyn Signer>> {
        Some(Box::new(Arc::clone(self.credentials())))
    }
}

/// The uploads of a cloud that keeps no record of them, by key and id.
#[derive(Debug, Default)]
pub(super) struct Staged(Mutex<HashMap<(String, String), (Attributes, Instant)>>);

impl Staged {
    fn begin(&self, key: &str, attributes: &Attributes) -> Result<String> {
        let (mut uploads, id) = (self.0.lock(), random_name());
        if uploads.len() >= MAX_STAGED {
            uploads.retain(|_, (_, began)| began.elapsed() < BLOCK_LIFETIME);
        }
        if uploads.len() >= MAX_STAGED {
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

impl<S: Cloud> StoreBackend<S> {
    /// Checks `condition` ahead of the write, since servers ignore some, and gives GCS's generation.
    async fn precheck(&self, path: &Path, condition: &Condition) -> Result<Option<String>, Failure> {
        let head = GetOptions { head: true, ..GetOptions::default() };
        let current = match send(None, self.store.get_opts(path, head)).await {
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => None,
            reply => Some(reply?.meta),
        };
        condition.check(current.as_ref().map(version).as_ref())?;
        Ok(current.and_then(|meta| meta.version))
    }

    /// What `MultipartStore` cannot send with a completion.
    fn completion(&self, key: &str, id: &str, condition: &Condition) -> Result<Amendment> {
        let mut headers = Vec::new();
        match condition {
            Condition::IfAbsent if S::COMPLETES_ON_CONDITION => {
                headers.push(("if-none-match".into(), "*".into()))
            }
            Condition::IfMatch(etag) if S::COMPLETES_ON_CONDITION => {
                headers.push(("if-match".into(), quoted(etag)))
            }
            _ => {}
        }
        if S::STAGES_BLOCKS {
            let attributes = self.staged.attributes(key, id)?;
            let blob = |(_, name, value): (_, _, &String)| (format!("x-ms-blob-{name}"), value.clone());
            headers.extend(standard(&attributes).map(blob));
            headers.extend(
                attributes.user.into_iter().map(|(name, value)| (format!("x-ms-meta-{name}"), value)),
            );
        }
        Amendment::new(Stage::Completion, headers, self.store.signer())
    }

    /// The attributes that a new object will have, and what of its request `object_store` cannot send.
    fn start(&self, requested: &Attributes) -> Result<(Attributes, Amendment)> {
        let (attributes, settings) = requested.split_settings();
        let header = |(name, value)| Some((format!("{}{name}", S::SETTING_HEADERS?), value));
        let mut headers: Vec<_> = settings.into_iter().filter_map(header).collect();
        // A signature has to cover the settings, but not `Expires`.
        let signer = if headers.is_empty() { None } else { self.store.signer() };
        headers.extend(attributes.expires.clone().map(|date| ("expires".to_owned(), date)));
        Ok((attributes, Amendment::new(Stage::Start, headers, signer)?))
    }
}

#[async_trait]
impl<S: Cloud> WriteBackend for StoreBackend<S> {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        let (path, size, condition) = (S::path(key)?, payload.content_length() as u64, &options.condition);
        let mode = match condition {
            Condition::Always => PutMode::Overwrite,
            Condition::IfAbsent => PutMode::Create,
            Condition::IfMatch(etag) => {
                let version = self.precheck(&path, condition).await?;
                PutMode::Update(UpdateVersion { e_tag: Some(quoted(etag)), version })
            }
        };
        let (attributes, amendment) = self.start(&options.attributes)?;
        let put = PutOptions { mode, attributes: convert(&attributes)?, ..PutOptions::default() };
        let reply = send(Some(amendment), self.store.put_opts(&path, payload, put)).await;
        let reply = reply.map_err(|failure| refusal(failure, condition))?;
        Ok(Metadata {
            attributes: Some(Arc::new(attributes)),
            ..Metadata::file(size, reply.e_tag.as_deref())
        })
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let path = S::path(key)?;
        let delete = async {
            match self.store.delete(&path).await {
                Err(object_store::Error::NotFound { .. }) if S::MISSES_DELETED => Ok(()),
                outcome => outcome,
            }
        };
        send(None, delete).await
    }

    async fn copy(&self, from: &str, to: &str, size: u64) -> Result<(), Failure> {
        if size > MAX_COPY {
            return Err(unsupported());
        }
        let amendment = Amendment::new(Stage::Start, s3_copy::headers(), self.store.signer())?;
        send(Some(amendment), self.store.copy(&S::path(from)?, &S::path(to)?)).await
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        let (attributes, amendment) = self.start(attributes)?;
        let options =
            PutMultipartOptions { attributes: convert(&attributes)?, ..PutMultipartOptions::default() };
        let path = S::path(key)?;
        if S::STAGES_BLOCKS {
            return Ok(self.staged.begin(key, &attributes)?);
        }
        send(Some(amendment), self.store.create_multipart_opts(&path, options)).await
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        if S::STAGES_BLOCKS {
            self.staged.attributes(key, id)?;
        }
        let (path, id, index) = (S::path(key)?, upload_id(id)?, part.number.saturating_sub(1) as usize);
        let stored = send(None, self.store.put_part(&path, &id, index, part.payload.clone())).await?;
        Ok(stored.content_id.trim_matches('"').to_owned())
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        let (path, id) = (S::path(key)?, upload_id(id)?);
        let mut amendment = self.completion(key, &id, condition)?;
        if *condition != Condition::Always {
            self.precheck(&path, condition).await?;
        }
        if !S::STAGES_BLOCKS && parts.iter().zip(1..).any(|((number, _), position)| *number != position) {
            amendment.number_parts(parts);
        }
        let part_id = |(_, etag): &(u32, String)| PartId {
            content_id: if S::STAGES_BLOCKS { etag.clone() } else { quoted(etag) },
        };
        let complete = self.store.complete_multipart(&path, &id, parts.iter().map(part_id).collect());
        let reply = send(Some(amendment), complete).await.map_err(|failure| refusal(failure, condition))?;
        self.staged.end(key, &id);
        Ok(Metadata::file(0, reply.e_tag.as_deref()).etag)
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        if S::STAGES_BLOCKS {
            return self.staged.end(key, id).then_some(()).ok_or_else(|| no_such_upload().into());
        }
        send(None, self.store.abort_multipart(&S::path(key)?, &upload_id(id)?)).await
    }
}

/// With an empty id, some servers take an abort for the deletion of the object.
fn upload_id(id: &str) -> Result<String> {
    if id.is_empty() || id.len() > MAX_QUERY { Err(no_such_upload()) } else { Ok(id.to_owned()) }
}

/// Clouds have several statuses for a condition that does not hold.
fn refusal(failure: Failure, condition: &Condition) -> Failure {
    match failure.error.kind() {
        ErrorKind::Changed | ErrorKind::AlreadyExists if *condition != Condition::Always => {
            condition.failure().into()
        }
        _ => failure,
    }
}

fn quoted(etag: &str) -> String {
    format!("\"{etag}\"")
}

/// The attributes that all clouds keep, each with its header.
fn standard(attributes: &Attributes) -> impl Iterator<Item = (Attribute, &'static str, &String)> {
    let all = [
        (Attribute::ContentType, "content-type", &attributes.content_type),
        (Attribute::ContentEncoding, "content-encoding", &attributes.content_encoding),
        (Attribute::ContentDisposition, "content-disposition", &attributes.content_disposition),
        (Attribute::ContentLanguage, "content-language", &attributes.content_language),
        (Attribute::CacheControl, "cache-control", &attributes.cache_control),
    ];
    all.into_iter().filter_map(|(attribute, header, value)| Some((attribute, header, value.as_ref()?)))
}

/// Checked here, because `object_store`'s signers panic on a header that is not text.
fn convert(attributes: &Attributes) -> Result<object_store::Attributes> {
    let standard = standard(attributes).map(|(name, _, value)| (name, value));
    let user =
        attributes.user.iter().map(|(name, value)| (Attribute::Metadata(Cow::Owned(name.clone())), value));
    let checked = standard.chain(user).map(|(name, value)| {
        if HeaderValue::from_str(value).is_ok_and(|value| value.to_str().is_ok()) {
            return Ok((name, value.clone()));
        }
        Err(Error::new(ErrorKind::Invalid, format!("the attribute {name:?} must be printable ASCII")))
    });
    checked.collect()
}
