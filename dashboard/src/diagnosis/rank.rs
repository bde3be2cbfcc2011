//! The verdict on one rank, and on each of its loaders.

use std::collections::BTreeMap;

use tensorweir_inspect::RuntimeSnapshot;
use tensorweir_monitoring::jobs::{Figures, Loader, Record};

use super::advice::{Advice, Facts};
use super::data::Data;
use super::pace::Pace;
use super::stretch::{Epoch, Run, Stretch};
use super::usage::{Usage, ratio};
use super::words::{number, percent, time};
use super::{
    Bottleneck, Cause, Diagnosis, Finding, LoaderSummary, Node, Phase, RECENT_MS, RankSummary, State, Wait,
    with_failures,
};

/// A cause with less of the time than this is a finding only if it leads.
const NOTABLE_SHARE: f64 = 0.05;
/// A run is cut into at most about this many phases.
const MOST_PHASES: f64 = 48.0;
/// What hits cost is not measured, so no gain is promised beyond this.
const MOST_SPEEDUP: f64 = 100.0;
/// A step is overdue after this long, and three times the longest so far.
const PATIENCE_SECONDS: f64 = 5.0;

/// What the verdicts on one rank are drawn from.
struct Judge<'a> {
    record: &'a Record,
    data: &'a Data,
    node: &'a Node<'a>,
    evicted_by: &'a BTreeMap<String, u64>,
}

pub(super) fn judge(record: &Record, data: &Data, node: &Node) -> RankSummary {
    let (totals, started_ms) = (&record.timeline.last().totals, record.timeline.first().time_ms);
    let evicted_by = evicted_by(record, node);
    let judge = Judge { record, data, node, evicted_by: &evicted_by };
    let (mut diagnosis, sync_share) = judge.rank();
    let recent =
        totals.origin.since(&record.timeline.at(node.time_ms.saturating_sub(RECENT_MS)).totals.origin);
    if recent.failed + recent.denied + recent.throttled > 0.0 {
        diagnosis = with_failures(diagnosis, &node.failing);
    }
    RankSummary {
        id: format!("{started_ms}-{}", record.id),
        identity: record.identity.clone(),
        node: None,
        end: record.end,
        started_ms,
        latest_ms: record.timeline.last().time_ms,
        diagnosis,
        sync_share,
        steps: totals.steps.count as u64,
        read_bytes: totals.reads.bytes() as u64,
        missed_bytes: totals.reads.origin_bytes as u64,
        data_bytes: data.bytes as u64,
        cache_memory_bytes: node.cache.memory.capacity_bytes,
        values: record.values.clone(),
        loaders: record.loaders.iter().map(|loader| judge.loader(loader)).collect(),
        evicted_by,
    }
}

fn evicted_by(victim: &Record, node: &Node) -> BTreeMap<String, u64> {
    let mut by_name = BTreeMap::new();
    for other in node.records.iter().filter(|other| !other.is_same_job(victim)) {
        if let Some(bytes) = other.evicted.get(&victim.id) {
            *by_name.entry(other.identity.name.clone()).or_default() += bytes;
        }
    }
    by_name
}

fn run_of(loader: &Loader) -> Run<'_> {
    let length = loader.epoch_steps.or(loader.length).filter(|&steps| steps > 0);
    Run {
        timeline: &loader.timeline,
        epoch: length.map(|steps| Epoch { measure: |all| all.steps.count, length: steps as f64 }),
        workers: loader.workers.map(|workers| workers as f64),
        has_steps: true,
    }
}

/// A long run gets a steadier verdict, and a short one a quicker.
fn latest(run: &Run) -> Stretch {
    run.stretch_until(run.timeline.last(), (run.seconds() / 10.0).clamp(1.0, 30.0))
}

impl Judge<'_> {
    /// The diagnosis, and the share of the time in calls that wait for other ranks.
    fn rank(&self) -> (Diagnosis, f64) {
        let Record { timeline, loaders, .. } = self.record;
        let reads = self.reads();
        let Some(main) = self.record.main_loader().filter(|main| main.seconds() > 0.0) else {
            return (Diagnosis { phases: self.phases(&reads), ..self.stretch(&latest(&reads), &reads) }, 0.0);
        };
        let (run, longest) = (run_of(main), loaders.iter().map(|it| it.longest_step).fold(0.0, f64::max));
        let (phases, patience) = (self.phases(&run), PATIENCE_SECONDS + 3.0 * longest);

        // A job that has only read or waited for this long is judged by that, however well it ran before.
        let stepped_ms = loaders.iter().map(|loader| loader.timeline.last().time_ms).max().unwrap_or(0);
        let since = Stretch::between(timeline.at(stepped_ms).clone(), timeline.last());
        if since.growth.seconds >= patience + PATIENCE_SECONDS {
            return (Diagnosis { phases, ..self.stretch(&since, &reads) }, 0.0);
        }
        let stretch = latest(&run);
        let mut diagnosis = Diagnosis { phases, ..self.stretch(&stretch, &run) };
        let due_since_ms = self.record.expects_step_since_ms.filter(|_| self.record.end.is_none());
        let silence = due_since_ms.map_or(0.0, |since| self.node.time_ms.saturating_sub(since) as f64 / 1e3);
        if silence >= patience {
            let is_waiting = since.growth.reads.stalled > silence / 2.0;
            diagnosis.state = State::Stalled;
            diagnosis.verdict = format!(
                "The job has made no step for {}, where one used to take {}. It is {}waiting for reads.",
                time(silence),
                time(diagnosis.step_seconds.unwrap_or(longest)),
                if is_waiting { "" } else { "not " }
            );
        }
        (diagnosis, ratio(stretch.growth.steps.syncing, stretch.growth.seconds).min(1.0))
    }

    fn loader(&self, loader: &Loader) -> LoaderSummary {
        let run = run_of(loader);
        LoaderSummary {
            name: loader.name.clone(),
            epoch_steps: loader.epoch_steps.or(loader.length),
            workers: loader.workers,
            steps: loader.timeline.last().totals.steps.count as u64,
            diagnosis: self.stretch(&latest(&run), &run),
        }
    }

    /// The rank as its reads show it. Without marks, data that is read again shows how long an epoch is.
    fn reads(&self) -> Run<'_> {
        let (timeline, distinct) = (&self.record.timeline, self.record.read.total().memory as f64);
        let is_repeating = distinct > 0.0 && timeline.last().totals.reads.bytes() > 1.5 * distinct;
        let epoch = is_repeating.then_some(Epoch { measure: |all| all.reads.bytes(), length: distinct });
        Run { timeline, epoch, workers: None, has_steps: false }
    }

    fn stretch(&self, stretch: &Stretch, run: &Run) -> Diagnosis {
        let usage = Usage::of(stretch, run, self.node);
        let (pace, steps) = (Pace::of(&usage), &stretch.growth.steps);
        let mut diagnosis = Diagnosis {
            state: pace.state(&usage),
            from_ms: stretch.from.time_ms,
            to_ms: stretch.to_ms,
            has_steps: run.has_steps,
            wait_share: pace.wait_share(),
            checkpoint_share: pace.checkpoint_share(),
            step_seconds: (run.has_steps && steps.count > 0.0)
                .then(|| (steps.waited + steps.worked) / steps.count),
            epoch_seconds: stretch.epochs.map(|epochs| usage.seconds / epochs),
            waits: pace.waits(),
            ..Diagnosis::default()
        };
        let facts = Facts {
            usage: &usage,
            pace: &pace,
            cache: &self.node.cache,
            data: self.data,
            evicted_by: self.evicted_by,
            cores: self.cores(),
            has_plan: self.record.plan_progress.is_some(),
        };
        diagnosis.verdict = match diagnosis.state {
            State::TooEarly => "Too little has happened to tell where the time goes.".into(),
            State::Healthy => {
                format!("Reads are healthy. {}, so the job's pace is set elsewhere.", waiting(&diagnosis))
            }
            State::ComputeBound => {
                compute_bound(&diagnosis, Some(&self.node.runtime).filter(|_| self.record.is_own))
            }
            State::Slow | State::Failing | State::Stalled => add_findings(&mut diagnosis, &facts),
        };
        diagnosis
    }

    /// Its own, unless it shares the machine's with the job's other ranks.
    fn cores(&self) -> f64 {
        let share = f64::from(self.node.cores) / self.data.local_ranks as f64;
        match self.record.cores {
            Some(cores) if cores != self.node.cores => f64::from(cores),
            _ => share.max(1.0),
        }
    }

    /// Judges stretch after stretch, back from the end, and joins neighbours that agree.
    fn phases(&self, run: &Run) -> Vec<Phase> {
        let (mut phases, mut limit) = (Vec::<Phase>::new(), run.timeline.last().clone());
        while limit.totals.seconds > 0.0 {
            let stretch = run.stretch_until(&limit, (run.seconds() / MOST_PHASES).max(1.0));
            let usage = Usage::of(&stretch, run, self.node);
            let pace = Pace::of(&usage);
            let (state, from_ms, to_ms) = (pace.state(&usage), stretch.from.time_ms, stretch.to_ms);
            let cause = pace.losses().first().filter(|_| state == State::Slow).map(|wait| wait.cause);
            match phases.last_mut() {
                Some(later) if state == State::TooEarly || (later.state, later.cause) == (state, cause) => {
                    let weight = ratio(
                        to_ms.saturating_sub(from_ms) as f64,
                        later.to_ms.saturating_sub(from_ms) as f64,
                    );
                    later.wait_share += weight * (pace.wait_share() - later.wait_share);
                    later.from_ms = from_ms;
                }
                _ => phases.push(Phase { from_ms, to_ms, state, cause, wait_share: pace.wait_share() }),
            }
            // Steps that claim to have taken no time would keep this going.
            if stretch.growth.seconds < (run.seconds() / MOST_PHASES / 4.0).max(f64::MIN_POSITIVE) {
                break;
            }
            limit = stretch.from;
        }
        phases.reverse();
        phases
    }
}

fn waiting(diagnosis: &Diagnosis) -> String {
    let who = if diagnosis.has_steps { "Steps" } else { "Readers" };
    format!("{who} wait for data {} of the time", percent(diagnosis.wait_share))
}

fn compute_bound(diagnosis: &Diagnosis, runtime: Option<&RuntimeSnapshot>) -> String {
    let ops = runtime.map_or(&[][..], |runtime| &runtime.ops);
    let leader = ops.first().filter(|op| op.seconds > 0.0).map(|op| {
        let share = percent(ratio(op.seconds, ops.iter().map(|op| op.seconds).sum()));
        format!(" The slowest op is `{}`, with {share} of all ops' time.", op.name)
    });
    let (waiting, leader) = (waiting(diagnosis), leader.unwrap_or_default());
    format!("The job is compute-bound. {waiting}, so faster reads would gain little.{leader}")
}

/// Returns the verdict, which tells of the first finding.
fn add_findings(diagnosis: &mut Diagnosis, facts: &Facts) -> String {
    let (mut verdict, &Pace { total, saving, .. }) = (format!("{}.", waiting(diagnosis)), facts.pace);
    for (place, Wait { cause, share }) in facts.pace.losses().into_iter().enumerate() {
        if place > 0 && share < NOTABLE_SHARE {
            break;
        }
        let Advice { because, remedy, text, evidence, change, seconds } = facts.advice(cause);
        let (now, then) =
            (total + saving, if cause == Cause::Checkpoints { seconds } else { seconds + saving });
        let speedup = now / then.clamp(now / MOST_SPEEDUP, now);
        let epoch_seconds = diagnosis.epoch_seconds.map(|now| now / speedup);
        if place == 0 {
            let gain = match epoch_seconds.zip(diagnosis.epoch_seconds) {
                _ if speedup >= MOST_SPEEDUP => "the waiting would all but end".into(),
                Some((then, now)) => {
                    format!("an epoch would take about {} instead of {}", time(then), time(now))
                }
                None => format!("the job would run about {} times as fast", number(speedup)),
            };
            let mostly = if share < 0.75 * diagnosis.wait_share { "mostly " } else { "" };
            verdict = match cause {
                Cause::Checkpoints => {
                    format!("Checkpoints stall the job {} of the time. {remedy} {gain}.", percent(share))
                }
                Cause::NoReads => format!("{}, but {because}.", waiting(diagnosis)),
                _ => format!("{}, {mostly}because {because}. {remedy} {gain}.", waiting(diagnosis)),
            };
        }
        if let (Cause::SlowStage, Some(stage)) = (cause, facts.usage.loads.first()) {
            let (pipeline, position) = (stage.place.pipeline.to_string(), stage.place.position);
            diagnosis.bottleneck = Some(Bottleneck { pipeline, position });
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
