//! Advice for work that the input pipeline does itself.

use tensorweir_monitoring::jobs;

use super::{Advice, Facts, growth_to_hide};
use crate::diagnosis::schema::{Cause, Change, Setting};
use crate::diagnosis::usage::{Stage, ratio};
use crate::diagnosis::words::{counted, percent};

impl Facts<'_> {
    pub(super) fn slow_stage(&self, stage: &Stage) -> Advice {
        let (pace, jobs::Stage { pipeline, position, name }) = (self.pace, stage.place);
        let (threads, busy) =
            (counted(stage.threads, "thread"), percent(ratio(stage.load, pace.total).min(1.0)));
        let cores_used = ratio(self.usage.cpu_seconds, self.usage.seconds);
        let stage_name = format!("the stage `{name}` (position {position} of `{pipeline}`)");
        let mut advice = Advice {
            because: format!("{stage_name} is slow"),
            remedy: "If it took half as long,".into(),
            text: "Make the stage's work cheaper, do it once ahead of time, or give the job more cores."
                .into(),
            evidence: vec![
                format!("With {threads}, {stage_name} worked {busy} of the time."),
                format!("The process used {} of {}.", counted(cores_used, "core"), self.cores),
            ],
            change: None,
            seconds: pace.total_without(Cause::SlowStage, stage.load / 2.0),
        };
        // However the work is spread, the cores must still do all of it.
        let floor = pace.computing().max(pace.total * ratio(cores_used, self.cores));
        if name.ends_with("map") && floor < 0.85 * pace.total {
            let mut threads = stage.threads * growth_to_hide(stage.load, floor);
            if self.usage.cpu_seconds > 0.8 * stage.load * stage.threads && self.cores > stage.threads {
                threads = threads.min(self.cores);
            }
            let load = stage.load * stage.threads / threads;
            let others = pace.supply_without(Cause::SlowStage, stage.load);
            advice.remedy = format!("On {threads} threads,");
            advice.text = format!("Run it as a `parallel_map` on {threads} threads.");
            advice.change = Some(Change { setting: Setting::Parallelism, value: threads, flag: None });
            advice.seconds =
                load.max(floor).max(if pace.overlaps { others } else { others + pace.computing() });
        }
        advice
    }
}
