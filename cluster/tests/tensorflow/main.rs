//! Remote devices on stock TensorFlow workers. `tests/services/test_cluster.py` starts the workers, and runs
//! each of these tests beside them.

#![cfg(test)]

#[expect(dead_code, reason = "only results are compared here")]
#[path = "../../../runtime-core/tests/runtime/tensorflow/case.rs"]
mod case;
mod faults;
mod ops;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tensorweir_cluster::{Cluster, ServerDef};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, Handle, Result, Tensor};

/// The server that can stand in for task 1. Those before it are tasks 0 to 2.
const SPARE: usize = 3;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime-core/tests/fixtures").join(name)
}

fn read_json(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

fn context() -> Context {
    Context::builder().registry(Registry::new()).build().unwrap()
}

/// Has pytest do something to a server, and returns its answer.
fn ask(order: &str, server: usize) -> String {
    println!("\norder: {order} {server}");
    std::io::stdin().lines().next().unwrap().unwrap()
}

/// A job whose tasks are these servers.
fn definition(servers: &[usize]) -> ServerDef {
    ServerDef::new().job("worker", servers.iter().map(|&server| ask("address", server)))
}

fn connect(servers: &[usize]) -> (Context, Cluster) {
    let cx = context();
    let cluster = Cluster::builder().timeout(Duration::from_secs(30)).connect(&cx, &definition(servers));
    (cx, cluster.unwrap())
}

fn device(task: usize) -> String {
    format!("/job:worker/replica:0/task:{task}/device:CPU:0")
}

/// `value`, as the result of an op on `task`.
fn made_on(cx: &Context, task: usize, value: f32) -> Result<Handle> {
    let _scope = cx.place_on(&device(task))?;
    cx.add(Tensor::scalar(value - 1.0), 1.0)
}

fn read(value: Result<Handle>) -> Result<f32> {
    value?.to_scalar()
}
