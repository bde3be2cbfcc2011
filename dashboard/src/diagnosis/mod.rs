//! Why a job is slow, and what a fix would gain: a pure function of history and snapshots.
//!
//! `run` picks the stretch to judge, `usage` reads its figures, `pace` divides its time, and `advice` says for
//! each cause what would help.

mod advice;
mod pace;
mod run;
mod schema;
#[cfg(test)]
mod tests;
mod usage;
mod words;

use tensorweir_inspect::{CacheSnapshot, RuntimeSnapshot, Snapshot};
use tensorweir_monitoring::history::Table;

pub use schema::*;

use advice::{Advice, Facts};
use pace::Pace;
use run::Run;
use usage::{Usage, ratio};
use words::{number, percent, time};

/// A cause with less of the time than this is a finding only if it leads.
const NOTABLE_SHARE: f64 = 0.05;
/// A run is cut into at most about this many phases.
const MOST_PHASES: f64 = 48.0;
/// What hits cost is not measured, so no gain is promised beyond this.
const MOST_SPEEDUP: f64 = 100.0;

/// Whether [`diagnose`] reads the history of the metric `name`. It ignores all others.
#[doc(hidden)]
pub fn uses(name: &str) -> bool {
    usage::METRICS.contains(&name)
}

/// Judges the latest epoch of activity in `history`, or the latest minute of it while epochs are unknown.
/// `snapshots` are the sources' states at the history's end.
pub fn diagnose(history: &Table, snapshots: &[Snapshot]) -> Diagnosis {
    let speed = diagnose_speed(history, snapshots);
    // Reads that fail at once wait for nothing, so by their speed they would pass for healthy.
    match failure(snapshots) {
        Some(verdict) => Diagnosis { state: State::Failing, verdict, findings: Vec::new(), ..speed },
        None => speed,
    }
}

/// The verdict, if the reads of any origin keep failing.
fn failure(snapshots: &[Snapshot]) -> Option<String> {
    let mut failing = snapshots.iter().flat_map(|snapshot| match snapshot {
        Snapshot::Cache(cache) => &cache.failing[..],
        _ => &[],
    });
    let first = failing.next()?;
    // A backtick in the origin's words would start code.
    let words =
        format!("{} are failing: {}", first.url, first.reason.trim_end_matches('.')).replace('`', "'");
    Some(match failing.count() {
        0 => format!("Reads from {words}."),
        1 => format!("Reads from {words}. So are those from one more origin."),
        others => format!("Reads from {words}. So are those from {others} more origins."),
    })
}

fn diagnose_speed(history: &Table, snapshots: &[Snapshot]) -> Diagnosis {
    let (no_cache, no_runtime) = (CacheSnapshot::default(), RuntimeSnapshot::default());
    let (mut cache, mut runtime) = (&no_cache, &no_runtime);
    for snapshot in snapshots {
        match snapshot {
            Snapshot::Cache(other) if other.read_bytes.total() >= cache.read_bytes.total() => cache = other,
            Snapshot::Runtime(other) => runtime = other,
            _ => {}
        }
    }
    let run = Run::new(history, cache.working_set_bytes);
    // A long run gets a steadier verdict, and a short one a quicker.
    let least_seconds = (run.active_seconds() / 10.0).clamp(1.0, 30.0);
    let Some(stretch) = run.stretch_until(run.last_sample(), least_seconds) else {
        let verdict = "Nothing has been read yet, and no step has been marked.".into();
        return Diagnosis { verdict, ..Diagnosis::default() };
    };

    let usage = Usage::of(&stretch);
    let pace = Pace::of(&usage);
    let (from_ms, to_ms) = stretch.times_ms();
    let mut diagnosis = Diagnosis {
        state: pace.state(&usage),
        from_ms,
        to_ms,
        has_steps: usage.steps.is_some(),
        wait_share: pace.wait_share(),
        step_seconds: usage.steps.as_ref().map(|steps| steps.seconds / steps.count),
        epoch_seconds: stretch.epochs.map(|epochs| epoch_seconds(&usage, &pace, epochs)),
        waits: pace.waits(),
        phases: phases(&run),
        ..Diagnosis::default()
    };
    let facts = Facts { usage: &usage, pace: &pace, cache, cores: runtime.cores.max(1) as f64 };
    diagnosis.verdict = match diagnosis.state {
        State::TooEarly => "Too little has happened to tell where the time goes.".into(),
        State::Healthy => healthy(&diagnosis),
        State::ComputeBound => compute_bound(&diagnosis, runtime),
        State::Slow | State::Failing => add_findings(&mut diagnosis, &facts),
    };
    diagnosis
}

/// Where several loops report their steps, each has its own epoch.
fn epoch_seconds(usage: &Usage, pace: &Pace, epochs: f64) -> f64 {
    usage.steps.as_ref().filter(|steps| steps.workers.is_some()).map_or(pace.total, |steps| steps.seconds)
        / epochs
}

fn waiting(diagnosis: &Diagnosis) -> String {
    let who = if diagnosis.has_steps { "Steps" } else { "Readers" };
    format!("{who} wait for data {} of the time", percent(diagnosis.wait_share))
}

fn healthy(diagnosis: &Diagnosis) -> String {
    format!("Reads are healthy. {}, so the job's pace is set elsewhere.", waiting(diagnosis))
}

fn compute_bound(diagnosis: &Diagnosis, runtime: &RuntimeSnapshot) -> String {
    let all = runtime.ops.iter().map(|op| op.seconds).sum();
    let leader = runtime.ops.first().filter(|op| op.seconds > 0.0).map(|op| {
        format!(
            " The slowest op is `{}`, with {} of all ops' time.",
            op.name,
            percent(ratio(op.seconds, all))
        )
    });
    let (waiting, leader) = (waiting(diagnosis), leader.unwrap_or_default());
    format!("The job is compute-bound. {waiting}, so faster reads would gain little.{leader}")
}

/// Returns the verdict, which tells of the first finding.
fn add_findings(diagnosis: &mut Diagnosis, facts: &Facts) -> String {
    let mut verdict = format!("{}.", waiting(diagnosis));
    for (rank, Wait { cause, share }) in diagnosis.waits.clone().into_iter().enumerate() {
        if rank > 0 && share < NOTABLE_SHARE {
            break;
        }
        let Advice { because, remedy, text, evidence, change, seconds } = facts.advice(cause);
        let speedup = facts.pace.total / seconds.clamp(facts.pace.total / MOST_SPEEDUP, facts.pace.total);
        let epoch_seconds = diagnosis.epoch_seconds.map(|now| now / speedup);
        if rank == 0 {
            let gain = match epoch_seconds.zip(diagnosis.epoch_seconds) {
                _ if speedup >= MOST_SPEEDUP => "the waiting would all but end".into(),
                Some((then, now)) => {
                    format!("an epoch would take about {} instead of {}", time(then), time(now))
                }
                None => format!("the job would run about {} times as fast", number(speedup)),
            };
            let mostly = if share < 0.75 * diagnosis.wait_share { "mostly " } else { "" };
            verdict = format!("{}, {mostly}because {because}. {remedy} {gain}.", waiting(diagnosis));
        }
        if let (Cause::SlowStage, Some(stage)) = (cause, facts.usage.stages.first()) {
            diagnosis.bottleneck =
                Some(Bottleneck { pipeline: stage.pipeline.clone(), position: stage.position });
        }
        let title = cause.label().into();
        diagnosis.findings.push(Finding {
            cause,
            title,
            share,
            evidence,
            advice: text,
            change,
            speedup,
            epoch_seconds,
        });
    }
    verdict
}

/// Judges stretch after stretch, back from the end, and joins neighbours that agree.
fn phases(run: &Run) -> Vec<Phase> {
    let (mut phases, mut limit) = (Vec::<Phase>::new(), run.last_sample());
    while let Some(stretch) = run.stretch_until(limit, (run.active_seconds() / MOST_PHASES).max(1.0)) {
        limit = stretch.from;
        let usage = Usage::of(&stretch);
        let pace = Pace::of(&usage);
        let (state, (from_ms, to_ms)) = (pace.state(&usage), stretch.times_ms());
        let cause = pace.waits().first().filter(|_| state == State::Slow).map(|wait| wait.cause);
        match phases.last_mut() {
            Some(later) if state == State::TooEarly || (later.state, later.cause) == (state, cause) => {
                let weight =
                    ratio(to_ms.saturating_sub(from_ms) as f64, later.to_ms.saturating_sub(from_ms) as f64);
                later.wait_share += weight * (pace.wait_share() - later.wait_share);
                later.from_ms = from_ms;
            }
            _ => phases.push(Phase { from_ms, to_ms, state, cause, wait_share: pace.wait_share() }),
        }
    }
    phases.reverse();
    phases
}
