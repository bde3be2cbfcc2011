//! The thread that samples a registry into a history.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::RwLock;
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::history::History;
use tensorweir_monitoring::prometheus::proto::MetricFamily;

/// A history and the clock that dates its samples.
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) history: RwLock<History>,
    pub(crate) started_ms: u64,
    pub(crate) interval: Duration,
    started: Instant,
}

impl Timeline {
    /// Milliseconds since the Unix epoch. It follows the monotonic clock, so setting the time bends no rate.
    pub(crate) fn now_ms(&self) -> u64 {
        self.started_ms + self.started.elapsed().as_millis() as u64
    }
}

/// Samples until it is dropped.
#[derive(Debug)]
pub(crate) struct Recorder {
    timeline: Arc<Timeline>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Recorder {
    pub(crate) fn start(registry: Registry, interval: Duration) -> io::Result<Self> {
        let started_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let timeline =
            Arc::new(Timeline { history: RwLock::default(), started_ms, interval, started: Instant::now() });
        // Taken before returning, so that the history holds all that the caller does next.
        let mut samples = Samples::default();
        samples.add(&timeline.history, started_ms, registry.gather());

        let (stop, stopped) = mpsc::channel();
        let shared = timeline.clone();
        let thread = thread::Builder::new().name("weir-recorder".into()).spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                samples.add(&shared.history, shared.now_ms(), registry.gather());
            }
        })?;
        Ok(Self { timeline, running: Some((stop, thread)) })
    }

    pub(crate) fn timeline(&self) -> Arc<Timeline> {
        self.timeline.clone()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Keeps only the ends of a stretch in which nothing changed, so that idle hours do not thin out the work.
#[derive(Default)]
struct Samples {
    last: Option<Vec<MetricFamily>>,
    /// The time of the latest sample that repeated `last`.
    idle_at_ms: Option<u64>,
}

impl Samples {
    fn add(&mut self, history: &RwLock<History>, time_ms: u64, families: Vec<MetricFamily>) {
        if self.last.as_ref() == Some(&families) {
            if self.idle_at_ms.replace(time_ms).is_none() {
                history.write().record(time_ms, &families);
            }
            return;
        }
        let mut history = history.write();
        if let Some((idle_at_ms, last)) = self.idle_at_ms.take().zip(self.last.as_ref()) {
            history.record(idle_at_ms, last);
        }
        history.record(time_ms, &families);
        self.last = Some(families);
    }
}

#[cfg(test)]
mod tests {
    use tensorweir_monitoring::Counter;

    use super::*;

    #[test]
    fn an_idle_stretch_keeps_only_its_ends() {
        let (registry, history, mut samples) = (Registry::new(), RwLock::default(), Samples::default());
        let counter = Counter::<0>::new(&registry, "steps_total", "Steps.", []).unwrap();
        for time_ms in 1..=100 {
            if [1, 2, 50].contains(&time_ms) {
                counter.cell([]).increment();
            }
            samples.add(&history, time_ms, registry.gather());
        }
        let table = history.read().select(0, |_| true);
        assert_eq!(table.times_ms, [1, 2, 3, 49, 50, 51]);
        assert_eq!(table.series[0].values, [1.0, 2.0, 2.0, 2.0, 3.0, 3.0].map(Some));
    }
}
