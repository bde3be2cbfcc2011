//! A dispatcher and its workers on one loopback port, with scripted replies.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::server::{Grpc, UnaryService};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::super::proto::{ClientHeartbeatResponse, GetElementResponse, Id, TaskInfo};
use crate::rpc::{Io, Raw};

pub(super) enum Reply {
    /// One task, on this server, which has no elements.
    Usual,
    With(Vec<u8>),
    Fail(Status),
    Never,
}

type Script = dyn FnMut(&str, &str) -> Reply + Send;

pub(super) struct Mock {
    pub(super) address: String,
    calls: Arc<Mutex<Vec<(String, Bytes)>>>,
    _io: Io,
}

impl Mock {
    /// `script` is given the method and the server's own address.
    pub(super) fn start(script: impl FnMut(&str, &str) -> Reply + Send + 'static) -> Self {
        let io = Io::start(1).unwrap();
        let incoming = io.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
        let (address, calls) = (incoming.local_addr().unwrap().to_string(), Arc::default());
        let script = Arc::new(Mutex::new(script));
        let handler =
            Handler { script, calls: Arc::clone(&calls), address: address.clone(), method: "".into() };
        io.spawn(Server::builder().serve_with_incoming(handler, incoming.with_nodelay(Some(true))));
        Self { address, calls, _io: io }
    }

    pub(super) fn requests(&self, method: &str) -> Vec<Bytes> {
        self.calls.lock().iter().filter(|(name, _)| name == method).map(|(_, body)| body.clone()).collect()
    }
}

pub(super) fn tasks(addresses: &[&str]) -> Vec<u8> {
    let task = |(address, task_id): (&&str, _)| TaskInfo { worker_address: (*address).into(), task_id };
    let tasks = addresses.iter().zip(1..).map(task).collect();
    ClientHeartbeatResponse { tasks, iteration_finished: false }.encode_to_vec()
}

#[derive(Clone)]
struct Handler {
    script: Arc<Mutex<Script>>,
    calls: Arc<Mutex<Vec<(String, Bytes)>>>,
    address: String,
    method: String,
}

impl Service<http::Request<Body>> for Handler {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let handler =
            Self { method: request.uri().path().rsplit('/').next().unwrap().into(), ..self.clone() };
        async move { Ok(Grpc::new(Raw).unary(handler, request).await) }.boxed()
    }
}

impl UnaryService<Bytes> for Handler {
    type Response = Bytes;
    type Future = BoxFuture<'static, Result<Response<Bytes>, Status>>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        self.calls.lock().push((self.method.clone(), request.into_inner()));
        let reply = match (self.script.lock()(&self.method, &self.address), &*self.method) {
            (Reply::Never, _) => return future::pending().boxed(),
            (Reply::Fail(status), _) => return future::err(status).boxed(),
            (Reply::With(bytes), _) => bytes,
            (Reply::Usual, "ClientHeartbeat") => tasks(&[&self.address]),
            (Reply::Usual, "GetElement") => {
                GetElementResponse { end_of_sequence: true, ..Default::default() }.encode_to_vec()
            }
            (Reply::Usual, _) => Id { id: 7 }.encode_to_vec(),
        };
        future::ok(Response::new(reply.into())).boxed()
    }
}
