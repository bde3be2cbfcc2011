//! What pipelines count.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_inspect::{RuntimeSnapshot, StageTime};
use tensorweir_monitoring::jobs::{Stage, Totals};
use tensorweir_monitoring::{
    Counter, CounterCell, DEFAULT_SERIES_LIMIT, IntGauge, IntGaugeCell, Registry, Result,
};

const LABELS: [&str; 3] = ["pipeline", "position", "stage"];

/// The values of [`LABELS`].
type Place = (Arc<str>, usize, &'static str);

pub(crate) struct PipelineMetrics {
    pub(super) damaged: Counter<0>,
    elements: Counter<3>,
    busy: Counter<3>,
    waiting: Counter<3>,
    parallelism: IntGauge<3>,
    stages: Mutex<BTreeMap<Place, StageCells>>,
}

#[derive(Clone)]
pub(super) struct StageCells {
    pub(super) elements: CounterCell,
    pub(super) busy_nanos: CounterCell,
    pub(super) waiting_nanos: CounterCell,
    pub(super) parallelism: IntGaugeCell,
}

impl PipelineMetrics {
    pub(crate) fn new(registry: &Registry) -> Result<Self> {
        let seconds = |name, help| Counter::scaled(registry, name, help, LABELS, 1e-9);
        let damaged = Counter::new(registry, "weir_records_damaged_total", "Damaged records skipped.", [])?;
        damaged.cell([]); // Exported from zero on.
        Ok(Self {
            damaged,
            elements: Counter::new(registry, "weir_stage_elements_total", "Elements a stage gave.", LABELS)?,
            busy: seconds("weir_stage_busy_seconds_total", "Time of a stage's own work, on all threads.")?,
            waiting: seconds(
                "weir_stage_waiting_seconds_total",
                "Time that a stage, asked for an element, waited for its input, files or threads.",
            )?,
            parallelism: IntGauge::new(registry, "weir_stage_parallelism", "Threads of a stage.", LABELS)?,
            stages: Mutex::default(),
        })
    }

    pub(super) fn stage(&self, pipeline: &Arc<str>, position: usize, kind: &'static str) -> StageCells {
        let (mut stages, place) = (self.stages.lock(), (Arc::clone(pipeline), position, kind));
        if let Some(cells) = stages.get(&place) {
            return cells.clone();
        }
        let position = position.to_string();
        let labels = [pipeline, position.as_str(), kind];
        let cells = StageCells {
            elements: self.elements.cell(labels),
            busy_nanos: self.busy.cell(labels),
            waiting_nanos: self.waiting.cell(labels),
            parallelism: self.parallelism.cell(labels),
        };
        if stages.len() < DEFAULT_SERIES_LIMIT {
            stages.insert(place, cells.clone());
        }
        cells
    }

    pub(crate) fn add_to(&self, totals: &mut Totals) {
        for (&(ref pipeline, position, name), cells) in self.stages.lock().iter() {
            let stage = Stage { pipeline: Arc::clone(pipeline), position: position as u64, name };
            *totals.stages.entry(stage).or_default() += cells.busy_nanos.value() as f64 / 1e9;
        }
    }

    pub(crate) fn describe(&self, snapshot: &mut RuntimeSnapshot) {
        snapshot.damaged_records = self.damaged.cell([]).value();
        for ((pipeline, position, kind), cells) in self.stages.lock().iter() {
            let mut stage = StageTime::default();
            stage.pipeline = pipeline.to_string();
            stage.position = *position as u64;
            stage.name = (*kind).to_owned();
            stage.parallelism = cells.parallelism.value() as u64;
            stage.elements = cells.elements.value();
            stage.busy_seconds = cells.busy_nanos.value() as f64 / 1e9;
            stage.waiting_seconds = cells.waiting_nanos.value() as f64 / 1e9;
            snapshot.stages.push(stage);
        }
    }
}
