//! The gRPC API: `PredictionService`, and the status of `ModelService`.

pub(crate) mod lists;
pub(crate) mod messages;
pub(crate) mod methods;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};
use prost::{DecodeError, Message};
use tensorweir_listener::Guard;
use tonic::body::Body;
use tonic::codec::{Codec, EncodeBody};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use self::lists::Lists;
use crate::call::{Call, Shared, admit, convert};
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

/// tonic's decoder is not used, since it inflates and decodes with no way to count the memory that this takes.
async fn decode<M: Message + Lists + Default>(call: &mut Call, request: Request<Incoming>) -> Result<M> {
    let allows_gzip = match request.headers().get("grpc-encoding").map(HeaderValue::as_bytes) {
        None | Some(b"identity") => false,
        Some(b"gzip") => true,
        Some(_) => {
            return Err(Failure::new(Code::Unimplemented, "a request may be compressed only with gzip"));
        }
    };
    let message = match unframe(call.read(request.into_body()).await?)? {
        (0, plain) => plain,
        (1, zipped) if allows_gzip => call.inflate(&zipped).await?,
        _ => return Err(Failure::invalid("the message's compression flag does not fit `grpc-encoding`")),
    };
    let undecodable = |error: DecodeError| Failure::invalid(error.to_string());
    let lists = convert(message.len(), || M::size_of_lists(&message)).map_err(undecodable)?;
    if lists > call.limit() {
        return Err(Failure::too_large(call.limit()));
    }
    call.hold(lists)?;
    convert(lists.max(message.len()), || M::decode(message)).map_err(undecodable)
}

/// The compression flag and the message of a body, which has the message's length between them.
fn unframe(mut body: Bytes) -> Result<(u8, Bytes)> {
    match (body.try_get_u8(), body.try_get_u32()) {
        (Ok(flag), Ok(length)) if length as usize == body.len() => Ok((flag, body)),
        _ => Err(Failure::invalid("the request must have exactly one whole message")),
    }
}

fn encode<M: Message + 'static>(message: M) -> Response<Body> {
    let (encoder, messages) = (ProstCodec::<M, ()>::default().encoder(), stream::iter([Ok(message)]));
    let mut response =
        Response::new(Body::new(EncodeBody::new_server(encoder, messages, None, Default::default(), None)));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_one_whole_message() {
        assert_eq!(unframe(Bytes::from_static(b"\x01\0\0\0\x02ab")).unwrap(), (1, "ab".into()));
        for body in [&b""[..], b"\0\0\0", b"\0\0\0\0\x02a", b"\0\0\0\0\x02abc"] {
            assert_eq!(unframe(body.into()).unwrap_err().code, Code::InvalidArgument);
        }
    }
}
