//! Totals over time, in bounded room.

use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use crate::totals::{Figures, Totals};

const MAX_POINTS: usize = 160;
/// The ends of this many epochs are never thinned out, so that the latest whole epoch is exact.
const PINNED_EPOCHS: usize = 3;

/// Milliseconds since the Unix epoch. It follows the monotonic clock, so setting the time bends no rate.
pub fn now_ms() -> u64 {
    static START: LazyLock<(u64, Instant)> = LazyLock::new(|| {
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64, Instant::now())
    });
    START.0 + START.1.elapsed().as_millis() as u64
}

/// The totals at one time.
#[derive(Debug, Clone, Default)]
pub struct Point {
    /// Milliseconds since the Unix epoch.
    pub time_ms: u64,
    /// What had been done by then.
    pub totals: Arc<Totals>,
}

/// Points in order of time. They are dense at both ends and sparse in between, where totals are interpolated.
#[derive(Debug, Clone)]
pub struct Timeline {
    /// Never empty.
    points: Vec<Point>,
    /// The step counts at which the latest epochs ended.
    pinned: [f64; PINNED_EPOCHS],
}

impl Timeline {
    /// A timeline that begins with these totals.
    pub fn new(time_ms: u64, totals: Totals) -> Self {
        Self { points: vec![Point { time_ms, totals: totals.into() }], pinned: [0.0; PINNED_EPOCHS] }
    }

    /// The first point.
    pub fn first(&self) -> &Point {
        &self.points[0]
    }

    /// The latest point.
    pub fn last(&self) -> &Point {
        &self.points[self.points.len() - 1]
    }

    /// All that has been done since the first point.
    pub fn growth(&self) -> Totals {
        self.last().totals.since(&self.first().totals)
    }

    /// Adds a point. A time before the latest counts as that.
    pub fn push(&mut self, time_ms: u64, totals: impl Into<Arc<Totals>>) {
        self.points.push(Point { time_ms: time_ms.max(self.last().time_ms), totals: totals.into() });
        if self.points.len() > MAX_POINTS {
            self.thin();
        }
    }

    /// Notes that an epoch ends at the latest point.
    pub(crate) fn pin(&mut self) {
        self.pinned.rotate_left(1);
        self.pinned[PINNED_EPOCHS - 1] = self.last().totals.steps.count;
    }

    /// The last moment at which `measure`, which never falls, was at most `value`; or else the first point.
    pub fn when(&self, measure: impl Fn(&Totals) -> f64, value: f64) -> Point {
        let after = self.points.partition_point(|point| measure(&point.totals) <= value);
        let Some([before, next]) = after.checked_sub(1).and_then(|index| self.points[index..].first_chunk())
        else {
            return if after == 0 { self.first() } else { self.last() }.clone();
        };
        let share = (value - measure(&before.totals)) / (measure(&next.totals) - measure(&before.totals));
        Point {
            time_ms: before.time_ms + (share * (next.time_ms - before.time_ms) as f64) as u64,
            totals: before.totals.combine(&next.totals, |from, to| from + share * (to - from)).into(),
        }
    }

    /// The latest point that is not after `time_ms`, or else the first.
    pub fn at(&self, time_ms: u64) -> &Point {
        &self.points[self.points.partition_point(|point| point.time_ms <= time_ms).saturating_sub(1)]
    }

    /// Drops the point that leaves the smallest gap for its distance from the nearer end.
    fn thin(&mut self) {
        let seconds = |index: usize| self.points[index].totals.seconds;
        let (last, near) = (self.points.len() - 1, self.growth().seconds / 1000.0 + 1e-9);
        let is_pinned = |index: usize| {
            let steps = |index: usize| self.points[index].totals.steps.count;
            // Checkpoints after an epoch add points with the same count, of which the last is its end.
            steps(index) > 0.0 && self.pinned.contains(&steps(index)) && steps(index + 1) > steps(index)
        };
        let loss = |&index: &usize| {
            let distance = (seconds(index) - seconds(0)).min(seconds(last) - seconds(index));
            (seconds(index + 1) - seconds(index - 1)) / (distance + near)
        };
        let least = (1..last).filter(|&index| !is_pinned(index)).min_by(|a, b| loss(a).total_cmp(&loss(b)));
        self.points.remove(least.unwrap_or(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_latest_epoch_exact_and_the_rest_close() {
        let (mut timeline, mut totals) = (Timeline::new(0, Totals::default()), Totals::default());
        for step in 1..=20_000 {
            totals.steps.count += 1.0;
            // Each epoch of 3,000 steps waits longer than the one before.
            totals.steps.waited += ((step - 1) / 3000) as f64;
            totals.seconds += 1.0;
            timeline.push(step * 1000, totals.clone());
            if step % 3000 == 0 {
                timeline.pin();
            }
        }
        let waited = |count| timeline.when(|totals| totals.steps.count, count).totals.steps.waited;
        assert_eq!(timeline.points.len(), MAX_POINTS);
        assert_eq!(waited(18_000.0) - waited(15_000.0), 15_000.0);
        assert!((waited(7500.0) - 6000.0).abs() < 60.0, "{}", waited(7500.0));
        assert_eq!([waited(-1.0), waited(1e9)], [0.0, totals.steps.waited]);
    }
}
