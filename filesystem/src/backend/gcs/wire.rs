//! What `object_store`'s requests to GCS, and the replies to them, need changed.

use async_trait::async_trait;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, Method};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, HeaderValue};

use crate::backend::transport::Connector;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) struct Wire<T>(pub(super) T);

impl HttpConnector for Wire<Connector> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Wire(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for Wire<HttpClient> {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.headers().get(AUTHORIZATION).is_some_and(|value| value == "Bearer ") {
            request.headers_mut().remove(AUTHORIZATION);
        }
        // A listing, which has a query string, must not come compressed.
        if !matches!(*request.method(), Method::GET | Method::HEAD) || request.uri().query().is_some() {
            return self.0.execute(request).await;
        }
        // Otherwise GCS unpacks a gzip-encoded object, ignores ranges of it, and gives it no size and no ETag.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let mut reply = self.0.execute(request).await?;
        if reply.status().is_success() && !reply.headers().contains_key(CONTENT_LENGTH) {
            add_length(reply.headers_mut()).map_err(|error| HttpError::new(HttpErrorKind::Decode, error))?;
        }
        Ok(reply)
    }
}

/// A large gzip-encoded object comes in chunks, and `object_store` refuses a reply without a length. For a part of
/// the object it goes by `Content-Range`, whatever the length says.
fn add_length(headers: &mut HeaderMap) -> Result<()> {
    let is_gzip = |name: &str| headers.get(name).is_some_and(|coding| coding == "gzip");
    if is_gzip("x-goog-stored-content-encoding") && !is_gzip(CONTENT_ENCODING.as_str()) {
        let message = "GCS sends this object only unpacked; set its Cache-Control to no-transform";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if let Some(length) = headers.get("x-goog-stored-content-length").cloned() {
        headers.insert(CONTENT_LENGTH, length);
    }
    Ok(())
}
