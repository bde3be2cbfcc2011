//! Advice for a job whose elements come from a tf.data service.

use super::{Advice, Facts};
use crate::diagnosis::schema::Cause;
use crate::diagnosis::usage::ratio;
use crate::diagnosis::words::{counted, size, time};

impl Facts<'_> {
    pub(super) fn data_service(&self) -> Advice {
        let (cause, service) = (Cause::DataService, &self.usage.service);
        let senders = service.received.values().filter(|&&bytes| bytes > 0.0).count() as f64;
        let (workers, rate) =
            (counted(senders, "worker"), ratio(service.received.values().sum(), self.usage.seconds));
        let mut evidence = vec![
            format!(
                "The job waited {} for the service's workers, and {} for its dispatcher.",
                time(service.worker_wait),
                time(service.dispatcher_wait)
            ),
            format!("{workers} sent {}/s.", size(rate)),
        ];
        if service.failed > 0.0 {
            evidence
                .push(format!("{} to the service failed or timed out.", counted(service.failed, "request")));
        }
        let fault = if service.failed > service.answered {
            Some(("requests to the tf.data service fail", "Check its servers and the network to them."))
        } else if senders == 0.0 {
            let text = "Start its workers, and check that the addresses they register can be reached.";
            Some(("no worker of the tf.data service delivers", text))
        } else {
            None
        };
        if let Some((because, text)) = fault {
            return self.plain(cause, because, "Without that,", text, evidence);
        }

        let because = format!("the tf.data service, with {workers}, gives only {}/s", size(rate));
        let text = "Give the service more workers, or make its dataset cheaper to produce.";
        let seconds = self.pace.total_without(cause, self.pace.cost(cause) / 2.0);
        Advice { seconds, ..self.plain(cause, &because, "With twice as many workers,", text, evidence) }
    }
}
