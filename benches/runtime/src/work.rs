//! Our side. `rival.py` does the same work.

use std::fs::File;
use std::hint::black_box;
use std::io::BufWriter;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use tensorweir_filesystem::{FileSystem, blocking};
use tensorweir_runtime_core::example::ExampleBuilder;
use tensorweir_runtime_core::optimizer::{Adam, Optimizer};
use tensorweir_runtime_core::tfrecord::RecordWriter;
use tensorweir_runtime_core::{Context, DType, Dataset, Generator, Handle, Schema, Tensor, Variable};

use crate::measure::median;

const BATCH: usize = 128;
const RECORDS: usize = 60_000;
const SHARDS: usize = 4;
const STEP_BATCHES: usize = 64;
const COMPARISONS: usize = 1500;

/// Does some work, and returns how much.
pub(crate) type Work = Box<dyn FnMut() -> Result<f64>>;

pub(crate) struct Job {
    cx: Context,
    /// Batches of raw images and their labels.
    batches: Dataset<(Handle, Handle)>,
}

impl Job {
    /// Writes the shards into `folder`.
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(0);
        for shard in 0..SHARDS {
            let file = File::create(folder.join(format!("train-{shard}.tfrecord")))?;
            let mut writer = RecordWriter::new(BufWriter::new(file));
            for _ in 0..RECORDS / SHARDS {
                let mut image = [0; 784];
                rng.fill(&mut image);
                writer.write(
                    &ExampleBuilder::new().bytes("image", [image]).int64s("label", [rng.i64(0..10)]).encode(),
                )?;
            }
            writer.finish()?.into_inner()?;
        }

        let schema = Schema::new().fixed("image", DType::String, []).fixed("label", DType::I64, []);
        let records = Dataset::files([format!("{}/train-*", folder.display())]).records();
        let batches = records.batch(BATCH).prefetch(16).map(move |cx, batch| {
            let parsed = batch.parse(cx, &schema)?;
            Ok((parsed.dense("image")?, parsed.dense("label")?))
        });
        let fs = blocking::FileSystem::new(FileSystem::builder().build()?)?;
        Ok(Self { cx: Context::builder().filesystem(fs).build()?, batches })
    }

    pub(crate) fn add(&self) -> Work {
        let (cx, [a, b]) = (self.cx.clone(), [1_f32, 2.0].map(|value| Handle::from(Tensor::scalar(value))));
        Box::new(move || {
            for _ in 0..100 {
                ensure!(cx.add(black_box(&a), black_box(&b))?.to_scalar::<f32>()? == 3.0);
            }
            Ok(100.0)
        })
    }

    pub(crate) fn matmul(&self, size: usize) -> Result<Work> {
        let (cx, random) = (self.cx.clone(), Generator::new(0));
        let (a, b) = (random.normal(&cx, DType::F32, [size; 2])?, random.normal(&cx, DType::F32, [size; 2])?);
        Ok(Box::new(move || {
            black_box(cx.matmul(&a, &b)?.tensor()?);
            Ok(2.0 * size.pow(3) as f64)
        }))
    }

    pub(crate) fn step(&self) -> Result<Work> {
        let (cx, mut trainer) = (self.cx.clone(), self.trainer()?);
        Ok(Box::new(move || trainer.step(&cx).map(|()| 1.0)))
    }

    /// How much longer a step takes with instrumentation than without, as a share.
    ///
    /// The two contexts take turns step by step on one model, since rounds would drift by more than the cost.
    pub(crate) fn instrumentation_cost(&self) -> Result<f64> {
        let (bare, mut trainer) = (Context::builder().instrumented(false).build()?, self.trainer()?);
        let mut time = |cx| -> Result<f64> {
            let started = Instant::now();
            trainer.step(cx)?;
            Ok(started.elapsed().as_secs_f64())
        };
        let ratio = |_| {
            let [with, without, without_again, with_again] =
                [&self.cx, &bare, &bare, &self.cx].map(&mut time);
            Ok((with? + with_again?) / (without? + without_again?))
        };
        Ok(median((0..COMPARISONS).map(ratio).collect::<Result<_>>()?) - 1.0)
    }

    pub(crate) fn pipeline(&self) -> Work {
        let (cx, batches) = (self.cx.clone(), self.batches.clone());
        Box::new(move || {
            let lengths = batches.iter(&cx).map(|batch| Ok(batch?.1.tensor()?.len()));
            ensure!(lengths.sum::<Result<usize>>()? == RECORDS, "records went missing");
            Ok(RECORDS as f64)
        })
    }

    fn trainer(&self) -> Result<Trainer> {
        let (cx, random) = (&self.cx, Generator::new(0));
        let scaled = self.batches.clone().take(STEP_BATCHES).map(|cx, (images, labels)| {
            Ok((cx.div(cx.cast(cx.decode_raw(&images, DType::U8)?, DType::F32)?, 255.0)?, labels))
        });
        let kernel = |dims: [usize; 2]| cx.variable(cx.mul(random.normal(cx, DType::F32, dims)?, 0.05)?);
        let bias = |length: usize| cx.variable(cx.zeros(DType::F32, [length])?);
        Ok(Trainer {
            batches: scaled.iter(cx).collect::<Result<_, _>>()?,
            weights: [kernel([784, 256])?, bias(256)?, kernel([256, 10])?, bias(10)?],
            adam: Adam::new(1e-3),
            steps: 0,
        })
    }
}

struct Trainer {
    batches: Vec<(Handle, Handle)>,
    weights: [Variable; 4],
    adam: Adam,
    steps: usize,
}

impl Trainer {
    fn step(&mut self, cx: &Context) -> Result<()> {
        let _step = cx.step();
        let ((images, labels), [w1, b1, w2, b2]) = (&self.batches[self.steps % STEP_BATCHES], &self.weights);
        let loss = self.adam.minimize(cx, &self.weights, || {
            let hidden = cx.relu(cx.bias_add(cx.matmul(images, w1)?, b1)?)?;
            let logits = cx.bias_add(cx.matmul(hidden, w2)?, b2)?;
            cx.mean(cx.sparse_softmax_cross_entropy(logits, labels)?, ..)
        })?;
        let loss = loss.to_scalar::<f32>()?;
        ensure!(loss >= 0.0, "the loss is {loss}");
        cx.report("loss", loss.into());
        self.steps += 1;
        Ok(())
    }
}
