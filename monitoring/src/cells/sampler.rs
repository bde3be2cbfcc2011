//! Histograms.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::exemplar::{Exemplar, Exemplars, SpanIds};
use super::float::AtomicF64;
use super::native::NativeCounts;
use super::sealed::State;
use super::stripes::{Padded, Stripes};
use super::timer::{Record, Timer};
use crate::export::{Type, Value};
use crate::{Buckets, Cell, Histogram, Metric, Registry, Result};

/// A distribution of samples over fixed [`Buckets`], exported as a histogram.
pub type Sampler<const N: usize> = Metric<Samples, N>;

/// One series of a [`Sampler`].
pub type SamplerCell = Cell<Samples>;

/// The kind of a [`Sampler`].
#[derive(Debug)]
pub struct Samples {
    buckets: Buckets,
    shared: Tally,
    stripes: Stripes<Tally>,
    native: Option<Box<NativeCounts>>,
    exemplars: Exemplars,
}

impl<const N: usize> Sampler<N> {
    /// Registers a sampler. Fails if a name is invalid or taken.
    pub fn new(
        registry: &Registry,
        name: &str,
        help: &str,
        labels: [&str; N],
        buckets: Buckets,
    ) -> Result<Self> {
        Self::register(registry, name, help, labels, buckets)
    }

    /// Adds to the cell for these label values. Quicker than [`cell`](Self::cell) for a cell that is not kept.
    #[inline]
    pub fn add(&self, labels: [&str; N], sample: f64) {
        self.family.with_quickly(&labels, |series| series.state.record(sample));
    }

    /// As [`SamplerCell::add_in_span`], for a cell that is not kept.
    #[inline]
    pub fn add_in_span(&self, labels: [&str; N], sample: f64, span: Option<SpanIds>) {
        self.family.with_quickly(&labels, |series| series.state.record_in_span(sample, span));
    }
}

impl SamplerCell {
    /// Counts `sample` in the first bucket whose limit is at least as large.
    ///
    /// NaN and positive infinity are counted in the last bucket, and negative infinity in the first.
    /// They are left out of the sums, the minimum and the maximum.
    #[inline]
    pub fn add(&self, sample: f64) {
        self.state().record(sample);
    }

    /// As [`add`](Self::add). With a `span`, the sample also becomes its bucket's exemplar, by which a graph
    /// links to the trace. [`trace::ids`](crate::trace::ids) gives the ids of a span of the `tracing` crate.
    #[inline]
    pub fn add_in_span(&self, sample: f64, span: Option<SpanIds>) {
        self.state().record_in_span(sample, span);
    }

    /// Starts a timer that adds its seconds here when dropped.
    pub fn timer(&self) -> Timer<'_> {
        Timer::start(self.state())
    }

    /// The samples so far.
    pub fn value(&self) -> Histogram {
        self.state().histogram()
    }
}

impl Record for Samples {
    #[inline]
    fn record(&self, sample: f64) {
        let bucket = self.buckets.index(sample);
        match self.stripes.mine() {
            Some(stripe) => stripe.add_alone(bucket, sample),
            None => self.add_shared(bucket, sample),
        }
        if let Some(native) = &self.native {
            native.add(sample);
        }
    }
}

impl Samples {
    #[inline]
    fn record_in_span(&self, sample: f64, span: Option<SpanIds>) {
        self.record(sample);
        // Parsers check that an exemplar lies within its bucket, which NaN cannot.
        if let Some(span) = span.filter(|_| sample.is_finite()) {
            let exemplar = Exemplar { span, sample, time: SystemTime::now() };
            self.exemplars.offer(self.buckets.index(sample), self.buckets.len(), exemplar);
        }
    }

    fn add_shared(&self, bucket: usize, sample: f64) {
        if self.shared.add_atomically(bucket, sample) {
            let counts = self.buckets.len() + Tally::PADDING;
            self.stripes.grow(counts * size_of::<AtomicU64>(), || Tally::new(counts));
        }
    }

    fn histogram(&self) -> Histogram {
        let mut histogram = Histogram::empty(self.buckets.clone());
        for tally in std::iter::once(&self.shared).chain(self.stripes.iter()) {
            for (total, count) in histogram.counts.iter_mut().zip(&tally.counts) {
                *total += count.load(Relaxed);
            }
            histogram.sum += tally.sum.get();
            histogram.sum_squares += tally.sum_squares.get();
            histogram.min = histogram.min.min(tally.min.get());
            histogram.max = histogram.max.max(tally.max.get());
        }
        histogram.native = self.native.as_ref().map(|native| Box::new(native.read()));
        histogram.exemplars = self.exemplars.read();
        histogram
    }
}

impl State for Samples {
    type Config = Buckets;
    const TYPE: Type = Type::Histogram;

    fn new(buckets: &Buckets) -> Self {
        Self {
            buckets: buckets.clone(),
            shared: Tally::new(buckets.len()),
            stripes: Stripes::new(),
            native: buckets.has_native.then(|| Box::new(NativeCounts::new())),
            exemplars: Exemplars::default(),
        }
    }

    fn read(&self, _: &Buckets) -> Option<Value> {
        Some(Value::Histogram(self.histogram()))
    }
}

/// There is no total count here: it is the sum of the buckets, so the two cannot disagree.
#[derive(Debug)]
struct Tally {
    counts: Box<[AtomicU64]>,
    sum: AtomicF64,
    sum_squares: AtomicF64,
    min: AtomicF64,
    max: AtomicF64,
}

impl Tally {
    /// Unused counts after a stripe's own, which keep the next stripe's off its cache lines.
    const PADDING: usize = align_of::<Padded<()>>() / size_of::<AtomicU64>();

    fn new(counts: usize) -> Self {
        Self {
            counts: (0..counts).map(|_| AtomicU64::new(0)).collect(),
            sum: AtomicF64::default(),
            sum_squares: AtomicF64::default(),
            min: AtomicF64::new(f64::MAX),
            max: AtomicF64::new(f64::MIN),
        }
    }

    /// For the only thread that writes this tally.
    #[inline]
    fn add_alone(&self, bucket: usize, sample: f64) {
        let count = &self.counts[bucket];
        count.store(count.load(Relaxed) + 1, Relaxed);
        if sample.is_finite() {
            self.sum.set(self.sum.get() + sample);
            self.sum_squares.set(self.sum_squares.get() + sample * sample);
            if sample < self.min.get() {
                self.min.set(sample);
            }
            if sample > self.max.get() {
                self.max.set(sample);
            }
        }
    }

    /// Says whether another writer got in the way.
    fn add_atomically(&self, bucket: usize, sample: f64) -> bool {
        self.counts[bucket].fetch_add(1, Relaxed);
        sample.is_finite()
            && self.sum.update(|sum| sum + sample)
                | self.sum_squares.update(|sum| sum + sample * sample)
                | self.min.update(|min| min.min(sample))
                | self.max.update(|max| max.max(sample))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(striped: bool) -> SamplerCell {
        let buckets = Buckets::exponential(1.0, 2.0, 2).unwrap();
        let cell = Sampler::new(&Registry::new(), "s", "", [], buckets).unwrap().cell([]);
        if striped {
            cell.state().stripes.grow(0, || Tally::new(3));
        }
        cell
    }

    #[test]
    fn a_sample_on_a_limit_belongs_to_that_bucket() {
        let cell = cell(false);
        cell.add(1.0);
        cell.add(5.0);
        let value = cell.value();
        assert_eq!((value.counts(), value.count(), value.sum()), (&[1, 0, 1][..], 2, 6.0));
    }

    #[test]
    fn samples_that_are_not_finite_spoil_no_other_figure() {
        for striped in [false, true] {
            let cell = cell(striped);
            for sample in [1.5, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -3.0] {
                cell.add(sample);
            }
            let value = cell.value();
            assert_eq!(value.counts(), [2, 1, 2]);
            assert_eq!((value.sum(), value.sum_squares()), (-1.5, 11.25));
            assert_eq!((value.min(), value.max()), (Some(-3.0), Some(1.5)));
        }
    }

    #[test]
    fn threads_lose_no_sample() {
        for striped in [false, true] {
            let cell = cell(striped);
            std::thread::scope(|scope| {
                for sample in [0.5, 2.0, 4.0] {
                    let cell = &cell;
                    scope.spawn(move || (0..10_000).for_each(|_| cell.add(sample)));
                }
            });
            let value = cell.value();
            assert_eq!((value.counts(), value.sum()), (&[10_000; 3][..], 65_000.0));
        }
    }

    #[test]
    fn a_timer_records_once_unless_discarded() {
        let cell = cell(false);
        cell.timer().discard();
        assert_eq!(cell.value().count(), 0);
        let elapsed = cell.timer().stop();
        assert_eq!((cell.value().count(), cell.value().sum()), (1, elapsed.as_secs_f64()));
        drop(cell.timer());
        assert_eq!(cell.value().count(), 2);
    }
}
