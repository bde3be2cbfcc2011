//! A worker on loopback that computes on `f32` scalars. Like TensorFlow's, it ends a stream at the first item
//! that fails, and refuses to release what it does not have.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, Ready, ready};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tensorweir_runtime_core::Tensor;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::server::{Grpc, StreamingService};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::eager::proto::{self, EnqueueRequest, Item, Operation};
use crate::rpc::{Io, Raw, encode};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Answer {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub shape: Vec<Vec<u8>>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub tensor: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Answers {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Answer>,
}

type Values = HashMap<i64, f32>;

#[derive(Default)]
pub(super) struct State {
    pub contexts: HashMap<u64, Values>,
    /// The name and the result of each op that has run. Fetches are left out.
    pub ran: Vec<(String, f32)>,
    pub requests: usize,
    pub registrations: usize,
    /// How many of the next `CreateContext` calls find it unavailable.
    pub refusals: usize,
    /// Whether ops wait; and whether every call does.
    pub is_busy: bool,
    pub is_frozen: bool,
    /// Replies that take the place of the true ones.
    pub devices: Option<Bytes>,
    pub tamper: Option<Box<dyn Fn(Answers) -> Bytes + Send>>,
}

impl State {
    fn answer(&mut self, path: &str, request: Bytes) -> Result<Bytes, Status> {
        if path == proto::CREATE_CONTEXT {
            return self.create(proto::CreateContextRequest::decode(request).unwrap());
        }
        let EnqueueRequest { context_id, queue } = EnqueueRequest::decode(request).unwrap();
        let mut values =
            self.contexts.remove(&context_id).ok_or_else(|| Status::aborted("unknown context"))?;
        let items = queue.into_iter().map(|item| self.run(&mut values, item.item.unwrap()));
        let items: Result<Vec<_>, _> = items.collect();
        if path != proto::CLOSE_CONTEXT {
            self.contexts.insert(context_id, values);
        }
        let answers = Answers { items: items? };
        Ok(match &self.tamper {
            Some(tamper) if path == proto::STREAMING_ENQUEUE => tamper(answers),
            _ => encode(&answers),
        })
    }

    fn create(&mut self, request: proto::CreateContextRequest) -> Result<Bytes, Status> {
        if self.refusals > 0 {
            self.refusals -= 1;
            return Err(Status::unavailable("starting"));
        }
        self.contexts.insert(request.context_id, Values::new());
        let def = request.server_def.unwrap();
        let name = format!("/job:{}/replica:0/task:{}/device:CPU:0", def.job_name, def.task_index);
        Ok(self.devices.clone().unwrap_or_else(|| devices(&name)))
    }

    fn run(&mut self, values: &mut Values, item: Item) -> Result<Answer, Status> {
        match item {
            Item::Operation(operation) => return self.execute(values, operation),
            Item::Release(handle) => {
                values.remove(&handle.op_id).ok_or_else(|| Status::invalid_argument("unknown value"))?;
            }
            Item::SendTensor(marker) => assert_eq!(values.insert(marker.op_id, 0.0), None),
            Item::RegisterFunction(_) => self.registrations += 1,
            Item::Sync(_) => {}
        }
        Ok(Answer::default())
    }

    fn execute(&mut self, values: &mut Values, operation: Operation) -> Result<Answer, Status> {
        let inputs = operation.op_inputs.iter().map(|input| match &input.remote_handle {
            Some(handle) => values[&handle.op_id],
            None => Tensor::from_proto(input.tensor.clone().unwrap()).unwrap().as_slice().unwrap()[0],
        });
        let sum: f32 = inputs.sum();
        if operation.id == proto::FETCH_ID {
            assert_eq!(operation.attrs, [proto::Attr { name: "T".into(), value: vec![0x30, 1].into() }]);
            return Ok(Answer { shape: vec![], tensor: vec![Tensor::scalar(sum).to_proto().unwrap()] });
        }
        self.ran.push((operation.name.clone(), sum));
        if sum < 0.0 {
            return Err(Status::out_of_range(format!("{sum} is\nnegative")));
        }
        if operation.name.starts_with("Assign") {
            return Ok(Answer::default());
        }
        values.insert(operation.id, sum);
        Ok(Answer { shape: vec![vec![]], tensor: vec![] })
    }
}

pub(super) fn devices(name: &str) -> Bytes {
    encode(&proto::CreateContextResponse {
        device_attributes: vec![proto::DeviceAttributes { name: name.into() }],
    })
}

#[derive(Clone)]
struct Handler {
    state: Arc<Mutex<State>>,
    path: String,
}

impl Handler {
    async fn answer(self, request: Bytes) -> Result<Bytes, Status> {
        let is_op = self.path == proto::STREAMING_ENQUEUE;
        let must_wait = |state: &State| state.is_frozen || (is_op && state.is_busy);
        self.state.lock().requests += usize::from(is_op);
        while must_wait(&self.state.lock()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.state.lock().answer(&self.path, request)
    }
}

impl StreamingService<Bytes> for Handler {
    type Response = Bytes;
    type ResponseStream = BoxStream<'static, Result<Bytes, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, requests: Request<Streaming<Bytes>>) -> Self::Future {
        let handler = self.clone();
        ready(Ok(Response::new(
            requests.into_inner().and_then(move |request| handler.clone().answer(request)).boxed(),
        )))
    }
}

impl Service<http::Request<Body>> for Handler {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let handler = Self { state: self.state.clone(), path: request.uri().path().into() };
        async { Ok(Grpc::new(Raw).max_decoding_message_size(usize::MAX).streaming(handler, request).await) }
            .boxed()
    }
}

/// Dropping it breaks its connections, as the death of a process does.
pub(super) struct Mock {
    pub address: String,
    state: Arc<Mutex<State>>,
    _io: Io,
}

impl Mock {
    pub(super) fn start() -> Self {
        let (io, state) = (Io::start(1).unwrap(), Arc::<Mutex<State>>::default());
        let incoming = io.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        let handler = Handler { state: state.clone(), path: String::new() };
        io.spawn(Server::builder().serve_with_incoming(handler, incoming.with_nodelay(Some(true))));
        Self { address, state, _io: io }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn has_connections(&self) -> bool {
        // One is this mock's, and one its listener's.
        Arc::strong_count(&self.state) > 2
    }

    pub(super) fn values(&self) -> usize {
        self.state().contexts.values().map(Values::len).sum()
    }
}
