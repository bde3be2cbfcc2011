//! Trains a linear classifier on TFRecord shards of 28 × 28 images, and resumes from its last checkpoint.
//!
//! ```sh
//! cargo run --release -- demo --exit --save digits
//! cargo run --release --example train -- 'digits/train-*' checkpoints
//! ```
//!
//! Both arguments may be URLs, such as `s3://data/fashion/train-*` and `s3://runs/7`.

use anyhow::bail;
use tensorweir::filesystem::{FileSystemBuilder, blocking};
use tensorweir::runtime::checkpoint::Manager;
use tensorweir::runtime::optimizer::{Adam, Optimizer};
use tensorweir::runtime::{Context, DType, Dataset, Schema};

fn main() -> anyhow::Result<()> {
    let [shards, folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: train SHARDS CHECKPOINT_FOLDER");
    };
    let fs = blocking::FileSystem::new(FileSystemBuilder::from_env()?.build()?)?;
    let cx = Context::builder().filesystem(fs).build()?;

    let schema = Schema::new().fixed("image", DType::String, []).fixed("label", DType::I64, []);
    let examples = Dataset::files([shards]).records().shuffle(10_000, 0).batch(128).parse(schema);
    let batches = examples
        .map(|cx, parsed| {
            let pixels = cx.decode_raw(&parsed.dense("image")?, DType::U8)?;
            Ok((cx.div(cx.cast(pixels, DType::F32)?, 255.0)?, parsed.dense("label")?))
        })
        .prefetch(2);

    let weights = cx.variable(cx.zeros(DType::F32, [784, 10])?)?;
    let bias = cx.variable(cx.zeros(DType::F32, [10])?)?;
    let (model, mut adam) = ([weights.clone(), bias.clone()], Adam::new(1e-3));

    let mut state = adam.state(&cx, &model)?;
    state.extend([("weights".into(), weights.clone()), ("bias".into(), bias.clone())]);
    let checkpoints = Manager::new(&cx, folder).keep(2);
    if let Some(prefix) = checkpoints.restore(&state)? {
        println!("resuming from {prefix}");
    }

    for _epoch in 0..3 {
        let mut losses = Vec::new();
        for batch in batches.iter(&cx) {
            let (images, labels) = batch?;
            let loss = adam.minimize(&cx, &model, || {
                let logits = cx.bias_add(cx.matmul(&images, &weights)?, &bias)?;
                cx.mean(cx.sparse_softmax_cross_entropy(logits, &labels)?, ..)
            })?;
            losses.push(loss.to_scalar::<f32>()?);
        }
        let mean = losses.iter().sum::<f32>() / losses.len() as f32;
        println!("loss {mean:.4}, saved as {}", checkpoints.save(&state)?);
    }
    Ok(())
}
