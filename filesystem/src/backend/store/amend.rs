//! `object_store`'s calls for uploads, copies and deletions take no extensions and no conditions. These travel
//! with the task instead, and the transport adds them to the request.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest};

use crate::backend::Failure;
use crate::backend::transport::Probe;
use crate::{Error, ErrorKind, Result};

const PAYLOAD_HASH: &str = "x-amz-content-sha256";

#[async_trait]
pub(in crate::backend) trait Signer: Send + Sync {
    /// Signs again a request whose `Authorization` header is `signed`.
    async fn sign(&self, request: &mut HttpRequest, signed: &str) -> object_store::Result<()>;
}

tokio::task_local! {
    static CALL: (Probe, Option<Arc<Amendment>>);
}

/// Which of a call's requests is meant. The call may ask for a token first.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// A put, a copy or the start of an upload.
    Start,
    /// The completion of an upload.
    Completion,
}

/// What to change in the request that starts or publishes an object.
pub(super) struct Amendment {
    stage: Stage,
    headers: HeaderMap,
    body: Option<String>,
    signer: Option<Box<dyn Signer>>,
}

impl Amendment {
    pub(super) fn new(
        stage: Stage,
        headers: Vec<(String, String)>,
        signer: Option<Box<dyn Signer>>,
    ) -> Result<Self> {
        let header = |(name, value): (String, String)| {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let header = header.filter(|(_, value)| value.to_str().is_ok());
            header.ok_or_else(|| Error::new(ErrorKind::Invalid, format!("cannot send the header {name:?}")))
        };
        Ok(Self {
            stage,
            headers: headers.into_iter().map(header).collect::<Result<_>>()?,
            body: None,
            signer,
        })
    }

    /// `object_store` numbers parts by their position, but a client may leave gaps.
    pub(super) fn number_parts(&mut self, parts: &[(u32, String)]) {
        let part = |(number, etag): &(u32, String)| {
            let etag = quick_xml::escape::escape(etag.as_str());
            format!("<Part><PartNumber>{number}</PartNumber><ETag>\"{etag}\"</ETag></Part>")
        };
        let parts: String = parts.iter().map(part).collect();
        self.body = Some(format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"));
    }
}

/// Runs one call of a store, and explains its failure.
pub(super) async fn send<T>(
    amendment: Option<Amendment>,
    call: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Failure> {
    let probe = Probe::default();
    CALL.scope((probe.clone(), amendment.map(Arc::new)), call).await.map_err(|error| {
        let failure = probe.explain(&error);
        match (&error, failure.error.kind()) {
            // A 409.
            (object_store::Error::AlreadyExists { .. }, ErrorKind::Invalid) => {
                Error::new(ErrorKind::AlreadyExists, failure.error.to_string()).into()
            }
            _ => failure,
        }
    })
}

/// Gives `request` what the [`send`] around it holds, if there is one.
pub(in crate::backend) async fn amend(request: &mut HttpRequest) -> Result<(), HttpError> {
    let Ok((probe, amendment)) = CALL.try_with(Clone::clone) else { return Ok(()) };
    if request.extensions().get::<Probe>().is_none() {
        request.extensions_mut().insert(probe);
    }
    let query = request.uri().query().unwrap_or_default();
    let completes = query.contains("uploadId=") || query.contains("comp=blocklist");
    let starts = request.method() == Method::PUT || query.starts_with("uploads");
    let amendment = amendment.filter(|change| match change.stage {
        _ if change.body.is_none() && change.headers.is_empty() => false,
        Stage::Start => starts,
        Stage::Completion => completes,
    });
    let Some(Amendment { headers, body, signer, .. }) = amendment.as_deref() else { return Ok(()) };
    request.headers_mut().extend(headers.clone());
    if let Some(body) = body {
        request.headers_mut().remove(CONTENT_LENGTH);
        request.headers_mut().remove(PAYLOAD_HASH);
        *request.body_mut() = body.clone().into();
    }
    let signed =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let (Some(signer), Some(signed)) = (signer, signed) else { return Ok(()) };
    signer.sign(request, &signed).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
}

#[cfg(feature = "aws")]
#[async_trait]
impl Signer for object_store::aws::AwsCredentialProvider {
    async fn sign(&self, request: &mut HttpRequest, signed: &str) -> object_store::Result<()> {
        // `Credential=id/date/region/s3/aws4_request`
        let scope = signed.split_once("/s3/aws4_request").map(|(scope, _)| scope);
        let Some(region) = scope.and_then(|scope| scope.rsplit('/').next()) else { return Ok(()) };
        let credential = self.get_credential().await?;
        request.headers_mut().remove(AUTHORIZATION);
        // The signer cannot hash a body that is in pieces, as a put's is. The first signature has that hash.
        let hash = request.headers().get(PAYLOAD_HASH).and_then(|hash| hex::decode(hash).ok());
        object_store::aws::AwsAuthorizer::new(&credential, "s3", region)
            .try_authorize(request, hash.as_deref())
    }
}

#[cfg(feature = "azure")]
#[async_trait]
impl Signer for object_store::azure::AzureCredentialProvider {
    async fn sign(&self, request: &mut HttpRequest, signed: &str) -> object_store::Result<()> {
        // A token does not depend on the request; `SharedKey account:signature` does.
        let shared_key = signed.strip_prefix("SharedKey ").and_then(|rest| rest.split_once(':'));
        let Some((account, _)) = shared_key else { return Ok(()) };
        let credential = self.get_credential().await?;
        request.headers_mut().remove(AUTHORIZATION);
        object_store::azure::AzureAuthorizer::new(&credential, account).try_authorize(request)
    }
}
