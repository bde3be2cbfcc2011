//! The stretches of a timeline that are judged.

use tensorweir_monitoring::jobs::{Figures, Point, Timeline, Totals};

/// What is judged while the length of an epoch is unknown.
const DEFAULT_SECONDS: f64 = 60.0;

/// The timeline of a loader, or of a rank that marks no steps.
pub(super) struct Run<'a> {
    pub(super) timeline: &'a Timeline,
    pub(super) epoch: Option<Epoch>,
    /// The loader's workers, if it said. With 0 the loop reads for itself.
    pub(super) workers: Option<f64>,
    pub(super) has_steps: bool,
}

/// What tells how far a run has come, and how much of that makes an epoch.
#[derive(Clone, Copy)]
pub(super) struct Epoch {
    pub(super) measure: fn(&Totals) -> f64,
    pub(super) length: f64,
}

/// The time between two points.
pub(super) struct Stretch {
    pub(super) from: Point,
    pub(super) to_ms: u64,
    /// What was done in it.
    pub(super) growth: Totals,
    /// How many epochs it holds, once their length is known.
    pub(super) epochs: Option<f64>,
}

impl Stretch {
    pub(super) fn between(from: Point, to: &Point) -> Self {
        Self { growth: to.totals.since(&from.totals), from, to_ms: to.time_ms, epochs: None }
    }
}

impl Run<'_> {
    pub(super) fn seconds(&self) -> f64 {
        self.timeline.last().totals.seconds
    }

    /// The latest epoch up to `to`, and no less than `least_seconds` if there are as many.
    ///
    /// A whole epoch, because a cache that holds part of the data hits in one part of it and misses in another.
    pub(super) fn stretch_until(&self, to: &Point, least_seconds: f64) -> Stretch {
        let back = |measure: fn(&Totals) -> f64, amount: f64| match measure(&to.totals) - amount {
            // Rounding must not leave a sliver before the first epoch.
            start if start > amount * 1e-6 => self.timeline.when(measure, start * (1.0 + 1e-12)),
            _ => self.timeline.first().clone(),
        };
        let seconds = |totals: &Totals| totals.seconds;
        let Some(Epoch { measure, length }) = self.epoch else {
            return Stretch::between(back(seconds, least_seconds.max(DEFAULT_SECONDS)), to);
        };
        // Whole epochs, or the stretch before this one would mix two, and hide a cause that only one of them had.
        let least = measure(&to.totals) - measure(&back(seconds, least_seconds).totals);
        let stretch = Stretch::between(back(measure, length * (least / length - 1e-6).ceil().max(1.0)), to);
        Stretch { epochs: Some(measure(&stretch.growth) / length).filter(|&epochs| epochs > 0.0), ..stretch }
    }
}
