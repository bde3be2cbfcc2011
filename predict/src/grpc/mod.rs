//! The gRPC API: `PredictionService`, and the status of `ModelService`.

pub(crate) mod messages;
pub(crate) mod methods;

use std::convert::Infallible;
use std::sync::Arc;

use futures::stream;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};
use prost::Message;
use tensorweir_listener::Guard;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding, EncodeBody};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::call::{Call, Shared, admit};
use crate::error::{Failure, Result};

pub(crate) async fn answer(
    shared: Arc<Shared>,
    guard: Arc<Guard>,
    request: Request<Incoming>,
) -> std::result::Result<Response<Body>, Infallible> {
    Ok(dispatch(&shared, &guard, request).await.unwrap_or_else(|failure| Status::from(failure).into_http()))
}

async fn dispatch(shared: &Arc<Shared>, guard: &Guard, request: Request<Incoming>) -> Result<Response<Body>> {
    admit(guard, &request)?;
    let path = request.uri().path().to_owned();
    let mut call = Call::new(shared);
    // A client that passes its own deadline resets the stream, which drops this future and with it the run.
    macro_rules! unary {
        ($method:path) => {
            call.within_deadline(async move |call| {
                let message = decode(call, request).await?;
                Ok(encode($method(call, message).await?))
            })
            .await
        };
    }
    match path.strip_prefix("/tensorflow.serving.").unwrap_or_default() {
        "PredictionService/Predict" => unary!(methods::predict),
        "PredictionService/Classify" => unary!(methods::classify),
        "PredictionService/Regress" => unary!(methods::regress),
        "PredictionService/MultiInference" => unary!(methods::multi_inference),
        "PredictionService/GetModelMetadata" => unary!(methods::metadata),
        "ModelService/GetModelStatus" => unary!(methods::status),
        _ => Err(Failure::new(Code::Unimplemented, format!("there is no method {path:.200}"))),
    }
}

async fn decode<M: Message + Default + 'static>(call: &mut Call, request: Request<Incoming>) -> Result<M> {
    let encoding = match request.headers().get("grpc-encoding").map(HeaderValue::as_bytes) {
        None | Some(b"identity") => None,
        Some(b"gzip") => Some(CompressionEncoding::Gzip),
        Some(_) => {
            return Err(Failure::new(Code::Unimplemented, "a request may be compressed only with gzip"));
        }
    };
    // The whole body is read first, so that its bytes count towards the memory of all requests.
    let body = Full::new(call.read(request.into_body()).await?);
    let decoder = ProstCodec::<(), M>::default().decoder();
    match Streaming::new_request(decoder, body, encoding, Some(call.limit())).message().await {
        Ok(Some(message)) => Ok(message),
        Ok(None) => Err(Failure::invalid("the request has no message")),
        Err(status) if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) => {
            Err(Failure::too_large(call.limit()))
        }
        Err(status) => Err(Failure::invalid(status.message())),
    }
}

fn encode<M: Message + 'static>(message: M) -> Response<Body> {
    let (encoder, messages) = (ProstCodec::<M, ()>::default().encoder(), stream::iter([Ok(message)]));
    let mut response =
        Response::new(Body::new(EncodeBody::new_server(encoder, messages, None, Default::default(), None)));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
