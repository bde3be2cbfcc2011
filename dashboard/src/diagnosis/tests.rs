//! Jobs whose true figures are known, written as the metrics that they would leave.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

const MIB: f64 = 1048576.0;

/// Counters that grow at given rates, sampled every second.
#[derive(Default)]
struct Job {
    seconds: usize,
    series: BTreeMap<String, Vec<f64>>,
    /// The shared tier, as a snapshot has it.
    shared: Value,
}

impl Job {
    /// Each of `rates` is a name without `weir_`, perhaps with ` label=value`s. A leading `=` marks a gauge.
    fn run(mut self, seconds: usize, rates: &[(&str, f64)]) -> Self {
        for (name, _) in rates {
            self.series.entry((*name).into()).or_insert_with(|| vec![0.0; self.seconds + 1]);
        }
        for (name, values) in &mut self.series {
            let rate = rates.iter().find(|(other, _)| other == name).map_or(0.0, |&(_, rate)| rate);
            for _ in 0..seconds {
                values.push(if name.starts_with('=') { rate } else { values[values.len() - 1] + rate });
            }
        }
        self.seconds += seconds;
        self
    }

    fn diagnose(&self, working_set: f64, memory: f64) -> Diagnosis {
        let series = self.series.iter().map(|(text, values)| {
            let mut words = text.trim_start_matches('=').split(' ');
            let name = words.next().unwrap();
            let name = if name.starts_with("process") { name.into() } else { format!("weir_{name}") };
            assert!(uses(&name), "{name}");
            let labels: BTreeMap<_, _> = words.map(|pair| pair.split_once('=').unwrap()).collect();
            json!({"name": name, "labels": labels, "values": values})
        });
        let times: Vec<_> = (0..=self.seconds).map(|second| second * 1000).collect();
        let table = json!({"times_ms": times, "series": series.collect::<Value>(), "omitted_series": 0});
        let snapshots = json!([
            {"kind": "cache", "working_set_bytes": working_set as u64, "machine_memory_bytes": 16u64 << 30,
             "memory": {"capacity_bytes": memory as u64}, "stat_ttl_seconds": 0.0, "shared": self.shared},
            {"kind": "runtime", "cores": 4},
        ]);
        let snapshots: Vec<Snapshot> = serde_json::from_value(snapshots).unwrap();
        let diagnosis = diagnose(&serde_json::from_value(table).unwrap(), &snapshots);
        let shares: f64 = diagnosis.waits.iter().map(|wait| wait.share).sum();
        assert!((shares - diagnosis.wait_share).abs() < 1e-9, "{diagnosis:?}");
        diagnosis
    }
}

/// Ten steps a second in epochs of 100, which wait `share` of their time.
fn steps(share: f64, workers: f64) -> Vec<(&'static str, f64)> {
    vec![
        ("step_duration_seconds_count", 10.0),
        ("step_duration_seconds_sum", 1.0),
        ("step_input_wait_seconds_sum", share),
        ("=epoch_steps", 100.0),
        ("=loader_workers", workers),
    ]
}

/// One reader that waits `share` of the time for 10 MiB a second that missed as `missed` says.
fn downloads(share: f64, missed: &'static str, latency_share: f64) -> Vec<(&'static str, f64)> {
    vec![
        ("read_bytes_total source=origin", 10.0 * MIB),
        (missed, 10.0 * MIB),
        ("read_wait_seconds_total source=origin", share),
        ("read_stalled_seconds_total", share),
        ("origin_busy_seconds_total", share),
        ("origin_active_seconds_total", share),
        ("origin_request_duration_seconds_sum operation=get", share * latency_share),
        ("origin_request_duration_seconds_count operation=get", 20.0),
    ]
}

const FIRST: &str = "cache_missed_bytes_total cause=first_read";
const AGAIN: &str = "cache_missed_bytes_total cause=capacity";

fn marked(share: f64, rates: Vec<(&'static str, f64)>) -> Job {
    Job::default().run(30, &[steps(share, 0.0), rates].concat())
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
    let waiting = |name| vec![(name, 0.8), ("read_stalled_seconds_total", 0.8)];
    let retries = [downloads(0.8, FIRST, 0.9), vec![("origin_retry_seconds_total", 0.6)]].concat();
    for (cause, rates) in [
        (Cause::FirstReads, downloads(0.8, FIRST, 0.1)),
        (Cause::OriginLatency, downloads(0.8, FIRST, 0.95)),
        (Cause::OriginErrors, retries),
        (Cause::ChangingFiles, downloads(0.8, "cache_missed_bytes_total cause=changed", 0.95)),
        (Cause::Uncacheable, downloads(0.8, "cache_missed_bytes_total cause=not_cacheable", 0.1)),
        (Cause::Revalidation, waiting("revalidation_wait_seconds_total")),
        (Cause::SlowDisk, waiting("read_wait_seconds_total source=disk")),
        (Cause::SlowShared, waiting("read_wait_seconds_total source=shared")),
    ] {
        let unmarked = Job::default().run(30, &rates).diagnose(300.0 * MIB, 1024.0 * MIB);
        let marked = marked(0.8, rates).diagnose(300.0 * MIB, 1024.0 * MIB);
        assert_eq!((marked.findings[0].cause, unmarked.findings[0].cause), (cause, cause));
        assert!(marked.verdict.starts_with("Steps wait for data 80%"), "{}", marked.verdict);
        assert!(unmarked.verdict.starts_with("Readers wait for data 80%"), "{}", unmarked.verdict);
    }
}

#[test]
fn more_readers_are_predicted_to_hide_latency_behind_the_steps() {
    let finding =
        marked(0.8, downloads(0.8, FIRST, 0.95)).diagnose(300.0 * MIB, 1024.0 * MIB).findings.remove(0);
    assert_eq!(finding.change, Some(Change { setting: Setting::Readers, value: 8.0, flag: None }));
    assert!((finding.epoch_seconds.unwrap() - 2.0).abs() < 1e-6);
}

#[test]
fn reads_that_workers_hide_are_not_blamed() {
    let hidden = Job::default().run(30, &[steps(0.02, 4.0), downloads(1.0, FIRST, 0.1)].concat());
    assert_eq!(hidden.diagnose(300.0 * MIB, 1024.0 * MIB).state, State::ComputeBound);

    // One of four workers is always reading, and the other three are decoding.
    let decoding = Job::default().run(30, &[steps(0.5, 4.0), downloads(1.0, FIRST, 0.1)].concat());
    let waits = decoding.diagnose(300.0 * MIB, 1024.0 * MIB).waits;
    assert_eq!((waits[0].cause, waits[0].share), (Cause::SlowStage, 0.375));
}

#[test]
fn threads_for_a_stage_are_limited_by_the_cores() {
    let judge = |cpu| {
        let mut rates = steps(0.9, 0.0);
        rates.pop();
        rates.push(("stage_busy_seconds_total pipeline=train position=2 stage=map", 0.9));
        rates.push(("process_cpu_seconds_total", cpu));
        Job::default().run(30, &rates).diagnose(0.0, 0.0)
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
    let cured = marked(0.6, downloads(0.6, AGAIN, 0.1)).run(20, &steps(0.01, 0.0));
    let diagnosis = cured.diagnose(100.0 * MIB, 120.0 * MIB);
    assert_eq!((diagnosis.state, diagnosis.from_ms, diagnosis.to_ms), (State::ComputeBound, 40_000, 50_000));
    let phases: Vec<_> = diagnosis.phases.iter().map(|phase| (phase.to_ms, phase.cause)).collect();
    assert_eq!(phases, [(30_000, Some(Cause::SmallCache)), (50_000, None)]);
    assert_eq!(cured.run(500, &[]).diagnose(100.0 * MIB, 120.0 * MIB), diagnosis);
}

#[test]
fn without_marks_an_epoch_is_a_pass_over_the_working_set() {
    let job = Job::default().run(30, &[("read_bytes_total source=memory", 10.0 * MIB)]);
    let diagnosis = job.diagnose(80.0 * MIB, 1024.0 * MIB);
    assert_eq!((diagnosis.state, diagnosis.epoch_seconds), (State::Healthy, Some(8.0)));
}

#[test]
fn a_job_that_is_stuck_is_not_judged_by_its_last_steps() {
    let mut down = downloads(1.0, FIRST, 0.0);
    down.drain(..2);
    down.push(("origin_retry_seconds_total", 1.0));
    let diagnosis = marked(0.0, vec![]).run(40, &down).diagnose(0.0, 0.0);
    assert_eq!((diagnosis.has_steps, diagnosis.findings[0].cause), (false, Cause::OriginErrors));
}

#[test]
fn a_counter_that_starts_again_loses_nothing() {
    let mut job = marked(0.6, downloads(0.6, AGAIN, 0.1));
    let whole = job.diagnose(100.0 * MIB, 20.0 * MIB).verdict;
    for values in job.series.iter_mut().filter(|(name, _)| name.contains("_total")).map(|(_, values)| values)
    {
        let lost = values[25];
        values[26..].iter_mut().for_each(|value| *value -= lost);
    }
    assert_eq!(job.diagnose(100.0 * MIB, 20.0 * MIB).verdict, whole);
}

#[test]
fn the_reads_of_a_long_step_count_with_it() {
    let mut job = Job::default();
    let reading = downloads(0.9, AGAIN, 0.1);
    let mut end: Vec<_> = steps(0.9, 0.0)[1..3].iter().map(|&(name, rate)| (name, rate * 10.0)).collect();
    end.extend([("step_duration_seconds_count", 1.0), ("=epoch_steps", 2.0), ("=loader_workers", 0.0)]);
    for _ in 0..4 {
        job = job.run(9, &reading).run(1, &[&reading[..], &end].concat());
    }
    let diagnosis = job.diagnose(200.0 * MIB, 20.0 * MIB);
    assert_eq!((diagnosis.from_ms, diagnosis.waits.len()), (20_000, 1));
}

#[test]
fn nothing_is_said_of_nothing() {
    for job in [Job::default(), Job::default().run(10, &[("read_bytes_total source=memory", 0.0)])] {
        let diagnosis = job.diagnose(0.0, 0.0);
        assert_eq!((diagnosis.state, diagnosis.findings.len()), (State::TooEarly, 0));
    }
}

/// A job whose shared tier holds `capacity` MiB, or is down without one.
fn in_a_fleet(mut rates: Vec<(&'static str, f64)>, capacity: Option<u64>) -> Job {
    let up = capacity.is_some();
    rates.push(("=cache_shared_up", f64::from(up)));
    let shared = json!({"address": "redis://tier:6379", "up": up, "error": (!up).then_some("refused"),
                        "capacity_bytes": capacity.unwrap_or(0) << 20});
    Job { shared, ..marked(0.6, rates) }
}

fn shared_reads(more: &[(&'static str, f64)]) -> Job {
    let rates = [
        ("read_bytes_total source=shared", 12.0 * MIB),
        ("cache_shared_requests_total operation=get outcome=hit", 12.0),
        ("read_wait_seconds_total source=shared", 0.6),
        ("read_stalled_seconds_total", 0.6),
    ];
    in_a_fleet([&rates, more].concat(), Some(0))
}

#[test]
fn a_slow_shared_tier_is_named_with_its_cure() {
    assert_eq!(
        shared_reads(&[]).diagnose(100.0 * MIB, 20.0 * MIB).verdict,
        "Steps wait for data 60% of the time, because the shared tier gives only 20 MiB/s. \
         With `--cache-memory 120MiB` an epoch would take about 4 s instead of 10 s."
    );
    let large = shared_reads(&[]).diagnose(1e12, 20.0 * MIB).verdict;
    assert!(
        large.ends_with("four times as fast, an epoch would take about 5.5 s instead of 10 s."),
        "{large}"
    );
    for (fault, because) in [
        ("cache_shared_requests_total operation=get outcome=timeout", "requests to the shared tier fail"),
        ("cache_shared_lease_waits_total outcome=expired", "never reach the shared tier"),
    ] {
        assert!(shared_reads(&[(fault, 20.0)]).diagnose(1e12, 20.0 * MIB).verdict.contains(because));
    }
}

#[test]
fn waits_for_the_downloads_of_other_nodes_are_first_reads() {
    let job = shared_reads(&[("cache_shared_lease_waits_total outcome=filled", 12.0)]);
    let findings = job.diagnose(1e12, 20.0 * MIB).findings;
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
    let damaged = downloads(0.6, "cache_missed_bytes_total cause=damaged", 0.1);
    let cause = |job: Job| job.diagnose(100.0 * MIB, 20.0 * MIB).findings[0].cause;
    assert_eq!(cause(marked(0.6, damaged.clone())), Cause::SlowDisk);
    assert_eq!(cause(in_a_fleet(damaged.clone(), Some(0))), Cause::SlowShared);
}

#[test]
fn waits_for_a_data_service_are_not_the_loaders_own_work() {
    let judge = |more: &[(&'static str, f64)]| {
        let waiting = [("cluster_wait_seconds_total service=worker peer=a", 0.6)];
        marked(0.6, [&waiting, more].concat()).diagnose(0.0, 0.0)
    };
    let slow = judge(&[
        ("cluster_bytes_total service=worker peer=a direction=received", 3.0 * MIB),
        ("cluster_bytes_total service=worker peer=b direction=received", 2.0 * MIB),
        ("cluster_bytes_total service=worker peer=b direction=sent", MIB),
        ("cluster_bytes_total service=eager peer=c direction=received", MIB),
        ("cluster_wait_seconds_total service=eager peer=c", 0.3),
    ]);
    assert_eq!(Vec::from_iter(slow.waits.iter().map(|wait| wait.cause)), [Cause::DataService]);
    assert_eq!(
        slow.verdict,
        "Steps wait for data 60% of the time, because the tf.data service, with 2 workers, gives only 5 MiB/s. \
         With twice as many workers, an epoch would take about 7 s instead of 10 s."
    );
    assert!(judge(&[]).verdict.contains("no worker of the tf.data service delivers"));
    let failing = judge(&[("cluster_requests_total service=worker peer=a outcome=timeout", 2.0)]);
    assert!(failing.verdict.contains("requests to the tf.data service fail"));
    assert_eq!(failing.findings[0].evidence[2], "20 requests to the service failed or timed out.");
}
