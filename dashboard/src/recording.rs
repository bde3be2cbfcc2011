//! A job's history and what can be said of it, with or without a server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tensorweir_inspect::Snapshot;
use tensorweir_monitoring::Registry;

use crate::Archive;
use crate::diagnosis::{Diagnosis, JobSummary};
use crate::recorder::{Recorder, Timeline};
use crate::report::Report;

/// The history of a registry, sampled on a thread of its own until the last clone is dropped.
///
/// ```
/// use tensorweir_dashboard::Dashboard;
///
/// let recording = Dashboard::builder().record()?;
/// // The job runs here.
/// println!("{}", recording.diagnosis().verdict);
/// assert!(recording.report().to_html().starts_with("<!doctype html>"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "the recording stops when this is dropped"]
pub struct Recording(Arc<Recorder>);

/// The state of every source at one moment.
#[derive(Debug, Serialize)]
pub(crate) struct Snapshots {
    version: &'static str,
    started_ms: u64,
    time_ms: u64,
    sample_interval_ms: u64,
    pub(crate) sources: Vec<Named>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Named {
    name: String,
    #[serde(flatten)]
    pub(crate) snapshot: Snapshot,
}

impl Recording {
    pub(crate) fn start(
        registry: Registry,
        interval: Duration,
        archive: Option<Archive>,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Recorder::start(registry, interval, archive)?)))
    }

    /// Where the time has gone up to this moment and what would help, for the first of the [`jobs`](Self::jobs).
    pub fn diagnosis(&self) -> Diagnosis {
        self.verdicts().0
    }

    /// The jobs that are running, the one that most needs attention first, and then the latest that have ended.
    pub fn jobs(&self) -> Vec<JobSummary> {
        self.verdicts().1
    }

    /// Both of the above, at one moment.
    #[doc(hidden)]
    pub fn verdicts(&self) -> (Diagnosis, Vec<JobSummary>) {
        self.timeline().jobs.verdicts()
    }

    /// Saves the summaries of the jobs that are still running to the [archive](crate::DashboardBuilder::archive), as
    /// a program should before it ends.
    pub fn save_jobs(&self) {
        self.timeline().jobs.save_all();
    }

    /// All that the dashboard shows at this moment. Caches that have been dropped are not in it.
    pub fn report(&self) -> Report {
        Report::new(self)
    }

    /// The reply of `/api/v1/snapshots`.
    #[doc(hidden)]
    pub fn snapshots_json(&self) -> serde_json::Value {
        serde_json::json!(self.snapshots())
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.timeline().registry
    }

    pub(crate) fn snapshots(&self) -> Snapshots {
        let (timeline, sources) = (self.timeline(), self.registry().sources().into_iter());
        Snapshots {
            version: env!("CARGO_PKG_VERSION"),
            started_ms: timeline.started_ms,
            time_ms: tensorweir_monitoring::jobs::now_ms(),
            sample_interval_ms: timeline.interval.as_millis().try_into().unwrap_or(u64::MAX),
            sources: sources.map(|(name, source)| Named { name, snapshot: source.snapshot() }).collect(),
        }
    }
}
