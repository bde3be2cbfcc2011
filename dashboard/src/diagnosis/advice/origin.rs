//! Advice for causes that lie in the origin, or in how it is asked.

use super::{Advice, Facts};
use crate::diagnosis::schema::{Cause, Change, Setting};
use crate::diagnosis::usage::ratio;
use crate::diagnosis::words::{counted, percent, size, time};

impl Facts<'_> {
    pub(super) fn origin_latency(&self) -> Advice {
        let (usage, cause) = (self.usage, Cause::OriginLatency);
        if self.has_plan {
            return Advice { seconds: self.without(cause), ..self.first_reads() };
        }
        let (latency, in_flight) = (self.latency(), counted(usage.in_flight(), "read"));
        Advice {
            because: format!("each reply takes {latency} to begin, with only {in_flight} in flight"),
            remedy: "With a plan, by which files are fetched ahead of the job,".into(),
            text: "Tell the cache what the job will read: with `tensorweir.torch.DataLoader`, `tensorweir.plan` or \
                   `FileSystem::plan`. Fewer, larger files help too."
                .into(),
            evidence: vec![
                format!("{} of requests' time passed before a reply began.", percent(usage.latency_share())),
                format!("A request brought {} on average.", size(ratio(usage.origin.bytes, usage.origin.replies))),
            ],
            change: Some(Change { setting: Setting::Plan, value: 1.0, flag: None }),
            // More requests hide each other's latency, but may well share the bandwidth that these have now.
            seconds: self.without(cause).max(self.pace.cost(cause) * (1.0 - usage.latency_share())),
        }
    }

    pub(super) fn origin_errors(&self) -> Advice {
        let origin = &self.usage.origin;
        let (because, text) = if origin.throttled > origin.failed {
            (
                "the origin throttles requests",
                "Send fewer requests: keep the data in a `--cache-dir`, pack small files into larger ones, or \
                 spread them over more prefixes.",
            )
        } else {
            ("requests to the origin fail and are repeated", "Check the origin and the network to it.")
        };
        let (all, throttled) = (counted(origin.requests, "request"), origin.throttled.round());
        let evidence = vec![
            format!("Of {all}, {throttled} were throttled and {} failed.", origin.failed.round()),
            format!(
                "{} of requests' time went to failed attempts and the pauses after them.",
                percent(ratio(origin.retrying, origin.busy))
            ),
        ];
        self.plain(Cause::OriginErrors, because, "Without those failures,", text, evidence)
    }

    pub(super) fn revalidation(&self) -> Advice {
        let reads = &self.usage.reads;
        let mut evidence = vec![format!(
            "{} found a file unchanged and {} found it changed. A reply took {}.",
            counted(reads.unchanged_checks, "check"),
            reads.changed_checks.round(),
            self.latency()
        )];
        let ttl = self.cache.stat_ttl_seconds;
        evidence.extend(ttl.map(|ttl| format!("A file's version is trusted for {}.", time(ttl))));
        let (value, typed) = if ttl < Some(3600.0) { (3600.0, "1h") } else { (30.0 * 86400.0, "30d") };
        let because = "opens wait to hear from the origin that their file has not changed";
        let mut advice = self.plain(Cause::Revalidation, because, "", "", evidence);
        advice.adopt(Change { setting: Setting::StatTtl, value, flag: Some(format!("--stat-ttl {typed}")) });
        advice.text.push_str(" An overwrite may then go unseen for that long.");
        advice
    }

    pub(super) fn changing_files(&self) -> Advice {
        self.plain(
            Cause::ChangingFiles,
            "files keep changing at the origin and must be downloaded again",
            "On files that stay as they are,",
            "Read a snapshot that nothing overwrites, and write new data under new names.",
            vec![
                self.bytes_that(self.usage.missed.changed, "replaced an older version"),
                format!("{} found a file changed.", counted(self.usage.reads.changed_checks, "check")),
            ],
        )
    }

    pub(super) fn uncacheable(&self) -> Advice {
        self.plain(
            Cause::Uncacheable,
            "the origin gives no strong ETag, so nothing from it can be cached",
            "From a cache,",
            "Have the server send strong ETags, or copy the data to a store that does with `weir cp`.",
            vec![self.bytes_that(self.usage.missed.uncacheable, "went past the cache")],
        )
    }

    fn latency(&self) -> String {
        time(ratio(self.usage.origin.reply_seconds, self.usage.origin.replies))
    }
}
