//! Trains a small network on all the workers of `TF_CONFIG`, and goes on from its checkpoint when one is lost.
//!
//! ```sh
//! export TF_CONFIG='{"cluster": {"worker": ["one:2222", "two:2222"]}}'
//! cargo run --release --example data_parallel -- checkpoints
//! ```
//!
//! Each worker is a stock `tf.distribute.Server`. Without `TF_CONFIG`, two local devices take their place.

use std::time::Duration;
use std::{env, iter};

use anyhow::bail;
use tensorweir::cluster::{Cluster, ServerDef};
use tensorweir::filesystem::{FileSystemBuilder, blocking};
use tensorweir::runtime::checkpoint::Manager;
use tensorweir::runtime::device::ParallelDevice;
use tensorweir::runtime::op::Spec;
use tensorweir::runtime::optimizer::{Optimizer, Sgd};
use tensorweir::runtime::trace::Traced;
use tensorweir::runtime::{Context, DType, ErrorKind, Generator, PartialShape, Result, Tensor, Variable};

const EPOCHS: i64 = 10;
const STEPS: usize = 30;
/// The examples that each device takes in a step.
const BATCH: usize = 32;
const MOST_LOSSES: usize = 10;

fn main() -> anyhow::Result<()> {
    let [folder] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: data_parallel CHECKPOINT_FOLDER");
    };
    let fs = blocking::FileSystem::new(FileSystemBuilder::from_env()?.build()?)?;
    let cx = Context::builder().filesystem(fs).cpu_devices(2).build()?;
    if env::var_os("TF_CONFIG").is_none() {
        return Ok(train(&cx, &replicas(&cx, "localhost")?, folder)?);
    }

    let workers = ServerDef::from_env()?;
    let cluster = Cluster::builder().timeout(Duration::from_secs(10)).retries(50).connect(&cx, &workers)?;
    let all = replicas(&cx, "worker")?;
    for _ in 0..MOST_LOSSES {
        match train(&cx, &all, folder) {
            Err(error) if error.kind() == ErrorKind::Unavailable => println!("lost a worker: {error}"),
            result => return Ok(result?),
        }
        // Retries until the worker is back.
        cluster.update(&workers)?;
    }
    bail!("lost a worker {MOST_LOSSES} times")
}

/// A parallel device over the CPUs of `job`.
fn replicas(cx: &Context, job: &str) -> Result<ParallelDevice> {
    let devices = cx.devices();
    let cpus = devices.iter().map(|device| device.name());
    let cpus = cpus.filter(|name| name.job() == Some(job) && name.kind() == Some("CPU"));
    let names: Vec<_> = cpus.map(ToString::to_string).collect();
    let name = "/job:localhost/replica:0/task:0/device:PARALLEL:0";
    ParallelDevice::new(cx, name, &names.iter().map(String::as_str).collect::<Vec<_>>())
}

fn train(cx: &Context, all: &ParallelDevice, folder: &str) -> Result<()> {
    // What a checkpoint holds stays on this machine, and each device trains a copy of the weights.
    let random = Generator::new(0);
    let layer = |dims: [usize; 2]| cx.variable(cx.mul(random.normal(cx, DType::F32, dims)?, 0.3)?);
    let (saved, epochs) = ([layer([4, 32])?, layer([32, 1])?], cx.variable(Tensor::scalar(0_i64))?);
    let state = [("hidden", saved[0].clone()), ("output", saved[1].clone()), ("epochs", epochs.clone())];
    let checkpoints = Manager::new(cx, folder).keep(2);
    if let Some(prefix) = checkpoints.restore(&state)? {
        println!("resuming from {prefix}");
    }
    let copy = |saved: &Variable| cx.variable(all.replicate(cx, saved)?);
    let weights = [copy(&saved[0])?, copy(&saved[1])?];

    let (differentiate, count) = (trace_gradients(cx)?, all.components().len());
    let mut sgd = Sgd::new(0.05 / count as f64);
    for epoch in epochs.read(cx)?.to_scalar::<i64>()? + 1..=EPOCHS {
        // An epoch that is repeated gets the same examples.
        let (random, mut loss) = (Generator::new(epoch as u64), 0.0);
        for _ in 0..STEPS {
            // Each device gets the whole function in one request, and they all compute at once.
            let copies = |layer: usize| all.unpack(cx, &weights[layer].read(cx)?);
            let mut results = Vec::new();
            for (device, (hidden, output)) in iter::zip(all.components(), iter::zip(copies(0)?, copies(1)?)) {
                let examples = random.normal(cx, DType::F32, [BATCH, 4])?;
                let _scope = cx.place_on(&device.name().to_string())?;
                results.push(differentiate.call(cx, &[examples, hidden, output])?);
            }
            let total = |result: usize| {
                let terms: Vec<_> = results.iter().map(|one| &one[result]).collect();
                all.all_reduce(cx, &all.pack(cx, &terms)?)
            };
            sgd.apply(cx, &weights, &[Some(total(1)?), Some(total(2)?)])?;
            loss += all.unpack(cx, &total(0)?)?[0].to_scalar::<f32>()? / (STEPS * count) as f32;
        }
        for (saved, trained) in iter::zip(&saved, &weights) {
            saved.assign(cx, all.unpack(cx, &trained.read(cx)?)?[0].tensor()?)?;
        }
        epochs.assign(cx, Tensor::scalar(epoch))?;
        println!("epoch {epoch}: loss {loss:.5}, saved as {}", checkpoints.save(&state)?);
    }
    Ok(())
}

/// From examples and both layers to the loss and both gradients. The network learns the length of a vector.
fn trace_gradients(cx: &Context) -> Result<Traced> {
    let matrix = Spec::new(DType::F32, PartialShape::of_rank(2));
    cx.trace("differentiate", &vec![matrix; 3], |cx, inputs| {
        let (x, layers, tape) = (&inputs[0], &inputs[1..], cx.tape());
        layers.iter().for_each(|layer| tape.watch(layer));
        let guess = cx.sum(cx.matmul(cx.softplus(cx.matmul(x, &layers[0])?)?, &layers[1])?, 1)?;
        let length = cx.sqrt(cx.sum(cx.square(x)?, 1)?)?;
        let loss = cx.mean(cx.square(cx.sub(guess, length)?)?, ..)?;
        let gradients = tape.gradient_or_zeros(&loss, layers)?;
        Ok(iter::once(loss).chain(gradients))
    })
}
