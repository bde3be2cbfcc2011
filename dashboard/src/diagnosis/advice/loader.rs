//! Advice for a loop that we cannot see into: its loader's own work, and its checkpoints.

use super::{Advice, Facts, growth_to_hide};
use crate::diagnosis::schema::{Cause, Change, Setting};
use crate::diagnosis::usage::ratio;
use crate::diagnosis::words::{counted, percent, time};

/// Workers that mostly sleep can share a core, but each is a process with its own memory.
const WORKERS_A_CORE: f64 = 4.0;

impl Facts<'_> {
    pub(super) fn slow_loader(&self) -> Advice {
        let (pace, cost) = (self.pace, self.pace.cost(Cause::SlowStage));
        let (now, cores_used) =
            (self.usage.workers.unwrap_or(0.0), ratio(self.usage.cpu_seconds, pace.total));
        let reading = percent(1.0 - ratio(cost, pace.supply()).min(1.0));
        let mut evidence = vec![format!("Reads explain only {reading} of the loader's time.")];
        evidence.extend(self.usage.workers.map(|now| format!("It has {}.", counted(now, "worker"))));
        evidence.push(format!(
            "The job kept {} busy, of {}.",
            counted(cores_used, "core"),
            self.cores.round()
        ));
        let mut advice = Advice {
            because: "the loader's own work, such as decoding, is slow".into(),
            remedy: "If that took half as long,".into(),
            text: "More workers would find no idle core. Make the loader's work cheaper, do it once ahead of time, \
                   or give the job more cores."
                .into(),
            evidence,
            change: None,
            seconds: pace.total_without(Cause::SlowStage, cost / 2.0),
        };

        // However the work is spread, the cores must still do all of it.
        let floor = pace.computing().max(self.usage.cpu_seconds / self.cores);
        let work = pace.supply() * now.max(1.0);
        let most =
            (self.cores * ratio(work, self.usage.cpu_seconds.max(work / WORKERS_A_CORE)).max(1.0)).round();
        let workers = (now.max(1.0) * growth_to_hide(pace.supply(), floor)).min(most);
        let seconds = (work / workers).max(floor);
        if workers > now && seconds < 0.85 * pace.total {
            let counted = counted(workers, "worker");
            advice.remedy = format!("With {counted},");
            advice.text = format!("Give the loader {counted}, or do its work once ahead of time.");
            advice.change = Some(Change { setting: Setting::Readers, value: workers, flag: None });
            advice.seconds = seconds;
        }
        advice
    }

    pub(super) fn no_reads(&self) -> Advice {
        let because = "no reads came through this cache, so it cannot tell why";
        let text = "If the data is in a bucket, read it through this node: by `tensorweir.Dataset`, a `weir::` URL, \
                    the mount or the endpoint. If it is not, the loader's own work or a local disk is slow.";
        let evidence = vec![format!("In {} of steps, the job asked for no bytes.", time(self.usage.seconds))];
        Advice { seconds: self.pace.total, ..self.plain(Cause::NoReads, because, "", text, evidence) }
    }

    pub(super) fn checkpoints(&self) -> Advice {
        let text =
            "Save less often, or in the background, as `torch.distributed.checkpoint.async_save` does.";
        let evidence = vec![format!(
            "In {}, the loop stood still for {} to save.",
            time(self.usage.seconds),
            time(self.pace.saving)
        )];
        Advice {
            seconds: self.pace.total,
            ..self.plain(Cause::Checkpoints, "", "Without those pauses,", text, evidence)
        }
    }
}
