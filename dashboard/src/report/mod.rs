//! All that a dashboard shows at one moment, as data or as a page that needs no server.

mod page;
pub(crate) mod redact;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use tensorweir_inspect::{Query, Snapshot};
use tensorweir_monitoring::history::Table;

use crate::Recording;
use crate::diagnosis::Diagnosis;
use crate::metrics::Metric;

const MAX_FILES: usize = 1000;

/// A job's diagnosis, history, metrics and files, from [`Recording::report`].
///
/// Reports get passed around, so HTTP URLs lose their query strings and passwords wherever they appear.
#[derive(Debug)]
pub struct Report {
    data: Data,
    diagnosis: Diagnosis,
    urls: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
struct Data {
    /// Apart from the rest because it may hold millions of numbers, which take twice the room as `Value`s.
    history: Table,
    #[serde(flatten)]
    rest: Value,
}

impl Report {
    pub(crate) fn new(recording: &Recording) -> Self {
        recording.timeline().jobs.sample();
        let mut history = recording.timeline().until_now(|_| true);
        let snapshots = recording.snapshots();
        let states: Vec<_> = snapshots.sources.iter().map(|named| named.snapshot.clone()).collect();
        let (diagnosis, jobs) = recording.verdicts();
        let metrics: Vec<_> = recording.registry().gather().iter().map(Metric::new).collect();

        let mut query = Query::default();
        query.limit = MAX_FILES;
        let sources = recording.registry().sources().into_iter();
        let files: BTreeMap<_, _> =
            sources.filter_map(|(name, source)| Some((name, source.query(&query).ok()?))).collect();
        let urls = states.iter().flat_map(|state| match state {
            Snapshot::Cache(cache) => &cache.urls[..],
            _ => &[],
        });
        let urls: BTreeSet<_> = urls.map(|url| redact::text(url)).collect();

        let mut rest = json!({
            "snapshots": snapshots, "diagnosis": diagnosis, "jobs": jobs, "metrics": metrics, "files": files, "urls": urls,
        });
        redact::value(&mut rest);
        for label in history.series.iter_mut().flat_map(|series| series.labels.values_mut()) {
            *label = redact::text(label);
        }
        Self { data: Data { history, rest }, diagnosis, urls }
    }

    /// One JSON object, with `snapshots`, `history`, `diagnosis`, `jobs`, `metrics`, `files` and `urls`.
    pub fn to_json(&self) -> String {
        // It cannot fail: every key is a string, and a `String` takes any length.
        serde_json::to_string(&self.data).unwrap_or_default()
    }

    /// The dashboard's pages and their data in one file, which loads nothing else.
    pub fn to_html(&self) -> String {
        page::render(&self.to_json(), &page::summary(&self.diagnosis, &self.urls))
    }
}
