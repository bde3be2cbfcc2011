//! The metrics that jobs in other processes define, which this one exports for them.
//!
//! A process sends what has been added since its last report, so the workers of one rank add up to one series.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use serde::Deserialize;

use crate::export::{Exported, Type, Value, families};
use crate::name::Descriptor;
use crate::{Buckets, Component, Error, Histogram, Joined, Registry, Result};

/// The most numbers that all series hold together. A sampler's series has one for each bucket.
const MAX_NUMBERS: usize = 50_000;
const MAX_LABELS: usize = 16;
/// For a name, a help text or a label.
const MAX_TEXT_BYTES: usize = 256;
/// The first words of our own metrics' names, which a job must not be able to imitate.
const RESERVED_WORDS: [&str; 2] = ["weir", "process"];
/// A process repeats its series every minute, so one that is silent for this long has ended.
const SILENCE: Duration = Duration::from_secs(2 * 60);
/// How long an ended process's series stay, unless their room is needed. Totals stay long, since a job's workers
/// come and go, and the next ones add to them.
const GAUGE_LIFE: Duration = Duration::from_secs(15 * 60);
const TOTAL_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_SENDERS: usize = 65_536;

/// One request's worth of changes.
#[derive(Debug, Deserialize)]
pub struct Report {
    /// A random number for the process, and the number of this report among its reports. One that it sends
    /// again, for want of a reply, is counted once.
    sender: u64,
    sequence: u64,
    series: Vec<Update>,
}

#[derive(Debug, Deserialize)]
struct Update {
    name: String,
    #[serde(default)]
    help: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(flatten)]
    change: Change,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Change {
    Counter {
        increase: f64,
    },
    /// `null` stands for a value that is not finite, which JSON cannot spell.
    Gauge {
        value: Option<f64>,
        /// The process has not set it since its last report, and another may have.
        #[serde(default)]
        is_repeat: bool,
    },
    /// There is one more count than limits.
    Sampler {
        limits: Vec<f64>,
        counts: Vec<u32>,
        sum: f64,
    },
}

/// Takes [`Report`]s, and exports their series until they expire.
#[derive(Debug)]
pub struct Reported {
    store: Store,
    _joined: Joined,
}

#[derive(Debug, Clone, Default)]
struct Store(Arc<Mutex<State>>);

/// The exported name, label names and label values. Two jobs may define one name in different ways.
type Key = (String, Vec<String>, Vec<Box<str>>);

#[derive(Debug, Default)]
struct State {
    series: BTreeMap<Key, Series>,
    numbers: usize,
    /// Which metric has each name of a scrape, such as `x_count` for a sampler `x`.
    owners: HashMap<String, Owner>,
    /// The latest report of each sender.
    senders: HashMap<u64, (u64, Instant)>,
}

#[derive(Debug, Clone)]
struct Owner {
    name: String,
    kind: Type,
    heard: Instant,
}

#[derive(Debug)]
struct Series {
    descriptor: Descriptor,
    value: Value,
    heard: Instant,
}

impl Component for Reported {
    fn register(registry: &Registry) -> Result<Self> {
        let store = Store::default();
        Ok(Self { _joined: registry.join(store.clone())?, store })
    }
}

impl Reported {
    /// Applies every update that can be, and returns the error of the first that cannot.
    pub fn apply(&self, report: Report) -> Result<()> {
        self.store.0.lock().apply(report, Instant::now())
    }
}

impl State {
    fn apply(&mut self, report: Report, now: Instant) -> Result<()> {
        if self.senders.get(&report.sender).is_some_and(|&(latest, _)| report.sequence <= latest) {
            return Ok(());
        }
        // Expiry is otherwise left to scrapes, so that a report costs no more than its own length.
        let added: usize = report.series.iter().map(Update::size).sum();
        if self.senders.len() >= MAX_SENDERS || self.numbers + added > MAX_NUMBERS {
            self.expire(now, |_| SILENCE);
        }
        if self.senders.len() < MAX_SENDERS || self.senders.contains_key(&report.sender) {
            self.senders.insert(report.sender, (report.sequence, now));
        }
        report.series.into_iter().map(|update| self.update(update, now)).fold(Ok(()), Result::and)
    }

    fn update(&mut self, mut update: Update, now: Instant) -> Result<()> {
        // To Prometheus, an empty label is no label.
        update.labels.retain(|_, value| !value.is_empty());
        let (descriptor, mut value) = update.check()?;
        self.make_way_for(&descriptor, now)?;
        let is_repeat = matches!(update.change, Change::Gauge { is_repeat: true, .. });
        let labels = update.labels.into_values().map(Into::into).collect();
        let key = (descriptor.name.clone(), descriptor.labels.clone(), labels);
        let old = self.series.get(&key);
        let numbers = self.numbers + size(&value) - old.map_or(0, |old| size(&old.value));
        if numbers > MAX_NUMBERS {
            return Err(refusal(
                &update.name,
                &format!("jobs may have {MAX_NUMBERS} series and buckets in all"),
            ));
        }
        // A series whose buckets have changed, as after an edit of the script, starts again.
        match (old.map(|old| &old.value), &mut value) {
            (Some(Value::Number(old)), Value::Number(new)) if descriptor.kind == Type::Counter => *new += old,
            (Some(Value::Number(old)), Value::Number(new)) if is_repeat => *new = *old,
            (Some(Value::Histogram(old)), Value::Histogram(new)) if old.limits() == new.limits() => {
                new.counts.iter_mut().zip(&old.counts).for_each(|(new, old)| *new += old);
                new.sum += old.sum;
            }
            _ => {}
        }
        self.numbers = numbers;
        let owner = Owner { name: descriptor.name.clone(), kind: descriptor.kind, heard: now };
        self.owners.extend(descriptor.exported_names().into_iter().map(|name| (name, owner.clone())));
        self.series.insert(key, Series { descriptor, value, heard: now });
        Ok(())
    }

    /// Removes any other metric that has one of this one's names, or fails if that is still in use.
    fn make_way_for(&mut self, metric: &Descriptor, now: Instant) -> Result<()> {
        for name in metric.exported_names() {
            let is_other = |owner: &&Owner| owner.name != metric.name || owner.kind != metric.kind;
            let Some(other) = self.owners.get(&name).filter(is_other).cloned() else { continue };
            if now - other.heard < SILENCE {
                let reason =
                    format!("in the last two minutes, a metric of another type has had the name {name}");
                return Err(refusal(&metric.given, &reason));
            }
            self.expire(now, |series| if series.name == other.name { Duration::ZERO } else { Duration::MAX });
        }
        Ok(())
    }

    /// Removes the series that have been silent for their `life`.
    fn expire(&mut self, now: Instant, life: impl Fn(&Descriptor) -> Duration) {
        self.senders.retain(|_, (_, heard)| now - *heard < GAUGE_LIFE);
        self.series.retain(|_, series| now - series.heard < life(&series.descriptor));
        self.numbers = self.series.values().map(|series| size(&series.value)).sum();
        let live: HashSet<_> = self.series.keys().map(|(name, ..)| name).collect();
        self.owners.retain(|_, owner| live.contains(&owner.name));
    }
}

impl Update {
    fn size(&self) -> usize {
        match &self.change {
            Change::Sampler { counts, .. } => counts.len(),
            _ => 1,
        }
    }

    fn check(&self) -> Result<(Descriptor, Value)> {
        let refuse = |reason: &str| Err(refusal(&self.name, reason));
        let mut texts = self.labels.keys().chain(self.labels.values()).chain([&self.name, &self.help]);
        if self.labels.len() > MAX_LABELS || texts.any(|text| text.len() > MAX_TEXT_BYTES) {
            return refuse(&format!("it may have {MAX_LABELS} labels, and texts of {MAX_TEXT_BYTES} bytes"));
        }
        let (kind, value) = match &self.change {
            Change::Counter { increase } if *increase < 0.0 => return refuse("a counter only rises"),
            Change::Counter { increase } => (Type::Counter, Value::Number(*increase)),
            Change::Gauge { value, .. } => (Type::Gauge, Value::Number(value.unwrap_or(f64::NAN))),
            Change::Sampler { limits, counts, sum } => {
                let mut histogram = Histogram::empty(Buckets::explicit(limits.iter().copied())?);
                if counts.len() != histogram.counts.len() {
                    return refuse("it needs one more count than limits");
                }
                (histogram.counts, histogram.sum) =
                    (counts.iter().map(|&count| count.into()).collect(), *sum);
                (Type::Histogram, Value::Histogram(histogram))
            }
        };
        let labels: Vec<&str> = self.labels.keys().map(String::as_str).collect();
        let descriptor = Descriptor::new(kind, &self.name, &self.help, &labels)?;
        if descriptor.name.split('_').next().is_some_and(|word| RESERVED_WORDS.contains(&word)) {
            return refuse("names that start with weir_ or process_ are reserved");
        }
        Ok((descriptor, value))
    }
}

fn refusal(name: &str, reason: &str) -> Error {
    let name = &name[..name.floor_char_boundary(MAX_TEXT_BYTES)];
    Error::InvalidArgument(format!("the metric {name:?} is refused: {reason}"))
}

fn size(value: &Value) -> usize {
    match value {
        Value::Histogram(histogram) => histogram.counts.len(),
        _ => 1,
    }
}

impl Collector for Store {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    /// One family for each series. The registry merges those of one name.
    fn collect(&self) -> Vec<MetricFamily> {
        let mut state = self.0.lock();
        state.expire(
            Instant::now(),
            |series| if series.kind == Type::Gauge { GAUGE_LIFE } else { TOTAL_LIFE },
        );
        let one = |((.., labels), series): (&Key, _)| families::family(&Labelled(labels, series));
        state.series.iter().filter_map(one).collect()
    }
}

struct Labelled<'a>(&'a [Box<str>], &'a Series);

impl Exported for Labelled<'_> {
    fn descriptor(&self) -> &Descriptor {
        &self.1.descriptor
    }

    fn visit(&self, visit: &mut dyn FnMut(&[Box<str>], Value)) {
        visit(self.0, self.1.value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(sender: u64, sequence: u64, series: impl IntoIterator<Item = (String, Change)>) -> Report {
        let update = |(name, change)| Update { name, help: String::new(), labels: BTreeMap::new(), change };
        Report { sender, sequence, series: series.into_iter().map(update).collect() }
    }

    #[test]
    fn senders_add_up_and_a_repeated_report_counts_once() {
        let registry = Registry::new();
        let reported = registry.component::<Reported>().unwrap();
        for (sender, sequence, increase) in [(1, 1, 1.0), (2, 1, 10.0), (1, 1, 1.0), (1, 2, 100.0)] {
            reported.apply(report(sender, sequence, [("a".into(), Change::Counter { increase })])).unwrap();
        }
        assert!(registry.encode_text().ends_with("a_total 111\n"));
    }

    #[test]
    fn the_series_of_ended_jobs_make_room_for_new_ones() {
        let (mut state, start) = (State::default(), Instant::now());
        let gauges = |ids: std::ops::Range<usize>| {
            ids.map(|id| (format!("g{id}"), Change::Gauge { value: None, is_repeat: false }))
        };
        state.apply(report(1, 1, gauges(0..MAX_NUMBERS)), start).unwrap();
        let last_and_new = MAX_NUMBERS - 1..MAX_NUMBERS + 1;
        let error = state.apply(report(2, 1, gauges(last_and_new.clone())), start + SILENCE / 2).unwrap_err();
        assert!(error.to_string().contains("50000 series"), "{error}");

        state.apply(report(2, 2, gauges(last_and_new)), start + SILENCE).unwrap();
        assert_eq!(state.series.len(), 2);
    }

    #[test]
    fn a_name_is_refused_to_another_type_until_its_metric_falls_silent() {
        let (mut state, start) = (State::default(), Instant::now());
        let sampler = Change::Sampler { limits: vec![1.0], counts: vec![1, 0], sum: 1.0 };
        state.apply(report(1, 1, [("x".into(), sampler)]), start).unwrap();
        let gauge = |name: &str| [(name.into(), Change::Gauge { value: None, is_repeat: false })];
        assert!(state.apply(report(2, 1, gauge("x")), start).is_err());
        assert!(state.apply(report(2, 2, gauge("x_count")), start).is_err());
        state.apply(report(2, 3, gauge("x_count")), start + SILENCE).unwrap();
        assert!(state.series.keys().map(|(name, ..)| name).eq(["x_count"]));
    }

    #[test]
    fn a_repeat_does_not_take_a_gauge_back() {
        let registry = Registry::new();
        let reported = registry.component::<Reported>().unwrap();
        for (sequence, value, is_repeat) in [(1, 1.0, true), (2, 2.0, false), (3, 1.0, true)] {
            let change = Change::Gauge { value: Some(value), is_repeat };
            reported.apply(report(1, sequence, [("g".into(), change)])).unwrap();
        }
        assert!(registry.encode_text().ends_with("g 2\n"));
    }
}
