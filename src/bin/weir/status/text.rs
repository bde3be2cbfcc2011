//! A process's state as lines for a terminal.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::Value;
use tensorweir::dashboard::diagnosis::{Diagnosis, End, Finding, JobSummary, RankSummary, State};
use tensorweir::filesystem::format_size;
use tensorweir::monitoring::inspect::{CacheSnapshot, RuntimeSnapshot, ServedModel, Snapshot, TierUse};
use tensorweir_node::NodeInfo;

use crate::exit::one_line;

const MAX_OTHER_JOBS: usize = 10;

/// The reply of `/api/v1/snapshots`.
#[derive(Debug, Deserialize)]
pub(super) struct Process {
    version: String,
    started_ms: u64,
    time_ms: u64,
    /// Parsed one by one, since a newer server may have kinds that this program does not know.
    sources: Vec<Value>,
}

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    /// Everything passes through here, so that no text of the server's can steer the terminal.
    fn add(&mut self, line: &str) {
        self.0.push(one_line(line));
    }

    fn heading(&mut self, title: &str) {
        self.add("");
        self.add(title);
    }

    fn row(&mut self, label: &str, figure: &str) {
        self.add(&format!("  {label:<28} {figure}"));
    }
}

pub(super) fn describe_node(node: &NodeInfo, socket: &Path) -> String {
    let mut lines = Lines::default();
    lines.heading(if node.is_stopping { "Node, stopping" } else { "Node" });
    lines.row("Process", &node.pid.to_string());
    lines.row("Socket", &socket.to_string_lossy());
    if let Some(url) = &node.endpoint {
        lines.row("S3 endpoint", url);
    }
    for mount in &node.mounts {
        lines.row("Mount", &format!("{} on {}", mount.url, mount.folder));
    }
    lines.0.join("\n")
}

pub(super) fn describe(
    address: &str,
    process: &Process,
    diagnosis: &Diagnosis,
    jobs: &[JobSummary],
) -> String {
    let mut lines = Lines::default();
    let up = duration(process.time_ms.saturating_sub(process.started_ms) as f64 / 1e3);
    lines.add(&format!("Tensorweir {} at {address}, up {up}", process.version));
    verdicts(&mut lines, diagnosis, jobs);
    for source in &process.sources {
        match Snapshot::deserialize(source) {
            Ok(Snapshot::Cache(state)) => {
                cache(&mut lines, source["name"].as_str().unwrap_or_default(), &state)
            }
            Ok(Snapshot::Runtime(state)) => runtime(&mut lines, &state),
            Ok(Snapshot::Serving(state)) => state.served.iter().for_each(|model| served(&mut lines, model)),
            _ => {}
        }
    }
    lines.0.join("\n")
}

pub(super) fn describe_run(nodes: usize, diagnosis: &Diagnosis, jobs: &[JobSummary]) -> String {
    let mut lines = Lines::default();
    lines.add(&format!("Nodes that answered: {nodes}"));
    verdicts(&mut lines, diagnosis, jobs);
    lines.0.join("\n")
}

pub(super) fn describe_history(jobs: &[JobSummary]) -> String {
    let mut lines = Lines::default();
    lines.add(&format!("Jobs that have ended: {}", jobs.len()));
    for job in jobs {
        let began = humantime::format_rfc3339_seconds(
            UNIX_EPOCH + Duration::from_millis(job.started_ms.min(1 << 47)),
        );
        lines.heading(&format!("{began} {}", title(job)));
        lines.add(&format!("  {}", job.diagnosis.verdict));
    }
    lines.0.join("\n")
}

/// The first job in full, and then a line for each of the others.
fn verdicts(lines: &mut Lines, diagnosis: &Diagnosis, jobs: &[JobSummary]) {
    lines.add("");
    jobs.first().into_iter().for_each(|job| lines.add(&title(job)));
    lines.add(&diagnosis.verdict);
    if !matches!(diagnosis.state, State::TooEarly | State::Failing) {
        split(lines, diagnosis);
    }
    for (number, found) in (1..).zip(&diagnosis.findings) {
        finding(lines, number, found);
    }
    let Some((first, others)) = jobs.split_first() else { return };
    if first.ranks.len() > 1 {
        lines.heading("Ranks");
        for RankSummary { identity, node, diagnosis, .. } in &first.ranks {
            let place = node.as_ref().map(|node| format!(" at {node}")).unwrap_or_default();
            lines.row(&format!("{}{place}", identity.rank.unwrap_or(0)), &pace(diagnosis));
        }
    }
    if let Some(rank) = first.ranks.first().filter(|rank| rank.loaders.len() > 1) {
        lines.heading("Loaders");
        rank.loaders.iter().for_each(|loader| lines.row(&loader.name, &pace(&loader.diagnosis)));
    }
    for job in others.iter().take(MAX_OTHER_JOBS) {
        lines.heading(&title(job));
        lines.add(&format!("  {}", job.diagnosis.verdict));
    }
    if others.len() > MAX_OTHER_JOBS {
        lines.heading(&format!("--json shows {} more jobs.", others.len() - MAX_OTHER_JOBS));
    }
}

fn title(job: &JobSummary) -> String {
    let state = match job.end {
        None => "running",
        Some(End::Failed) => "failed",
        Some(End::Interrupted) => "interrupted",
        Some(_) => "finished",
    };
    let ranks = if job.ranks.len() > 1 { format!(" on {} ranks", job.ranks.len()) } else { String::new() };
    format!("Job \"{}\"{ranks}, {state}", job.name)
}

fn pace(diagnosis: &Diagnosis) -> String {
    let times = [("step", diagnosis.step_seconds), ("epoch", diagnosis.epoch_seconds)];
    let times =
        times.into_iter().filter_map(|(label, seconds)| Some(format!(", {label} {}", duration(seconds?))));
    format!("waits {}{}", percent(diagnosis.wait_share), times.collect::<String>())
}

fn split(lines: &mut Lines, diagnosis: &Diagnosis) {
    let judged = duration(diagnosis.to_ms.saturating_sub(diagnosis.from_ms) as f64 / 1e3);
    lines.heading(&format!("Time, over the latest {judged} of activity"));
    let rest = if diagnosis.has_steps { "Computing" } else { "Not waiting for reads" };
    lines.row(rest, &percent(1.0 - diagnosis.wait_share - diagnosis.checkpoint_share));
    if diagnosis.checkpoint_share > 0.005 {
        lines.row("Saving checkpoints", &percent(diagnosis.checkpoint_share));
    }
    lines.row("Waiting for data", &percent(diagnosis.wait_share));
    // Less would be printed as 0%.
    for wait in diagnosis.waits.iter().filter(|wait| wait.share > 0.005) {
        lines.row(&format!("  {}", wait.cause.label()), &percent(wait.share));
    }
    for (label, seconds) in [("Step", diagnosis.step_seconds), ("Epoch", diagnosis.epoch_seconds)] {
        if let Some(seconds) = seconds {
            lines.row(label, &duration(seconds));
        }
    }
}

fn finding(lines: &mut Lines, number: u32, finding: &Finding) {
    lines.heading(&format!("Finding {number}: {} ({} of the time)", finding.title, percent(finding.share)));
    for evidence in &finding.evidence {
        lines.add(&format!("  - {evidence}"));
    }
    lines.add(&format!("  Advice: {}", finding.advice));
    let epoch = finding.epoch_seconds.map(|seconds| format!(", an epoch in about {}", duration(seconds)));
    if finding.speedup > 1.0 {
        lines.add(&format!("  Predicted: {:.2} times as fast{}", finding.speedup, epoch.unwrap_or_default()));
    }
}

fn cache(lines: &mut Lines, name: &str, cache: &CacheSnapshot) {
    let tier =
        |tier: TierUse| format!("{} of {}", format_size(tier.used_bytes), format_size(tier.capacity_bytes));
    lines.heading(&format!("Cache \"{name}\""));
    let by = cache.read_bytes;
    let read = [by.memory, by.disk, by.shared, by.origin].into_iter().fold(0, u64::saturating_add);
    lines.row("Read", &format_size(read));
    if read > 0 {
        lines.row("Hit ratio", &percent(1.0 - by.origin as f64 / read as f64));
    }
    lines.row(
        "Downloaded",
        &format!(
            "{} in {} requests",
            format_size(cache.origin_bytes.saturating_add(cache.listing_bytes)),
            cache.origin_requests
        ),
    );
    lines.row("Working set", &format_size(cache.working_set_bytes));
    lines.row("Memory", &tier(cache.memory));
    if let Some(disk) = cache.disk {
        lines.row("Disk", &tier(disk));
    }
    for lock in &cache.locks {
        lines.row("Lock", format!("sha256 {}, {} files {}", lock.digest, lock.files, lock.folder).trim_end());
    }
}

fn runtime(lines: &mut Lines, runtime: &RuntimeSnapshot) {
    lines.heading("Runtime");
    lines.row("Records", &format!("{} ({})", runtime.records, format_size(runtime.record_bytes)));
    lines.row("Steps", &runtime.steps.to_string());
    lines.row("Tensors", &format_size(runtime.tensor_bytes));
    for (name, value) in &runtime.values {
        lines.row(name, &(*value as f32).to_string());
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share.clamp(0.0, 1.0) * 100.0)
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn served(lines: &mut Lines, model: &ServedModel) {
    lines.heading(&format!("Model {} at {}", model.name, model.url));
    if let Some(error) = &model.error {
        lines.row("No new versions", error);
    }
    for version in &model.versions {
        let requests: u64 = version.signatures.iter().map(|signature| signature.requests).sum();
        let failures: u64 = version.signatures.iter().map(|signature| signature.failures).sum();
        let state = match &version.error {
            Some(error) => format!("not served: {error}"),
            None => format!("{requests} requests, {failures} failed"),
        };
        lines.row(&format!("Version {}", version.number), &state);
    }
}
