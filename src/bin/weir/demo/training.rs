//! The demo's epochs, and what it prints of them.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::ensure;
use serde::Serialize;
use tensorweir::filesystem::format_size;
use tensorweir::runtime::{Context, Dataset};

use super::model::{self, Batch, Classifier};
use crate::exit::note;
use crate::session::{self, Session};

/// One pass over the training files, and then one over the test files.
#[derive(Debug, Serialize)]
struct Epoch {
    epoch: u32,
    /// Training records.
    records: usize,
    /// Their mean loss.
    loss: f64,
    test_accuracy: f64,
    seconds: f64,
    input_wait_seconds: f64,
    origin_bytes: u64,
}

pub(super) struct Training<'a> {
    session: &'a Session,
    cx: &'a Context,
    classifier: Classifier,
    train: Dataset<Batch>,
    test: Dataset<Batch>,
    files: usize,
    bytes: u64,
}

impl<'a> Training<'a> {
    /// Finds the shards in `folder`. `cx` must read through the session's filesystem.
    pub(super) fn new(session: &'a Session, cx: &'a Context, folder: &str) -> anyhow::Result<Self> {
        let find =
            |split| session.fs.expand(&format!("{}/{split}-*", folder.strip_suffix('/').unwrap_or(folder)));
        let (train, test) = (find("train")?, find("test")?);
        Ok(Self {
            session,
            cx,
            classifier: Classifier::new(cx)?,
            files: train.len() + test.len(),
            bytes: train.iter().chain(&test).map(|file| file.metadata.size).sum(),
            train: model::training_batches(&train),
            test: model::test_batches(&test),
        })
    }

    /// Prints a line for each epoch.
    pub(super) fn run_as_json(mut self, epochs: u32) -> anyhow::Result<()> {
        for number in 1..=epochs {
            writeln!(io::stdout(), "{}", serde_json::to_string(&self.epoch(number, epochs)?)?)?;
        }
        Ok(())
    }

    /// Prints a row for each epoch, and then cold against warm.
    pub(super) fn run_as_table(mut self, epochs: u32) -> anyhow::Result<()> {
        let mut out = io::stdout();
        writeln!(out, "Dataset: {} TFRecord shards, {}", self.files, format_size(self.bytes))?;
        writeln!(out, "Model:   784-256-10 with ReLU, trained by Adam\n")?;
        writeln!(out, "epoch    records      loss    test accuracy    seconds    input wait    from origin")?;
        let mut done = Vec::new();
        for number in 1..=epochs {
            let epoch = self.epoch(number, epochs)?;
            let Epoch { records, loss, seconds, input_wait_seconds: wait, .. } = epoch;
            let (percent, origin) = (100.0 * epoch.test_accuracy, format_size(epoch.origin_bytes));
            writeln!(
                out,
                "{number:>5}{records:>11}{loss:>10.4}{percent:>16.2}%{seconds:>11.3}{wait:>14.3}{origin:>15}"
            )?;
            done.push(epoch);
        }

        writeln!(out)?;
        if let [cold, later @ ..] = &done[..]
            && !later.is_empty()
        {
            let warm = |figure: fn(&Epoch) -> f64| later.iter().map(figure).sum::<f64>() / later.len() as f64;
            let (seconds, wait) = (warm(|epoch| epoch.seconds), warm(|epoch| epoch.input_wait_seconds));
            writeln!(
                out,
                "Cold epoch:  {:.2} s, {:.2} s of it waiting for input.",
                cold.seconds, cold.input_wait_seconds
            )?;
            writeln!(out, "Warm epochs: {seconds:.2} s, {wait:.2} s of it waiting for input.")?;
        }
        let cache = self.session.fs.snapshot();
        let (read, downloaded, requests) =
            (cache.read_bytes.total(), cache.origin_bytes, cache.origin_requests);
        Ok(writeln!(out, "Read {read} bytes, and downloaded {downloaded} bytes in {requests} requests.")?)
    }

    fn epoch(&mut self, number: u32, epochs: u32) -> anyhow::Result<Epoch> {
        if cfg!(debug_assertions) && number == 1 {
            note(format_args!("This build is not optimized, so training is very slow. Use --release."));
        }
        self.classifier.set_progress(f64::from(number - 1) / f64::from(epochs));
        let (cx, fs) = (self.cx, &self.session.fs);
        let (started, before, waited) = (Instant::now(), fs.snapshot(), cx.snapshot().input_wait_seconds);
        let progress = session::progress(self.bytes, format!("epoch {number}"));

        let (mut batches, mut records, mut total_loss) = (self.train.iter(cx), 0, 0.0);
        for steps in 0.. {
            let _step = cx.step();
            let Some(batch) = batches.next().transpose()? else { break };
            let loss = self.classifier.learn(cx, &batch)?;
            cx.report("loss", loss);
            records += batch.len;
            total_loss += loss * batch.len as f64;
            // A snapshot is too dear for every step.
            if steps % 32 == 0 {
                progress.set_position(fs.snapshot().read_bytes.total() - before.read_bytes.total());
            }
        }
        ensure!(records > 0, "the train-* files hold no records");

        let test_accuracy = self.test_accuracy()?;
        cx.report("test_accuracy", test_accuracy);
        Ok(Epoch {
            epoch: number,
            records,
            loss: total_loss / records as f64,
            test_accuracy,
            seconds: started.elapsed().as_secs_f64(),
            input_wait_seconds: cx.snapshot().input_wait_seconds - waited,
            origin_bytes: fs.snapshot().origin_bytes - before.origin_bytes,
        })
    }

    fn test_accuracy(&self) -> anyhow::Result<f64> {
        let (mut right, mut all) = (0, 0);
        for batch in self.test.iter(self.cx) {
            let batch = batch?;
            right += self.classifier.score(self.cx, &batch)?;
            all += batch.len;
        }
        ensure!(all > 0, "the test-* files hold no records");
        Ok(right as f64 / all as f64)
    }
}
