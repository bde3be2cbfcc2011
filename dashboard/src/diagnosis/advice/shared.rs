//! Advice for the tier that machines share: when it is slow, and when reads miss because it is down.

use tensorweir_monitoring::jobs::Totals;

use super::{Advice, Facts};
use crate::diagnosis::schema::Cause;
use crate::diagnosis::usage::ratio;
use crate::diagnosis::words::{counted, size};

impl Facts<'_> {
    pub(super) fn slow_shared(&self) -> Advice {
        let Totals { reads, shared, .. } = &**self.usage;
        let (cost, damaged) = (self.pace.cost(Cause::SlowShared), self.usage.damaged_in_shared());
        let mut evidence = vec![self.bytes_that(reads.shared_bytes, "came from the shared tier")];
        if shared.failed > 0.0 {
            evidence.push(format!("{} to it failed or timed out.", counted(shared.failed, "request")));
        }
        if shared.expired_leases > 0.0 {
            let waits = counted(shared.expired_leases, "wait");
            evidence.push(format!("{waits} for another node's download came to nothing."));
        }
        if damaged > 0.0 {
            evidence.push(self.bytes_that(damaged, "were damaged there and downloaded again"));
        }
        let fault = if damaged > reads.shared_bytes {
            Some(("entries in the shared tier are damaged", "Check what else writes to its `weir:` keys."))
        } else if shared.failed > shared.hits {
            Some(("requests to the shared tier fail", "Check its servers and the network to them."))
        } else if shared.expired_leases > shared.hits {
            let text = "Check that the other nodes are running, and that the servers accept their writes.";
            Some(("other nodes begin downloads that never reach the shared tier", text))
        } else {
            None
        };
        if let Some((because, text)) = fault {
            return self.plain(Cause::SlowShared, because, "Without that,", text, evidence);
        }

        let because = format!("the shared tier gives only {}/s", size(ratio(reads.shared_bytes, cost)));
        let text =
            "Give the shared tier more servers or a faster network, or keep the data in a `--cache-dir`.";
        let advice =
            self.plain(Cause::SlowShared, &because, "With a tier four times as fast,", text, evidence);
        self.in_memory_or_faster(Cause::SlowShared, advice, "Or give the shared tier more or faster servers.")
    }

    /// Adds the outage, if there is one, to the advice for a cause that the tier might have spared the job.
    pub(super) fn with_outage(&self, mut advice: Advice) -> Advice {
        // An outage that began after the stretch explains nothing in it.
        let down = self
            .cache
            .shared
            .as_ref()
            .filter(|tier| !tier.up && self.usage.shared.hits <= self.usage.shared.skipped);
        if let Some(tier) = down {
            let error = tier.error.as_deref().unwrap_or("it has not answered yet").trim_end_matches('.');
            advice.because.push_str(", and the shared tier is down");
            advice.evidence.insert(0, format!("The shared tier at {} is down: {error}.", tier.address));
            advice.text.insert_str(0, "Bring the shared tier back first: reads return to it by themselves. ");
        }
        advice
    }

    /// What the shared tier can hold for this job at best: nothing while it is down.
    pub(super) fn shared_capacity(&self) -> f64 {
        match &self.cache.shared {
            Some(tier) if tier.up && tier.capacity_bytes == 0 => f64::INFINITY,
            Some(tier) if tier.up => tier.capacity_bytes as f64,
            _ => 0.0,
        }
    }
}
