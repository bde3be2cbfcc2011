//! Joining ranks into jobs, and finding the rank that holds up the others.

use std::cmp::Reverse;

use super::usage::ratio;
use super::words::{percent, time};
use super::{Cause, Diagnosis, End, Finding, JobSummary, RECENT_MS, RankSummary, State};

/// A rank is slow if it takes this share of a step longer than the usual rank. Its own work is measured by sampling,
/// so that has to stand out more than its waits do.
const WAIT_LAG: f64 = 0.1;
const WORK_LAG: f64 = 0.2;
/// How often the Python package samples a loop, each second.
const SAMPLE_RATE: f64 = 10.0;

/// The jobs that these ranks belong to, from one node or several. The one that most needs attention is first.
pub fn join_ranks(mut ranks: Vec<RankSummary>) -> Vec<JobSummary> {
    ranks.sort_by_key(|rank| rank.started_ms);
    let mut groups: Vec<Vec<RankSummary>> = Vec::new();
    for rank in ranks {
        // A launcher may give the next run the same name and port.
        let is_its = |group: &&mut Vec<RankSummary>| {
            group.iter().all(|other| other.identity.is_peer_of(&rank.identity))
                && group
                    .iter()
                    .any(|other| other.end.is_none() || other.latest_ms + RECENT_MS > rank.started_ms)
        };
        match groups.iter_mut().rfind(is_its) {
            Some(group) => group.push(rank),
            None => groups.push(vec![rank]),
        }
    }
    let mut jobs: Vec<_> = groups.into_iter().map(summarize).collect();
    let latest_ms = jobs.iter().map(|job| job.latest_ms).max().unwrap_or(0);
    jobs.sort_by_key(|job| {
        let is_active = job.is_running
            && (job.latest_ms + RECENT_MS > latest_ms || job.diagnosis.state == State::Stalled);
        // In tenths, so that the order does not change at every look.
        Reverse(if is_active {
            (true, (urgency(&job.diagnosis) * 10.0) as u64, job.started_ms)
        } else {
            (false, 0, job.latest_ms)
        })
    });
    jobs
}

fn lost_share(diagnosis: &Diagnosis) -> f64 {
    diagnosis.wait_share + diagnosis.checkpoint_share
}

fn urgency(diagnosis: &Diagnosis) -> f64 {
    match diagnosis.state {
        State::Failing => 3.0,
        State::Stalled => 2.0,
        State::TooEarly => 0.0,
        _ => lost_share(diagnosis),
    }
}

fn summarize(mut ranks: Vec<RankSummary>) -> JobSummary {
    let mut job = JobSummary {
        is_running: ranks.iter().any(|rank| rank.end.is_none()),
        latest_ms: ranks.iter().map(|rank| rank.latest_ms).max().unwrap_or(0),
        ..JobSummary::default()
    };
    if let Some(first) = ranks.first() {
        (job.id, job.name, job.started_ms) =
            (first.id.clone(), first.identity.name.clone(), first.started_ms);
    }
    ranks.sort_by_key(|rank| rank.identity.rank);
    let worst = ranks.iter().rev().max_by(|a, b| urgency(&a.diagnosis).total_cmp(&urgency(&b.diagnosis)));
    job.diagnosis = worst.map(|rank| rank.diagnosis.clone()).unwrap_or_default();
    if !matches!(job.diagnosis.state, State::Failing | State::Stalled)
        && let Some((rank, diagnosis)) = slow_rank(&ranks)
    {
        (job.slowest_rank, job.diagnosis) = (Some(rank), diagnosis);
    }

    let ended = ranks.iter().rev().filter(|rank| rank.end.is_some()).max_by_key(|rank| rank.end);
    job.end = ended.and_then(|rank| rank.end).filter(|_| !job.is_running);
    let who =
        ended.and_then(|rank| rank.identity.rank).map_or("The job".into(), |rank| format!("Rank {rank}"));
    match ended.and_then(|rank| rank.end) {
        Some(End::Failed) => job.diagnosis.verdict.insert_str(0, &format!("{who} has failed. ")),
        Some(End::Interrupted) => {
            job.diagnosis.verdict.insert_str(0, &format!("{who} has ended: it was stopped or killed. "))
        }
        _ => {}
    }
    JobSummary { ranks, ..job }
}

/// The rank that holds up the others, with the job's diagnosis.
///
/// Ranks that step together all take as long. The slow one spends that time on its input or its own work, and the
/// others in the calls that wait for it.
fn slow_rank(ranks: &[RankSummary]) -> Option<(u32, Diagnosis)> {
    let is_judged = |rank: &&RankSummary| rank.diagnosis.has_steps && rank.diagnosis.state != State::TooEarly;
    let ranks: Vec<_> = ranks.iter().filter(is_judged).collect();
    let step = |rank: &RankSummary| rank.diagnosis.step_seconds.unwrap_or(0.0);
    // The rank whose `figure` is the highest, and by how much it is above the median of the others.
    let highest = |figure: &dyn Fn(&RankSummary) -> f64| {
        let mut sorted = ranks.clone();
        sorted.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
        let (&top, others) = sorted.split_last()?;
        Some((top, figure(top) - figure(others.get(others.len() / 2)?)))
    };

    let (waiter, lag) = highest(&|rank| lost_share(&rank.diagnosis))?;
    if lag >= WAIT_LAG && waiter.diagnosis.state == State::Slow {
        let rank = waiter.identity.rank?;
        let verdict = format!("Rank {rank} holds up the others. {}", waiter.diagnosis.verdict);
        return Some((rank, Diagnosis { verdict, ..waiter.diagnosis.clone() }));
    }
    let (worker, extra) = highest(&|rank| step(rank) * (1.0 - rank.sync_share))?;
    let (rank, share) = (worker.identity.rank?, ratio(extra, step(worker)).min(0.99));
    let samples = SAMPLE_RATE * worker.diagnosis.to_ms.saturating_sub(worker.diagnosis.from_ms) as f64 / 1e3;
    let syncing = ratio(ranks.iter().map(|rank| rank.sync_share).sum(), ranks.len() as f64);
    let standard_error = ratio(2.0 * syncing * (1.0 - syncing), samples).sqrt();
    (share >= WORK_LAG.max(3.0 * standard_error)).then(|| {
        let (mut diagnosis, speedup) = (worker.diagnosis.clone(), 1.0 / (1.0 - share));
        let finding = Finding {
            cause: Cause::SlowRank,
            title: Cause::SlowRank.label().into(),
            share,
            evidence: vec![format!(
                "Its steps take {}, and wait for data {} of that.",
                time(step(worker)),
                percent(diagnosis.wait_share)
            )],
            advice:
                "Look for what only this rank has: logging, longer samples, a throttled device or busy cores."
                    .into(),
            change: None,
            speedup,
            epoch_seconds: diagnosis.epoch_seconds.map(|now| now / speedup),
        };
        diagnosis.findings.insert(0, finding);
        diagnosis.state = State::Slow;
        diagnosis.verdict = format!(
            "Rank {rank} holds up the others, because its own work takes {} longer in each step.",
            time(extra)
        );
        (rank, diagnosis)
    })
}
