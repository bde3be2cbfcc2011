//! The loops of a rank. Each is charged with what the rank read while its steps ran.

use std::sync::Arc;

use crate::identity::shortened;
use crate::record::Record;
use crate::timeline::{Point, Timeline};
use crate::totals::{Figures, Steps, Totals};

const MAX_LOADERS: usize = 8;
/// Steps reach us about this much after their end.
const DELAY_MS: u64 = 600;

/// One loop over batches, through all its passes.
#[derive(Debug, Clone)]
pub struct Loader {
    /// What it is called; may be empty.
    pub name: String,
    /// How many steps a pass would have, if it has said.
    pub length: Option<u64>,
    /// How many the latest finished pass had.
    pub epoch_steps: Option<u64>,
    /// How many workers read for it, if it has said. With 0 the loop reads for itself.
    pub workers: Option<u64>,
    /// The seconds of its longest step.
    pub longest_step: f64,
    /// A point for each time that steps arrived. The `seconds` are those of the steps.
    pub timeline: Timeline,
}

/// What a loop says of itself at one time.
#[derive(Debug, Clone, Default)]
pub struct Marks {
    /// The loader's name.
    pub loader: String,
    /// As in [`Loader`].
    pub length: Option<u64>,
    /// As in [`Loader`].
    pub workers: Option<u64>,
    /// The steps that have ended since the last marks.
    pub steps: Steps,
    /// The seconds of the longest of them.
    pub longest_step: f64,
    /// If a pass has ended, how many steps it had.
    pub epoch_steps: Option<u64>,
    /// Whether the pass has ended or was left, so that no further step is due.
    pub is_at_rest: bool,
}

impl Loader {
    /// The time of all its steps.
    pub fn seconds(&self) -> f64 {
        self.timeline.last().totals.seconds
    }

    fn charge(&mut self, time_ms: u64, growth: &Totals) {
        let last = self.timeline.last().clone();
        // The start of a pass after a pause, so that interpolated times do not fall into the pause.
        let began_ms = time_ms.saturating_sub((growth.seconds * 1e3) as u64);
        if began_ms > last.time_ms + 2 * DELAY_MS {
            self.timeline.push(began_ms, Arc::clone(&last.totals));
        }
        self.timeline.push(time_ms, last.totals.plus(growth));
    }
}

impl Record {
    /// Enters `marks`, which arrive when the rank's totals are at `now`. What was done up to `charged` belongs to
    /// earlier steps.
    pub fn mark(&mut self, marks: &Marks, now: &Point, charged: &Point) {
        let steps = Steps { saving_between: 0.0, ..marks.steps.clone() };
        let began_ms = now.time_ms.saturating_sub((steps.seconds() * 1e3) as u64);
        if marks.steps.saving_between > 0.0 {
            self.save_between_passes(now.time_ms, marks.steps.saving_between);
            if steps.count == 0.0 {
                return;
            }
        }
        // What was read before a pass began, such as a model's weights, is not its doing.
        let before = self.timeline.at(began_ms.saturating_sub(DELAY_MS));
        let since = if before.time_ms > charged.time_ms { before } else { charged };
        let growth = Totals { seconds: steps.seconds(), steps, ..now.totals.since(&since.totals) };

        let loader = self.loader(marks, began_ms);
        loader.workers = marks.workers.or(loader.workers);
        loader.longest_step = loader.longest_step.max(marks.longest_step);
        if growth.steps.count > 0.0 {
            loader.charge(now.time_ms, &growth);
        }
        if let Some(steps) = marks.epoch_steps.filter(|&steps| steps > 0) {
            loader.epoch_steps = Some(steps);
            if marks.is_at_rest {
                loader.timeline.pin();
            }
        }
        self.expects_step_since_ms = (!marks.is_at_rest).then_some(now.time_ms);
    }

    /// It holds up training, whichever loader ran last.
    fn save_between_passes(&mut self, time_ms: u64, seconds: f64) {
        let steps = Steps { saving_between: seconds, ..Steps::default() };
        if let Some(main) = self.loaders.iter_mut().max_by(|a, b| a.seconds().total_cmp(&b.seconds())) {
            main.charge(time_ms, &Totals { seconds, steps, ..Totals::default() });
        }
    }

    /// The loader that `marks` are of. A new one may take the place of the one that has run least.
    fn loader(&mut self, marks: &Marks, began_ms: u64) -> &mut Loader {
        let name = shortened(&marks.loader);
        let known =
            self.loaders.iter().position(|loader| loader.name == name && loader.length == marks.length);
        let index = known.unwrap_or_else(|| {
            if self.loaders.len() == MAX_LOADERS {
                let seconds = |&index: &usize| self.loaders[index].seconds();
                let least = (0..MAX_LOADERS).min_by(|a, b| seconds(a).total_cmp(&seconds(b)));
                self.loaders.remove(least.unwrap_or(0));
            }
            self.loaders.push(Loader {
                name,
                length: marks.length,
                epoch_steps: None,
                workers: None,
                longest_step: 0.0,
                timeline: Timeline::new(began_ms, Totals::default()),
            });
            self.loaders.len() - 1
        });
        &mut self.loaders[index]
    }
}
