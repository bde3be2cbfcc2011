//! The client against a mock. `tests/tensorflow` has it against TensorFlow.

mod faults;
mod mock;
mod order;

use std::thread;
use std::time::Duration;

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, ErrorKind, Handle, Result, Tensor};

use self::mock::Mock;
use crate::{Cluster, ClusterBuilder, ServerDef};

fn builder() -> ClusterBuilder {
    Cluster::builder().retries(0)
}

fn context() -> Context {
    Context::builder().registry(Registry::new()).build().unwrap()
}

fn def(mocks: &[&Mock]) -> ServerDef {
    ServerDef::new().job("worker", mocks.iter().map(|mock| &mock.address))
}

fn connect(builder: ClusterBuilder) -> (Mock, Context, Cluster) {
    let (mock, cx) = (Mock::start(), context());
    let cluster = builder.connect(&cx, &def(&[&mock])).unwrap();
    (mock, cx, cluster)
}

/// The result of an op on `task`. The mock fails it if `value` is negative.
fn make(cx: &Context, task: usize, value: f32) -> Result<Handle> {
    let _scope = cx.place_on(&format!("/job:worker/task:{task}/device:CPU:0"))?;
    cx.add(Tensor::scalar(value), 0.0)
}

fn read(value: Result<Handle>) -> Result<f32> {
    value?.to_scalar()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

#[track_caller]
fn eventually(is_so: impl Fn() -> bool) {
    let mut looks = (0..6000).inspect(|_| thread::sleep(Duration::from_millis(5)));
    assert!(looks.any(|_| is_so()));
}
