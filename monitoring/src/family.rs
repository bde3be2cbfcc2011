//! The cells of one metric, found by their label values without a lock or an allocation.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use papaya::Equivalent;
use parking_lot::Mutex;

use crate::cells::Kind;
use crate::export::{Exported, Value};
use crate::name::Descriptor;

/// How many series a metric has before further label values share one overflow series.
pub const DEFAULT_SERIES_LIMIT: usize = 10_000;

/// The longest label value. Writes with a longer one go to the overflow series.
pub const MAX_LABEL_BYTES: usize = 4096;

/// The value of every label of the overflow series.
pub const OVERFLOW_LABEL: &str = "__overflow__";

/// The size of a metric's table of shortcuts, and how many slots in a row a series may lie in.
const SHORTCUTS: usize = 256;
const PROBES: usize = 4;

pub(crate) struct Series<K> {
    pub(crate) labels: Box<[Box<str>]>,
    pub(crate) state: K,
    is_removed: AtomicBool,
}

type Shortcuts<K> = [OnceLock<Stored<K>>; SHORTCUTS];

pub(crate) struct Family<K: Kind> {
    pub(crate) descriptor: Descriptor,
    config: K::Config,
    series: papaya::HashSet<Stored<K>, foldhash::fast::RandomState>,
    /// The first series that were written by their labels. A slot is never emptied, so it can be read without
    /// the guard that `series` needs against freed memory, which costs as much as the search itself.
    shortcuts: OnceLock<Box<Shortcuts<K>>>,
    hasher: foldhash::fast::RandomState,
    limit: AtomicUsize,
    /// The number of series apart from the overflow. Held to add or remove one, never to read.
    count: Mutex<usize>,
}

impl<K: Kind> Family<K> {
    pub(crate) fn new(descriptor: Descriptor, config: K::Config) -> Self {
        let limit = AtomicUsize::new(DEFAULT_SERIES_LIMIT);
        Self {
            descriptor,
            config,
            series: papaya::HashSet::default(),
            shortcuts: OnceLock::new(),
            hasher: Default::default(),
            limit,
            count: Mutex::new(0),
        }
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// Calls `visit` with the series for `labels`, which is created if need be.
    #[inline]
    pub(crate) fn with<R, const N: usize>(
        &self,
        labels: &[&str; N],
        visit: impl FnOnce(&Arc<Series<K>>) -> R,
    ) -> R {
        match self.series.pin().get(&Wanted(labels)) {
            Some(Stored(series)) => visit(series),
            None => visit(&self.create(labels)),
        }
    }

    /// As [`with`](Self::with), through the shortcuts. They keep a removed series in memory, so this is only for
    /// kinds whose cells hold nothing of the user's.
    #[inline]
    pub(crate) fn with_quickly<const N: usize>(&self, labels: &[&str; N], visit: impl FnOnce(&Series<K>)) {
        let shortcuts = self.shortcuts.get_or_init(|| Box::new([const { OnceLock::new() }; SHORTCUTS]));
        let home = self.hasher.hash_one(Wanted(labels)) as usize % SHORTCUTS;
        let mut vacant = None;
        for slot in (home..home + PROBES).map(|index| &shortcuts[index % SHORTCUTS]) {
            let Some(stored) = slot.get() else {
                vacant = Some(slot);
                break;
            };
            if Wanted(labels).equivalent(stored) && !stored.0.is_removed.load(Relaxed) {
                return visit(&stored.0);
            }
        }
        self.with(labels, |series| {
            // Labels that were sent to the overflow series would never find it by this slot.
            if let Some(slot) = vacant.filter(|_| series.labels.iter().map(|label| &**label).eq(*labels)) {
                slot.get_or_init(|| Stored(series.clone()));
            }
            visit(series);
        });
    }

    pub(crate) fn get<const N: usize>(&self, labels: &[&str; N]) -> Option<Arc<Series<K>>> {
        self.series.pin().get(&Wanted(labels)).map(|Stored(series)| series.clone())
    }

    pub(crate) fn remove<const N: usize>(&self, labels: &[&str; N]) -> bool {
        let mut count = self.count.lock();
        let Some(series) = self.get(labels) else { return false };
        series.is_removed.store(true, Relaxed);
        self.series.pin().remove(&Wanted(labels));
        *count -= usize::from(!is_overflow(labels));
        true
    }

    #[cold]
    fn create<const N: usize>(&self, labels: &[&str; N]) -> Arc<Series<K>> {
        let mut count = self.count.lock();
        if let Some(series) = self.get(labels) {
            return series;
        }
        if !is_overflow(labels) {
            if *count >= self.limit.load(Relaxed) || labels.iter().any(|label| label.len() > MAX_LABEL_BYTES)
            {
                drop(count);
                return self.with(&[OVERFLOW_LABEL; N], Arc::clone);
            }
            *count += 1;
        }
        let labels = labels.iter().map(|&label| label.into()).collect();
        let series =
            Arc::new(Series { labels, state: K::new(&self.config), is_removed: AtomicBool::new(false) });
        self.series.pin().insert(Stored(series.clone()));
        series
    }
}

/// Also true of the only series of a metric without labels, which no limit should touch.
fn is_overflow(labels: &[&str]) -> bool {
    labels.iter().all(|&label| label == OVERFLOW_LABEL)
}

impl<K: Kind> Exported for Family<K> {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn visit(&self, visit: &mut dyn FnMut(&[Box<str>], Value)) {
        let pinned = self.series.pin();
        let mut all: Vec<&Series<K>> = pinned.iter().map(|Stored(series)| &**series).collect();
        // In the order of the hashes, each series would cost several cache misses.
        all.sort_unstable_by_key(|&series| std::ptr::from_ref(series));
        for series in all {
            if let Some(value) = series.state.read(&self.config) {
                visit(&series.labels, value);
            }
        }
    }
}

/// A series as a member of the set, identified by its labels.
struct Stored<K>(Arc<Series<K>>);

impl<K> Hash for Stored<K> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.labels.iter().for_each(|label| hasher.write(label.as_bytes()));
    }
}

impl<K> PartialEq for Stored<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0.labels == other.0.labels
    }
}

impl<K> Eq for Stored<K> {}

/// Borrowed label values that hash and compare like the series that has them.
struct Wanted<'a, const N: usize>(&'a [&'a str; N]);

impl<const N: usize> Hash for Wanted<'_, N> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|label| hasher.write(label.as_bytes()));
    }
}

impl<K, const N: usize> Equivalent<Stored<K>> for Wanted<'_, N> {
    #[inline]
    fn equivalent(&self, stored: &Stored<K>) -> bool {
        let stored = stored.0.labels.as_array::<N>();
        stored.is_some_and(|stored| self.0.iter().zip(stored).all(|(a, b)| same(a.as_bytes(), b.as_bytes())))
    }
}

/// Compares short values as two overlapping words, which is quicker than calling `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline]
    fn ends_match<const WORD: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<WORD>() == b.first_chunk() && a.last_chunk::<WORD>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => ends_match::<2>(a, b),
            4..8 => ends_match::<4>(a, b),
            8..=16 => ends_match::<8>(a, b),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use crate::{CallbackGauge, Counter, MAX_LABEL_BYTES, OVERFLOW_LABEL, Registry};

    #[test]
    fn the_comparison_sees_every_byte_and_the_length() {
        for length in 0..40 {
            let value = vec![b'a'; length];
            assert!(super::same(&value, &value.clone()) && !super::same(&value, &vec![b'a'; length + 1]));
            for index in 0..length {
                let mut other = value.clone();
                other[index] = b'b';
                assert!(!super::same(&value, &other), "byte {index} of {length}");
            }
        }
    }

    #[test]
    fn a_label_value_that_is_too_long_is_counted_in_the_overflow() {
        let counter = Counter::new(&Registry::new(), "c", "", ["id"]).unwrap();
        let long = "x".repeat(MAX_LABEL_BYTES + 1);
        counter.increment_by([&long], 2);
        counter.increment_by([&long[1..]], 3);
        assert!(counter.get([&long]).is_none());
        assert_eq!((counter.cell([OVERFLOW_LABEL]).value(), counter.cell([&long[1..]]).value()), (2, 3));
    }

    #[test]
    fn a_write_by_labels_never_goes_to_a_series_that_was_removed() {
        let counter = Counter::new(&Registry::new(), "c", "", ["id"]).unwrap();
        // More series than shortcuts, and enough rounds to fill every slot with a removed one.
        let ids: Vec<_> = (0..400).map(|id| id.to_string()).collect();
        for round in 1..=6 {
            for id in ids.iter().chain(&ids) {
                counter.increment_by([id], round);
            }
            assert!(ids.iter().all(|id| counter.cell([id]).value() == 2 * round && counter.remove([id])));
        }
    }

    #[test]
    fn a_scrape_that_stands_still_holds_up_no_writer() {
        let registry = Registry::new();
        let gauge = CallbackGauge::new(&registry, "g", "", ["id"]).unwrap();
        let writer = gauge.clone();
        gauge.cell(["scraped"]).set(move || {
            let write = || {
                (0..1000).for_each(|id| drop(writer.cell([&id.to_string()])));
                writer.remove(["0"])
            };
            std::thread::scope(|scope| scope.spawn(write).join().unwrap()).into()
        });
        assert!(registry.encode_text().contains("g{id=\"scraped\"} 1\n"));
    }

    #[test]
    fn label_values_that_join_to_the_same_text_are_distinct() {
        let counter = Counter::new(&Registry::new(), "c", "", ["a", "b"]).unwrap();
        counter.cell(["ab", "c"]).increment_by(1);
        counter.cell(["a", "bc"]).increment_by(2);
        assert_eq!((counter.cell(["ab", "c"]).value(), counter.cell(["a", "bc"]).value()), (1, 2));
    }

    #[test]
    fn series_beyond_the_limit_keep_the_total_in_one() {
        let counter = Counter::new(&Registry::new(), "c", "", ["id"]).unwrap().with_series_limit(3);
        for id in 0..10 {
            counter.cell([&id.to_string()]).increment();
        }
        assert!(counter.get(["2"]).is_some() && counter.get(["3"]).is_none());
        assert_eq!(counter.cell([OVERFLOW_LABEL]).value(), 7);

        assert!(counter.remove(["0"]) && !counter.remove(["0"]));
        counter.cell(["new"]).increment();
        assert_eq!(counter.get(["new"]).unwrap().value(), 1, "removing a series makes room");
    }
}
