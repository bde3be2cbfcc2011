//! Jobs whose true figures are known, written as the records that they would leave.

use std::sync::Arc;

use serde_json::{Value, json};
use tensorweir_monitoring::jobs::{Figures, Footprint, Marks, Place, Point, Stage, Totals, WorkingSet};

use super::*;

const MIB: f64 = 1048576.0;

/// A rank whose totals grow at given rates, sampled every second.
#[derive(Clone)]
struct Job {
    record: Record,
    time_ms: u64,
    charged: Point,
    /// What its loop says of itself, beside its steps.
    marks: Marks,
    /// The shared tier, as a snapshot has it.
    shared: Value,
}

impl Default for Job {
    fn default() -> Self {
        let marks = Marks { epoch_steps: Some(100), workers: Some(0), is_at_rest: true, ..Marks::default() };
        let record = Record::new(1, Identity::named("train.py"), 0);
        Self { record, time_ms: 0, charged: Point::default(), marks, shared: Value::Null }
    }
}

impl Job {
    fn run(mut self, seconds: usize, rates: &Totals) -> Self {
        for _ in 0..seconds {
            self.time_ms += 1000;
            let totals = self.record.timeline.last().totals.plus(&Totals { seconds: 1.0, ..rates.clone() });
            let now = Point { time_ms: self.time_ms, totals: totals.into() };
            if rates.steps.seconds() > 0.0 {
                self.record.mark(
                    &Marks { steps: rates.steps.clone(), ..self.marks.clone() },
                    &now,
                    &self.charged,
                );
                self.charged = now.clone();
            }
            self.record.timeline.push(now.time_ms, now.totals);
        }
        self
    }

    fn idle(self, seconds: u64) -> Self {
        Self { time_ms: self.time_ms + seconds * 1000, ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn having_read(self, bytes: f64) -> Self {
        self.with(|job| job.record.read = set_of(job.record.id, bytes))
    }

    fn rank(self, rank: u32) -> Self {
        self.with(|job| (job.record.id, job.record.identity.rank) = (rank.into(), Some(rank)))
    }

    fn diagnose(&self, working_set: f64, memory: f64) -> Diagnosis {
        summarize(&[self.clone().having_read(working_set)], memory).remove(0).diagnosis
    }
}

fn set_of(file: u64, bytes: f64) -> Arc<WorkingSet> {
    let (mut set, size) = (WorkingSet::default(), bytes as u64);
    set.add(&Place { file, size, range: 0..size, hash: file }, Footprint { memory: size, disk: size });
    set.into()
}

fn summarize(jobs: &[Job], memory: f64) -> Vec<JobSummary> {
    let snapshots = json!([{
        "kind": "cache", "machine_memory_bytes": 16u64 << 30, "memory": {"capacity_bytes": memory as u64},
        "stat_ttl_seconds": 0.0, "shared": jobs[0].shared,
    }]);
    let snapshots: Vec<Snapshot> = serde_json::from_value(snapshots).unwrap();
    let records: Vec<_> = jobs.iter().map(|job| job.record.clone()).collect();
    let summaries = diagnose(&records, &snapshots, 4, jobs[0].time_ms);
    for JobSummary { diagnosis, .. } in &summaries {
        let shares: f64 = diagnosis.waits.iter().map(|wait| wait.share).sum();
        assert!((shares - diagnosis.wait_share).abs() < 1e-9, "{diagnosis:?}");
    }
    summaries
}

fn rates(set: impl FnOnce(&mut Totals)) -> Totals {
    let mut totals = Totals::default();
    set(&mut totals);
    totals
}

/// Ten steps a second, which wait `share` of their time.
fn steps(share: f64) -> Totals {
    rates(|all| (all.steps.count, all.steps.waited, all.steps.worked) = (10.0, share, 1.0 - share))
}

type Miss = fn(&mut Totals) -> &mut f64;

/// One reader that waits `share` of the time for 10 MiB a second that missed as `missed` says.
fn downloads(share: f64, missed: Miss, latency_share: f64) -> Totals {
    rates(|all| {
        (all.reads.origin_bytes, *missed(all)) = (10.0 * MIB, 10.0 * MIB);
        [all.reads.origin_wait, all.reads.stalled, all.origin.busy, all.origin.active] = [share; 4];
        (all.origin.reply_seconds, all.origin.replies) = (share * latency_share, 20.0);
    })
}

fn hits() -> Totals {
    rates(|all| all.reads.memory_bytes = 10.0 * MIB)
}

const FIRST: Miss = |all| &mut all.missed.first;
const AGAIN: Miss = |all| &mut all.missed.capacity;

/// Three epochs of 100 steps.
fn marked(share: f64, rates: Totals) -> Job {
    Job::default().run(30, &steps(share).plus(&rates))
}

fn with_workers(workers: u64) -> Job {
    Job::default().with(|job| job.marks.workers = Some(workers))
}

fn assert_near(value: Option<f64>, expected: f64) {
    assert!((value.unwrap() - expected).abs() < 1e-6, "{value:?} is not {expected}");
}

#[test]
fn a_small_cache_is_named_with_its_cure() {
    let job = marked(0.6, downloads(0.6, AGAIN, 0.1));
    assert_eq!(
        job.diagnose(100.0 * MIB, 20.0 * MIB).verdict,
        "Steps wait for data 60% of the time, because the dataset (100 MiB) does not fit the cache (20 MiB). \
         With `--cache-memory 120MiB` an epoch would take about 4 s instead of 10 s."
    );
    let large = job.diagnose(48.0 * 1024.0 * MIB, 20.0 * MIB);
    let flag = large.findings[0].change.as_ref().unwrap().flag.as_deref();
    assert_eq!(flag, Some("--cache-dir DIR --cache-disk 56GiB"));
    assert!((large.findings[0].epoch_seconds.unwrap() - (4.0 + 100.0 * MIB / 500e6)).abs() < 1e-6);
}

#[test]
fn each_cause_of_waiting_for_reads_is_told_from_the_others() {
    let waiting = |wait: Miss| rates(|all| (*wait(all), all.reads.stalled) = (0.8, 0.8));
    for (cause, rates) in [
        (Cause::FirstReads, downloads(0.8, FIRST, 0.1)),
        (Cause::OriginLatency, downloads(0.8, FIRST, 0.95)),
        (Cause::OriginErrors, downloads(0.8, FIRST, 0.9).plus(&rates(|all| all.origin.retrying = 0.6))),
        (Cause::ChangingFiles, downloads(0.8, |all| &mut all.missed.changed, 0.95)),
        (Cause::Uncacheable, downloads(0.8, |all| &mut all.missed.uncacheable, 0.1)),
        (Cause::Revalidation, waiting(|all| &mut all.reads.check_wait)),
        (Cause::SlowDisk, waiting(|all| &mut all.reads.disk_wait)),
        (Cause::SlowShared, waiting(|all| &mut all.reads.shared_wait)),
    ] {
        let unmarked = Job::default().run(30, &rates).diagnose(300.0 * MIB, 1024.0 * MIB);
        let marked = marked(0.8, rates).diagnose(300.0 * MIB, 1024.0 * MIB);
        assert_eq!((marked.findings[0].cause, unmarked.findings[0].cause), (cause, cause));
        assert!(marked.verdict.starts_with("Steps wait for data 80%"), "{}", marked.verdict);
        assert!(unmarked.verdict.starts_with("Readers wait for data 80%"), "{}", unmarked.verdict);
    }
}

#[test]
fn a_plan_is_predicted_to_hide_latency_behind_the_steps() {
    let finding =
        marked(0.8, downloads(0.8, FIRST, 0.95)).diagnose(300.0 * MIB, 1024.0 * MIB).findings.remove(0);
    assert_eq!(finding.change, Some(Change { setting: Setting::Plan, value: 1.0, flag: None }));
    assert_near(finding.epoch_seconds, 2.0);
}

#[test]
fn reads_that_workers_hide_are_not_blamed() {
    let judge = |share| {
        let job = with_workers(4).run(30, &steps(share).plus(&downloads(1.0, FIRST, 0.1)));
        job.diagnose(300.0 * MIB, 1024.0 * MIB)
    };
    assert_eq!(judge(0.02).state, State::ComputeBound);
    // One of four workers is always reading, and the other three are decoding.
    let waits = judge(0.5).waits;
    assert_eq!(waits[0].cause, Cause::SlowStage);
    assert_near(Some(waits[0].share), 0.375);
}

#[test]
fn workers_are_advised_only_as_far_as_the_cores_go() {
    let advised = |workers, cores_used| {
        let rates = Totals { cpu_seconds: cores_used, ..steps(0.95).plus(&hits()) };
        let finding = with_workers(workers).run(30, &rates).diagnose(100.0 * MIB, 1e9).findings.remove(0);
        (finding.change.map(|change| change.value), finding.speedup.round())
    };
    assert_eq!(advised(1, 1.0), (Some(4.0), 4.0));
    assert_eq!(advised(4, 4.0), (None, 2.0));
    assert_eq!(advised(4, 0.1), (Some(16.0), 4.0));
}

#[test]
fn threads_for_a_stage_are_limited_by_the_cores() {
    let judge = |cpu_seconds| {
        let stages = [(Stage { pipeline: "train".into(), position: 2, name: "map" }, 0.9)].into();
        let job = Job::default().with(|job| job.marks.workers = None);
        job.run(30, &Totals { cpu_seconds, stages, ..steps(0.9) }).diagnose(0.0, 0.0)
    };
    assert_eq!(judge(0.1).bottleneck, Some(Bottleneck { pipeline: "train".into(), position: 2 }));
    let gain = |cpu| judge(cpu).findings.remove(0);
    assert!(gain(0.1).evidence[0].contains("the stage `map` (position 2 of `train`)"));
    let [blocking, computing] =
        [0.1, 1.0].map(|cpu| (gain(cpu).change.unwrap().value, gain(cpu).speedup.round()));
    assert_eq!((blocking, computing), ((16.0, 10.0), (4.0, 4.0)));
}

#[test]
fn a_cure_shows_in_the_verdict_and_the_phases_and_idling_changes_neither() {
    let cured = marked(0.6, downloads(0.6, AGAIN, 0.1)).run(20, &steps(0.01));
    let diagnosis = cured.diagnose(100.0 * MIB, 120.0 * MIB);
    assert_eq!((diagnosis.state, diagnosis.from_ms, diagnosis.to_ms), (State::ComputeBound, 40_000, 50_000));
    let phases: Vec<_> = diagnosis.phases.iter().map(|phase| (phase.to_ms, phase.cause)).collect();
    assert_eq!(phases, [(30_000, Some(Cause::SmallCache)), (50_000, None)]);
    assert_eq!(cured.idle(500).diagnose(100.0 * MIB, 120.0 * MIB), diagnosis);
}

#[test]
fn without_marks_an_epoch_is_a_pass_over_the_working_set() {
    let diagnosis = Job::default().run(30, &hits()).diagnose(80.0 * MIB, 1024.0 * MIB);
    assert_eq!(diagnosis.state, State::Healthy);
    assert_near(diagnosis.epoch_seconds, 8.0);
}

#[test]
fn a_job_that_is_stuck_is_not_judged_by_its_last_steps() {
    let down = rates(|all| {
        [all.reads.origin_wait, all.reads.stalled, all.origin.busy, all.origin.retrying] = [1.0; 4]
    });
    let diagnosis = marked(0.0, hits()).run(40, &down).diagnose(0.0, 0.0);
    assert_eq!((diagnosis.has_steps, diagnosis.findings[0].cause), (false, Cause::OriginErrors));
}

#[test]
fn a_loop_that_stops_in_a_pass_has_stalled_once_its_step_is_overdue() {
    let job = Job::default().with(|job| (job.marks.is_at_rest, job.marks.longest_step) = (false, 20.0));
    let after = |seconds| job.clone().run(30, &steps(0.0)).idle(seconds).diagnose(0.0, 0.0);
    assert_eq!((after(60).state, after(70).state), (State::ComputeBound, State::Stalled));
    assert!(after(70).verdict.starts_with("The job has made no step for 70 s"), "{}", after(70).verdict);
}

#[test]
fn the_reads_of_a_long_step_count_with_it() {
    let mut job =
        Job::default().with(|job| (job.marks.epoch_steps, job.marks.longest_step) = (Some(2), 120.0));
    let reading = downloads(0.9, AGAIN, 0.1);
    let end = rates(|all| (all.steps.count, all.steps.waited, all.steps.worked) = (1.0, 108.0, 12.0));
    for _ in 0..4 {
        job = job.run(119, &reading).run(1, &reading.plus(&end));
    }
    let diagnosis = job.run(100, &reading).diagnose(2400.0 * MIB, 20.0 * MIB);
    assert_eq!((diagnosis.from_ms, diagnosis.waits.len()), (240_000, 1));
    assert_eq!(diagnosis.findings[0].cause, Cause::SmallCache);
    assert_near(diagnosis.epoch_seconds, 240.0);
}

#[test]
fn checkpoints_are_not_computing_whether_in_a_step_or_between_passes() {
    let inside = marked(0.0, rates(|all| all.steps.saving = 0.85));
    let pause = rates(|all| all.steps.saving_between = 1.0);
    let between = (0..3).fold(Job::default(), |job, _| job.run(10, &steps(0.0)).run(30, &pause));
    assert_eq!(
        [inside, between].map(|job| job.diagnose(0.0, 0.0).verdict),
        [
            "Checkpoints stall the job 85% of the time. Without those pauses, an epoch would take about 1.5 s instead of 10 s.",
            "Checkpoints stall the job 75% of the time. Without those pauses, an epoch would take about 10 s instead of 40 s.",
        ]
    );
}

#[test]
fn waits_without_reads_are_not_taken_for_decoding() {
    let finding = marked(0.8, Totals::default()).diagnose(0.0, 0.0).findings.remove(0);
    assert_eq!((finding.cause, finding.change, finding.speedup), (Cause::NoReads, None, 1.0));
}

#[test]
fn a_size_in_the_first_epoch_comes_from_the_length_or_the_listing_or_is_a_bound() {
    let advice = |length, listed: f64| {
        let job = Job::default().with(|job| {
            (job.marks.epoch_steps, job.marks.length) = (None, length);
            job.record.listed = set_of(1, listed * MIB);
        });
        let job = job.run(3, &steps(0.6).plus(&downloads(0.6, FIRST, 0.1)));
        let finding = job.diagnose(30.0 * MIB, 20.0 * MIB).findings.remove(0);
        finding.change.map_or(finding.advice, |change| change.flag.unwrap())
    };
    assert_eq!(
        [advice(Some(100), 0.0), advice(Some(100), 900.0), advice(None, 100.0)],
        ["--cache-memory 120MiB"; 3]
    );
    assert!(advice(None, 0.0).contains("at least 30 MiB"));
}

#[test]
fn each_loader_has_its_own_epoch() {
    let named =
        |name: &str, steps| Marks { loader: name.into(), epoch_steps: Some(steps), ..Job::default().marks };
    let job = (0..3).fold(Job::default(), |job, _| {
        let trained = job.with(|job| job.marks = named("train", 100)).run(10, &steps(0.0).plus(&hits()));
        trained
            .with(|job| job.marks = named("test", 20))
            .run(2, &steps(0.6).plus(&downloads(0.6, AGAIN, 0.1)))
    });
    let summary = summarize(&[job], 0.0).remove(0);
    let [train, test] = &summary.ranks[0].loaders[..] else { panic!("{summary:?}") };
    assert_eq!(
        (summary.diagnosis.state, test.diagnosis.findings[0].cause),
        (State::ComputeBound, Cause::SmallCache)
    );
    assert_near(train.diagnosis.epoch_seconds, 10.0);
    assert_near(test.diagnosis.epoch_seconds, 2.0);
}

#[test]
fn two_jobs_get_a_verdict_each_and_the_evictor_is_named() {
    let victim = marked(0.85, downloads(0.85, AGAIN, 0.1)).having_read(50.0 * MIB);
    let hog = marked(0.01, hits()).with(|job| {
        (job.record.id, job.record.identity, job.record.evicted) =
            (2, Identity::named("scan"), [(1, 7 << 20)].into());
    });
    let jobs = summarize(&[hog.having_read(150.0 * MIB), victim], 100.0 * MIB);
    assert_eq!((&*jobs[1].name, jobs[1].diagnosis.state), ("scan", State::ComputeBound));
    assert_eq!(
        jobs[0].diagnosis.verdict,
        "Steps wait for data 85% of the time, because `scan` pushes this job's data (50 MiB) out of the cache \
         (100 MiB). With `--cache-memory 230MiB` an epoch would take about 1.5 s instead of 10 s."
    );
}

#[test]
fn the_rank_that_the_others_wait_for_is_named_with_its_cause() {
    let syncing = |share| marked(0.0, rates(|all| all.steps.syncing = share));
    let judge = |second: Job| {
        let job = summarize(&[syncing(0.7).rank(0), second.rank(1), syncing(0.72).rank(2)], 1e9).remove(0);
        (job.ranks.len(), job.slowest_rank, job.diagnosis.findings.first().map(|finding| finding.cause))
    };
    assert_eq!(judge(marked(0.6, downloads(0.6, FIRST, 0.1))), (3, Some(1), Some(Cause::FirstReads)));
    assert_eq!(judge(syncing(0.1)), (3, Some(1), Some(Cause::SlowRank)));
    assert_eq!(judge(syncing(0.65)), (3, None, None));
}

#[test]
fn a_second_run_with_the_same_name_and_ranks_is_another_job() {
    let run = |end, started_ms| {
        let new = |rank| {
            Job { record: Record::new(0, Identity::named("a"), started_ms), ..Job::default() }.rank(rank)
        };
        [0, 1].map(|rank| {
            new(rank).idle(started_ms / 1000).run(3, &steps(0.0)).with(|job| job.record.end = end)
        })
    };
    let jobs = summarize(&[run(None, 4000), run(Some(End::Interrupted), 0)].concat(), 0.0);
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| (job.is_running, job.ranks.len()))),
        [(true, 2), (false, 2)]
    );
    assert!(jobs[1].diagnosis.verdict.starts_with("Rank 0 has ended"), "{}", jobs[1].diagnosis.verdict);
}

/// A job whose shared tier holds `capacity` MiB, or is down without one.
fn in_a_fleet(rates: Totals, capacity: Option<u64>) -> Job {
    let up = capacity.is_some();
    let shared = json!({"address": "redis://tier:6379", "up": up, "error": (!up).then_some("refused"),
                        "capacity_bytes": capacity.unwrap_or(0) << 20});
    Job { shared, ..marked(0.6, rates) }
}

fn shared_reads(more: impl FnOnce(&mut Totals)) -> Job {
    let reads = rates(|all| {
        (all.reads.shared_bytes, all.shared.hits) = (12.0 * MIB, 12.0);
        (all.reads.shared_wait, all.reads.stalled) = (0.6, 0.6);
    });
    in_a_fleet(reads.plus(&rates(more)), Some(0))
}

#[test]
fn a_slow_shared_tier_is_named_with_its_cure() {
    assert_eq!(
        shared_reads(|_| {}).diagnose(100.0 * MIB, 20.0 * MIB).verdict,
        "Steps wait for data 60% of the time, because the shared tier gives only 20 MiB/s. \
         With `--cache-memory 120MiB` an epoch would take about 4 s instead of 10 s."
    );
    let verdict = |more: fn(&mut Totals)| shared_reads(more).diagnose(1e12, 20.0 * MIB).verdict;
    assert!(
        verdict(|_| {}).ends_with("four times as fast, an epoch would take about 5.5 s instead of 10 s.")
    );
    assert!(verdict(|all| all.shared.failed = 20.0).contains("requests to the shared tier fail"));
    assert!(verdict(|all| all.shared.expired_leases = 20.0).contains("never reach the shared tier"));
}

#[test]
fn waits_for_the_downloads_of_other_nodes_are_first_reads() {
    let findings = shared_reads(|all| all.shared.filled_leases = 12.0).diagnose(1e12, 20.0 * MIB).findings;
    assert_eq!((findings.len(), findings[0].cause, &findings[0].change), (1, Cause::FirstReads, &None));
    assert!(findings[0].evidence.iter().any(|line| line.ends_with("other nodes to download 120 blocks.")));
}

#[test]
fn a_shared_tier_that_is_down_is_named_with_the_misses() {
    for (missed, latency_share) in [(FIRST, 0.1), (FIRST, 0.95), (AGAIN, 0.1)] {
        let judge = |capacity| {
            in_a_fleet(downloads(0.6, missed, latency_share), capacity).diagnose(100.0 * MIB, 20.0 * MIB)
        };
        let down = judge(None);
        assert!(down.verdict.contains(", and the shared tier is down. "), "{}", down.verdict);
        assert_eq!(down.findings[0].evidence[0], "The shared tier at redis://tier:6379 is down: refused.");
        assert!(down.findings[0].advice.starts_with("Bring the shared tier back"));
        assert!(!format!("{:?}", judge(Some(0))).contains("is down"));
    }
}

#[test]
fn the_shared_tier_counts_as_room_while_it_is_up() {
    let judge = |capacity| in_a_fleet(downloads(0.6, AGAIN, 0.1), capacity).diagnose(100.0 * MIB, 20.0 * MIB);
    assert!(judge(None).verdict.contains("does not fit the cache (20 MiB)"));
    assert!(judge(Some(50)).verdict.contains("does not fit the cache (50 MiB)"));
    assert!(judge(Some(50)).findings[0].advice.ends_with("the shared tier's servers 115 MiB in all."));
    assert_eq!(judge(Some(0)).findings[0].change, None);
}

#[test]
fn damage_is_blamed_on_the_tier_that_had_it() {
    let damaged = downloads(0.6, |all| &mut all.missed.damaged, 0.1);
    let cause = |job: Job| job.diagnose(100.0 * MIB, 20.0 * MIB).findings[0].cause;
    assert_eq!(cause(marked(0.6, damaged.clone())), Cause::SlowDisk);
    assert_eq!(cause(in_a_fleet(damaged, Some(0))), Cause::SlowShared);
}

#[test]
fn waits_for_a_data_service_are_not_the_loaders_own_work() {
    let judge = |more: fn(&mut Totals)| {
        marked(0.6, rates(|all| all.service.worker_wait = 0.6).plus(&rates(more))).diagnose(0.0, 0.0)
    };
    let slow = judge(|all| all.service.received = [("a".into(), 3.0 * MIB), ("b".into(), 2.0 * MIB)].into());
    assert_eq!(Vec::from_iter(slow.waits.iter().map(|wait| wait.cause)), [Cause::DataService]);
    assert_eq!(
        slow.verdict,
        "Steps wait for data 60% of the time, because the tf.data service, with 2 workers, gives only 5 MiB/s. \
         With twice as many workers, an epoch would take about 7 s instead of 10 s."
    );
    assert!(judge(|_| {}).verdict.contains("no worker of the tf.data service delivers"));
    let failing = judge(|all| all.service.failed = 2.0);
    assert!(failing.verdict.contains("requests to the tf.data service fail"));
    assert_eq!(failing.findings[0].evidence[2], "20 requests to the service failed or timed out.");
}
