//! Our side of the suite `cluster`. Like `cluster_rival.py`, it answers each line of stdin with a rate.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use tensorweir_cluster::{Cluster, DataService, ServerDef};
use tensorweir_runtime_core::{Context, Handle, Tensor};

// As in `cluster_rival.py`.
const ROUND: Duration = Duration::from_millis(400);
const WARM_UP: Duration = Duration::from_millis(150);
const CHAIN: u16 = 500;
const DEVICE: &str = "/job:worker/replica:0/task:0/device:CPU:0";

fn main() -> Result<()> {
    let cx = Context::new()?;
    let mut cluster = None;
    for line in io::stdin().lines() {
        let rate = match line?.split(' ').collect::<Vec<_>>()[..] {
            [work @ ("latency" | "chain"), worker, ..] => {
                if cluster.is_none() {
                    cluster =
                        Some(Cluster::builder().connect(&cx, &ServerDef::new().job("worker", [worker]))?);
                }
                additions(&cx, if work == "chain" { CHAIN } else { 1 })?
            }
            ["elements", dispatcher, dataset, ..] => {
                let mut elements = DataService::new(dispatcher, dataset).dataset().iter(&cx);
                rate(1, || Ok(elements.next().context("the dataset ended")?.map(drop)?))?
            }
            ref order => bail!("no work is called {order:?}"),
        };
        println!("{rate}");
    }
    Ok(())
}

/// Adds a remote 1 to a remote value `count` times, and reads the result.
fn additions(cx: &Context, count: u16) -> Result<f64> {
    let _scope = cx.place_on(DEVICE)?;
    let one: Handle = cx.add(Tensor::scalar(0_f32), 1.0)?;
    rate(count, || {
        let total = (0..count).try_fold(one.clone(), |total, _| cx.add(&total, &one))?;
        ensure!(total.to_scalar::<f32>()? == f32::from(count + 1), "the sum is wrong");
        Ok(())
    })
}

/// Units a second, where each call of `work` does `units`.
fn rate(units: u16, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut repeat = |time| {
        work()?;
        let (started, mut done) = (Instant::now(), 0.0);
        while started.elapsed() < time {
            work()?;
            done += f64::from(units);
        }
        anyhow::Ok(done / started.elapsed().as_secs_f64())
    };
    repeat(WARM_UP)?;
    repeat(ROUND)
}
