//! The same two metrics in each library: a counter `requests` with two labels, and a histogram `seconds`.

use anyhow::{Result, anyhow};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::{counter, family::Family, histogram};
use tensorweir_monitoring as ours;

/// Static, which spares the rivals that own their label values a copy in each lookup.
pub(crate) type Labels = [&'static str; 2];

pub(crate) trait Library: Sized + Sync {
    fn new(limits: Vec<f64>) -> Result<Self>;

    /// Increments a cell that is kept.
    fn counter(&self, labels: Labels) -> impl Fn() + Sync;

    /// Observes on a cell that is kept.
    fn sampler(&self) -> impl Fn(f64) + Sync;

    fn look_up_and_increment(&self, labels: Labels);

    fn scrape(&self) -> Result<String>;
}

pub(crate) struct Ours(ours::Registry, ours::Counter<2>, ours::Sampler<0>);

impl Library for Ours {
    fn new(limits: Vec<f64>) -> Result<Self> {
        let registry = ours::Registry::new();
        let requests = ours::Counter::new(&registry, "requests", "Requests.", ["route", "shard"])?;
        let seconds =
            ours::Sampler::new(&registry, "seconds", "Time.", [], ours::Buckets::explicit(limits)?)?;
        Ok(Self(registry, requests.with_series_limit(usize::MAX), seconds))
    }

    fn counter(&self, labels: Labels) -> impl Fn() + Sync {
        let cell = self.1.cell(labels);
        move || cell.increment()
    }

    fn sampler(&self) -> impl Fn(f64) + Sync {
        let cell = self.2.cell([]);
        move |sample| cell.add(sample)
    }

    #[inline]
    fn look_up_and_increment(&self, labels: Labels) {
        self.1.increment_by(labels, 1);
    }

    fn scrape(&self) -> Result<String> {
        Ok(self.0.encode_text())
    }
}

pub(crate) struct Prometheus(prometheus::Registry, prometheus::IntCounterVec, prometheus::Histogram);

impl Library for Prometheus {
    fn new(limits: Vec<f64>) -> Result<Self> {
        let registry = prometheus::Registry::new();
        let options = prometheus::Opts::new("requests_total", "Requests.");
        let requests = prometheus::IntCounterVec::new(options, &["route", "shard"])?;
        let options = prometheus::HistogramOpts::new("seconds", "Time.").buckets(limits);
        let seconds = prometheus::Histogram::with_opts(options)?;
        registry.register(Box::new(requests.clone()))?;
        registry.register(Box::new(seconds.clone()))?;
        Ok(Self(registry, requests, seconds))
    }

    fn counter(&self, labels: Labels) -> impl Fn() + Sync {
        let cell = self.1.with_label_values(&labels);
        move || cell.inc()
    }

    fn sampler(&self) -> impl Fn(f64) + Sync {
        |sample| self.2.observe(sample)
    }

    #[inline]
    fn look_up_and_increment(&self, labels: Labels) {
        self.1.with_label_values(&labels).inc();
    }

    fn scrape(&self) -> Result<String> {
        Ok(prometheus::TextEncoder::new().encode_to_string(&self.0.gather())?)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct LabelSet {
    route: &'static str,
    shard: &'static str,
}

pub(crate) struct PrometheusClient {
    registry: prometheus_client::registry::Registry,
    requests: Family<LabelSet, counter::Counter>,
    seconds: histogram::Histogram,
}

impl Library for PrometheusClient {
    fn new(limits: Vec<f64>) -> Result<Self> {
        let mut registry = prometheus_client::registry::Registry::default();
        let requests = Family::<LabelSet, counter::Counter>::default();
        let seconds = histogram::Histogram::new(limits);
        registry.register("requests", "Requests", requests.clone());
        registry.register("seconds", "Time", seconds.clone());
        Ok(Self { registry, requests, seconds })
    }

    fn counter(&self, [route, shard]: Labels) -> impl Fn() + Sync {
        let cell = self.requests.get_or_create_owned(&LabelSet { route, shard });
        move || _ = cell.inc()
    }

    fn sampler(&self) -> impl Fn(f64) + Sync {
        |sample| self.seconds.observe(sample)
    }

    #[inline]
    fn look_up_and_increment(&self, [route, shard]: Labels) {
        self.requests.get_or_create(&LabelSet { route, shard }).inc();
    }

    fn scrape(&self) -> Result<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}

pub(crate) struct Metrics(PrometheusHandle);

impl Library for Metrics {
    fn new(limits: Vec<f64>) -> Result<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(&limits)?.build_recorder();
        let handle = recorder.handle();
        metrics::set_global_recorder(recorder).map_err(|_| anyhow!("a recorder is already set"))?;
        Ok(Self(handle))
    }

    fn counter(&self, [route, shard]: Labels) -> impl Fn() + Sync {
        let cell = metrics::counter!("requests_total", "route" => route, "shard" => shard);
        move || cell.increment(1)
    }

    fn sampler(&self) -> impl Fn(f64) + Sync {
        let cell = metrics::histogram!("seconds");
        move |sample| cell.record(sample)
    }

    #[inline]
    fn look_up_and_increment(&self, [route, shard]: Labels) {
        metrics::counter!("requests_total", "route" => route, "shard" => shard).increment(1);
    }

    fn scrape(&self) -> Result<String> {
        Ok(self.0.render())
    }
}
