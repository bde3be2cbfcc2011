//! Looks at a server's status before tonic does.
//!
//! tonic panics on details that are not base64, and drops both code and message if the message is not UTF-8, as
//! when TensorFlow quotes an op's input. It also makes up statuses, which look like a server's.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use tonic::Status;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::transport::{Channel, Error};

/// Put beside a server's status, from where tonic carries it into the metadata.
const MARK: &str = "weir-from-server";
const MESSAGE: &str = "grpc-message";

#[derive(Debug, Clone)]
pub(super) struct Screened(pub(super) Channel);

impl GrpcService<Body> for Screened {
    type ResponseBody = Body;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let response = self.0.call(request);
        Box::pin(async {
            let (mut head, body) = response.await?.into_parts();
            screen(&mut head.headers);
            let body = body.map_frame(|mut frame| {
                if let Some(trailers) = frame.trailers_mut() {
                    screen(trailers);
                }
                frame
            });
            Ok(Response::from_parts(head, Body::new(body)))
        })
    }
}

pub(super) fn is_from_server(status: &Status) -> bool {
    status.metadata().contains_key(MARK)
}

/// Leaves only the code and a message in UTF-8, since nothing else is used.
fn screen(headers: &mut HeaderMap) {
    headers.remove(MARK);
    let Some(code) = headers.remove("grpc-status") else { return };
    let message = headers.remove(MESSAGE).and_then(|message| {
        let text = percent_decode(message.as_bytes()).decode_utf8_lossy();
        HeaderValue::try_from(utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string()).ok()
    });
    headers.clear();
    headers.insert("grpc-status", code);
    headers.insert(MARK, HeaderValue::from_static("1"));
    if let Some(message) = message {
        headers.insert(MESSAGE, message);
    }
}
