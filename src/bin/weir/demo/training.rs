//! The demo's epochs.

use std::time::Instant;

use anyhow::ensure;
use serde::Serialize;
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::runtime::{Context, Dataset};

use super::model::{self, Batch, Classifier};
use crate::session;

/// One pass over the training files, and then one over the test files.
#[derive(Debug, Serialize)]
pub(super) struct Epoch {
    pub(super) epoch: u32,
    /// Training records.
    pub(super) records: usize,
    /// Their mean loss.
    pub(super) loss: f64,
    pub(super) test_accuracy: f64,
    pub(super) seconds: f64,
    pub(super) input_wait_seconds: f64,
    pub(super) origin_bytes: u64,
    pub(super) cache_memory_bytes: u64,
}

/// It holds no filesystem, so that each epoch may read through another.
pub(super) struct Training {
    cx: Context,
    classifier: Classifier,
    train: Dataset<Batch>,
    test: Dataset<Batch>,
    pub(super) files: usize,
    pub(super) bytes: u64,
}

impl Training {
    /// Finds the shards in `folder`.
    pub(super) fn new(fs: &FileSystem, folder: &str) -> anyhow::Result<Self> {
        let find = |split| fs.expand(&format!("{}/{split}-*", folder.strip_suffix('/').unwrap_or(folder)));
        let (train, test, cx) = (find("train")?, find("test")?, Context::new()?);
        cx.job().set_workers(1); // The thread of each pipeline's `prefetch`.
        Ok(Self {
            classifier: Classifier::new(&cx)?,
            cx,
            files: train.len() + test.len(),
            bytes: train.iter().chain(&test).map(|file| file.metadata.size).sum(),
            train: model::training_batches(&train),
            test: model::test_batches(&test),
        })
    }

    /// Runs epoch `number` of the planned `epochs`. Each batch is a step, the test's too, so an epoch is its steps.
    pub(super) fn epoch(&mut self, fs: &FileSystem, number: u32, epochs: u32) -> anyhow::Result<Epoch> {
        self.classifier.set_progress(f64::from(number.min(epochs) - 1) / f64::from(epochs));
        let (cx, input) = (&self.cx, Context::builder().filesystem(fs.clone()).build()?);
        let (started, cache, job) = (Instant::now(), fs.snapshot(), cx.job().totals());
        let progress = session::progress(self.bytes, format!("epoch {number}"));

        let (mut records, mut total_loss) = (0, 0.0);
        for (index, batch) in self.train.iter(&input).enumerate() {
            let (batch, _step) = (batch?, cx.step());
            let loss = self.classifier.learn(cx, &batch)?;
            cx.report("loss", loss);
            records += batch.len;
            total_loss += loss * batch.len as f64;
            // A snapshot is too dear for every step.
            if index % 32 == 0 {
                progress.set_position(fs.snapshot().read_bytes.total() - cache.read_bytes.total());
            }
        }
        ensure!(records > 0, "the train-* files hold no records");

        let test_accuracy = self.test_accuracy(&input)?;
        cx.report("test_accuracy", test_accuracy);
        let (seconds, cache_after, job_after) =
            (started.elapsed().as_secs_f64(), fs.snapshot(), cx.job().totals());
        cx.job().epoch(job_after.steps - job.steps);
        Ok(Epoch {
            epoch: number,
            records,
            loss: total_loss / records as f64,
            test_accuracy,
            seconds,
            input_wait_seconds: job_after.wait_seconds - job.wait_seconds,
            origin_bytes: cache_after.origin_bytes - cache.origin_bytes,
            cache_memory_bytes: cache.memory.capacity_bytes,
        })
    }

    fn test_accuracy(&self, input: &Context) -> anyhow::Result<f64> {
        let (mut right, mut all) = (0, 0);
        for batch in self.test.iter(input) {
            let (batch, _step) = (batch?, self.cx.step());
            right += self.classifier.score(&self.cx, &batch)?;
            all += batch.len;
        }
        ensure!(all > 0, "the test-* files hold no records");
        Ok(right as f64 / all as f64)
    }
}
