//! Replies that tonic's own server would never send.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use tensorweir_monitoring::Registry;
use tonic::Code;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::*;
use crate::metrics;

type Headers = &'static [(&'static str, &'static str)];

const EMPTY_MESSAGE: &[u8] = &[0; 5];

#[derive(Clone, Copy)]
struct Canned {
    status: u16,
    head: Headers,
    body: &'static [u8],
    trailers: Headers,
}

const BARE: Canned = Canned { status: 200, head: &[], body: &[], trailers: &[] };

impl Service<http::Request<Body>> for Canned {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        let map = |headers: Headers| -> HeaderMap {
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
        };
        let trailers = (!self.trailers.is_empty()).then(|| Ok(map(self.trailers)));
        let body = Full::new(Bytes::from_static(self.body)).with_trailers(ready(trailers));
        let mut response = http::Response::new(Body::new(body));
        (*response.status_mut(), *response.headers_mut()) = (self.status.try_into().unwrap(), map(self.head));
        ready(Ok(response))
    }
}

fn call(reply: Canned) -> Result<()> {
    let io = Io::start(1).unwrap();
    let incoming = io.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    io.spawn(Server::builder().serve_with_incoming(reply, incoming));
    let metrics = PeerMetrics::new(&Registry::new(), metrics::Service::Eager, &address).unwrap();
    let peer = Peer::new(io.handle(), &address, metrics).unwrap();
    let limits = Limits { timeout: Duration::from_secs(60), retries: 0, max_reply_bytes: 100 };
    io.block_on(peer.call("/test/Call", &(), limits))
}

#[test]
fn a_status_keeps_its_code_and_words_whatever_comes_with_them() {
    let status: Headers =
        &[("grpc-status", "3"), ("grpc-message", "bad %FF%C3%A9 100%"), ("grpc-status-details-bin", "!")];
    for reply in [Canned { head: status, ..BARE }, Canned { trailers: status, ..BARE }] {
        let error = call(reply).unwrap_err();
        assert_eq!((error.kind(), code(&error)), (ErrorKind::Invalid, Some(Code::InvalidArgument)));
        assert!(error.to_string().ends_with("bad \u{fffd}é 100%"), "{error}");
    }
}

#[test]
fn a_status_that_the_server_did_not_send_is_not_its_answer() {
    let ok: Headers = &[("grpc-status", "0")];
    call(Canned { body: EMPTY_MESSAGE, trailers: ok, ..BARE }).unwrap();
    for (reply, kind) in [
        (Canned { body: EMPTY_MESSAGE, ..BARE }, ErrorKind::Unavailable),
        (Canned { body: &[0, 0, 0, 0, 9, 1], ..BARE }, ErrorKind::Unavailable),
        (Canned { status: 503, ..BARE }, ErrorKind::Unavailable),
        (Canned { body: &[0, 0, 0, 1, 0], ..BARE }, ErrorKind::OutOfRange),
        (Canned { body: b"<html>", ..BARE }, ErrorKind::Corrupt),
        (Canned { trailers: ok, ..BARE }, ErrorKind::Corrupt),
    ] {
        let error = call(reply).unwrap_err();
        assert_eq!((error.kind(), code(&error)), (kind, None), "{error}");
    }
}
