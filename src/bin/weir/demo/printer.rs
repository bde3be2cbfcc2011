//! What the demo prints: a table with the verdicts between its rows, or lines of JSON.

use std::io::{self, Write};

use tensorweir::dashboard::diagnosis::Diagnosis;
use tensorweir::filesystem::format_size;
use tensorweir::monitoring::inspect::CacheSnapshot;

use super::training::Epoch;
use super::{Cure, WARM_AFTER};

const HEADING: &str = "epoch    records      loss    test accuracy    seconds    input wait    from origin";
const LABEL_WIDTH: usize = 9;
const WIDTH: usize = 100;

pub(super) struct Printer {
    pub(super) json: bool,
}

impl Printer {
    /// A paragraph under a label.
    pub(super) fn say(&self, label: &str, text: &str) -> io::Result<()> {
        let mut lines = vec![format!("{:LABEL_WIDTH$}", format!("{label}:"))];
        for (index, word) in text.split_whitespace().enumerate() {
            match lines.last_mut() {
                Some(line) if index == 0 => line.push_str(word),
                Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
                _ => lines.push(format!("{:LABEL_WIDTH$}{word}", "")),
            }
        }
        self.line(&lines.join("\n"))
    }

    pub(super) fn heading(&self) -> io::Result<()> {
        self.line(&format!("\n{HEADING}"))
    }

    pub(super) fn epoch(&self, epoch: &Epoch) -> io::Result<()> {
        if self.json {
            return writeln!(io::stdout(), "{}", serde_json::to_string(epoch)?);
        }
        let &Epoch { epoch: number, records, loss, seconds, input_wait_seconds: wait, .. } = epoch;
        let (percent, origin) = (100.0 * epoch.test_accuracy, format_size(epoch.origin_bytes));
        self.line(&format!(
            "{number:>5}{records:>11}{loss:>10.4}{percent:>16.2}%{seconds:>11.3}{wait:>14.3}{origin:>15}"
        ))
    }

    pub(super) fn verdict(&self, diagnosis: &Diagnosis) -> io::Result<()> {
        self.line("")?;
        self.say("Verdict", &diagnosis.verdict)
    }

    pub(super) fn cure(&self, cure: &Cure) -> io::Result<()> {
        let size = format_size(cure.cache_memory);
        self.say("Change", &format!("going on with a new cache of {size}, which the next epoch fills."))?;
        self.heading()
    }

    /// Compares the epochs before and after the cure, or else the first with the rest.
    pub(super) fn summary(
        &self,
        epochs: &[Epoch],
        cure: Option<&Cure>,
        caches: &[CacheSnapshot],
    ) -> io::Result<()> {
        let (first, later) = epochs.split_at(cure.map_or(1, |cure| cure.after_epoch as usize));
        if let (Some(cure), Some(slow)) = (cure, first.last()) {
            let predicted = cure.epoch_seconds.map(|seconds| format!("; {seconds:.2} s were predicted"));
            let (before, after) = (slow.seconds, mean(&later[WARM_AFTER as usize..], |epoch| epoch.seconds));
            let predicted = predicted.unwrap_or_default();
            self.say("Result", &format!("an epoch takes {after:.2} s instead of {before:.2} s{predicted}."))?;
            self.line("")?;
        } else if !later.is_empty() {
            self.line("")?;
            for (label, epochs) in [("Cold epoch: ", first), ("Later epochs:", later)] {
                let seconds = mean(epochs, |epoch| epoch.seconds);
                let wait = mean(epochs, |epoch| epoch.input_wait_seconds);
                self.line(&format!("{label:13} {seconds:.2} s, {wait:.2} s of it waiting for input."))?;
            }
        }
        let total = |figure: fn(&CacheSnapshot) -> u64| caches.iter().map(figure).sum::<u64>();
        let read = total(|cache| cache.read_bytes.total());
        let (downloaded, requests) =
            (total(|cache| cache.origin_bytes), total(|cache| cache.origin_requests));
        self.line(&format!("Read {read} bytes, and downloaded {downloaded} bytes in {requests} requests."))
    }

    fn line(&self, text: &str) -> io::Result<()> {
        if self.json { Ok(()) } else { writeln!(io::stdout(), "{text}") }
    }
}

fn mean(epochs: &[Epoch], figure: fn(&Epoch) -> f64) -> f64 {
    epochs.iter().map(figure).sum::<f64>() / epochs.len() as f64
}
