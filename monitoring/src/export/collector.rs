//! A registry as a collector of the `prometheus` crate, and that crate's collectors in a registry.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use super::{Exported, foreign};
use crate::registry::Claim;
use crate::{Error, Registry, Result};

/// A collector describes itself once, but a registry's metrics come and go. So it declares only this
/// name, which is never exported, with a label that tells it from other registries.
const PLACEHOLDER: &str = "tensorweir_registry";

/// What a registry gives as its [`Collector::desc`].
pub(crate) struct Identity(Option<Desc>);

impl Default for Identity {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let labels = HashMap::from([("id".to_owned(), NEXT.fetch_add(1, Relaxed).to_string())]);
        Self(Desc::new(PLACEHOLDER.to_owned(), "A registry.".to_owned(), Vec::new(), labels).ok())
    }
}

/// Lets a clone of the registry join a [`prometheus::Registry`], with every metric that it has now or
/// later. That registry cannot check their names against its own.
impl Collector for Registry {
    fn desc(&self) -> Vec<&Desc> {
        self.identity().0.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        if Visit::comes_back_to(self) { Vec::new() } else { self.gather() }
    }
}

/// Keeps a collector in a registry until it is dropped.
#[must_use = "dropping this takes the collector out of the registry"]
pub struct Joined {
    _claim: Claim,
}

impl fmt::Debug for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joined").finish_non_exhaustive()
    }
}

/// A collector, with the names that it was given room for.
pub(crate) struct Guest {
    collector: Box<dyn Collector>,
    pub(crate) names: HashSet<String>,
}

impl Registry {
    /// Exports the metrics of a collector of the `prometheus` crate, or of another registry.
    ///
    /// A scrape leaves out what would spoil it: malformed or repeated series, families that turn up later
    /// under a name that is taken, and all of a collector that panics or has come to include this registry.
    /// Untyped families become gauges.
    ///
    /// ```
    /// # use tensorweir_monitoring::{Registry, prometheus};
    /// let registry = Registry::new();
    /// let logins = prometheus::IntCounter::new("logins_total", "Logins.")?;
    /// let _joined = registry.join(logins.clone())?;
    /// logins.inc();
    /// assert!(registry.encode_text().contains("logins_total 1"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a name that the collector declares or now exports is taken, if it panics, or if it includes
    /// this registry.
    pub fn join(&self, collector: impl Collector + 'static) -> Result<Joined> {
        let mut names: HashSet<_> = self.ask(&collector)?.iter().flat_map(foreign::names).collect();
        names.extend(collector.desc().iter().map(|desc| desc.fq_name.clone()));
        names.remove(PLACEHOLDER);
        Ok(Joined { _claim: self.admit(Guest { collector: Box::new(collector), names })? })
    }

    /// What the collectors add to a scrape of `own`.
    pub(super) fn joined_families(&self, own: &[Arc<dyn Exported>]) -> Vec<MetricFamily> {
        let guests = self.guests();
        if guests.is_empty() {
            return Vec::new();
        }
        let mut taken: HashSet<_> = own.iter().flat_map(|own| own.descriptor().exported_names()).collect();
        let mut families = Vec::new();
        for guest in guests {
            for family in foreign::well_formed(self.ask(&*guest.collector).unwrap_or_default()) {
                let names = foreign::names(&family);
                let allowed = |name| guest.names.contains(name) || !self.is_claimed(name);
                if names.iter().all(|name| !taken.contains(name) && allowed(name)) {
                    taken.extend(names);
                    families.push(family);
                }
            }
        }
        families
    }

    fn ask(&self, collector: &dyn Collector) -> Result<Vec<MetricFamily>> {
        let refusal = |reason| Error::InvalidArgument(format!("the collector {reason}"));
        VISITS.with_borrow_mut(|visits| visits.push(Visit { registry: self.identity(), came_back: false }));
        let families = catch_unwind(AssertUnwindSafe(|| collector.collect()));
        if VISITS.with_borrow_mut(Vec::pop).is_some_and(|visit| visit.came_back) {
            return Err(refusal("includes the registry that it would join"));
        }
        families.map_err(|_| refusal("panicked"))
    }
}

thread_local! {
    /// The registries that are waiting for a collector on this thread.
    static VISITS: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) };
}

struct Visit {
    /// Only ever compared.
    registry: *const Identity,
    came_back: bool,
}

impl Visit {
    /// Whether `registry` is being asked on its own behalf. If so, it will hear of it.
    fn comes_back_to(registry: &Registry) -> bool {
        VISITS.with_borrow_mut(|visits| {
            let visit = visits.iter_mut().find(|visit| std::ptr::eq(visit.registry, registry.identity()));
            visit.map(|visit| visit.came_back = true).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use prometheus::proto::MetricType;
    use prometheus::{HistogramOpts, IntCounter};

    use super::*;
    use crate::{Counter, IntGauge};

    struct Custom<F>(F);

    impl<F: Fn() -> Vec<MetricFamily> + Send + Sync> Collector for Custom<F> {
        fn desc(&self) -> Vec<&Desc> {
            Vec::new()
        }

        fn collect(&self) -> Vec<MetricFamily> {
            self.0()
        }
    }

    fn names(families: &[MetricFamily]) -> Vec<&str> {
        families.iter().map(MetricFamily::name).collect()
    }

    fn samples(registry: &Registry) -> Vec<String> {
        registry.encode_text().lines().filter(|line| !line.starts_with('#')).map(Into::into).collect()
    }

    fn with_counter(registry: &Registry, name: &str) -> Counter<0> {
        let counter = Counter::new(registry, name, "", []).unwrap();
        counter.cell([]).increment();
        counter
    }

    #[test]
    fn two_of_ours_join_one_of_theirs_with_later_metrics() {
        let (a, b, theirs) = (Registry::new(), Registry::new(), prometheus::Registry::new());
        theirs.register(Box::new(a.clone())).unwrap();
        theirs.register(Box::new(b.clone())).unwrap();
        assert!(theirs.register(Box::new(a.clone())).is_err());
        let _kept = [with_counter(&a, "a"), with_counter(&b, "b")];
        assert_eq!(names(&theirs.gather()), ["a_total", "b_total"]);
        theirs.unregister(Box::new(a)).unwrap();
        assert_eq!(names(&theirs.gather()), ["b_total"]);
    }

    #[test]
    fn a_collector_holds_its_names_until_it_leaves() {
        let registry = Registry::new();
        let histogram = prometheus::Histogram::with_opts(HistogramOpts::new("x", "X.")).unwrap();
        let joined = registry.join(histogram.clone()).unwrap();
        assert_eq!(names(&registry.gather()), ["x"]);
        assert!(matches!(IntGauge::new(&registry, "x_sum", "", []), Err(Error::AlreadyExists { .. })));
        assert!(matches!(registry.join(histogram.clone()), Err(Error::AlreadyExists { .. })));

        drop(joined);
        assert_eq!(registry.encode_text(), "");
        let _sum = IntGauge::new(&registry, "x_sum", "", []).unwrap();
        assert!(matches!(registry.join(histogram), Err(Error::AlreadyExists { .. })));
    }

    #[test]
    fn a_collectors_own_last_bucket_gets_the_standard_name() {
        let registry = Registry::new();
        let histogram =
            prometheus::Histogram::with_opts(HistogramOpts::new("x", "X.").buckets(vec![1.0])).unwrap();
        histogram.observe(0.5);
        let mut families = histogram.collect();
        families[0].metric[0].histogram.mut_or_insert_default().bucket[0].set_upper_bound(f64::INFINITY);
        let _joined = registry.join(Custom(move || families.clone())).unwrap();
        assert_eq!(samples(&registry), [r#"x_bucket{le="+Inf"} 1"#, "x_sum 0.5", "x_count 1"]);
    }

    #[test]
    fn a_cycle_is_refused_or_cut() {
        let (a, b, theirs) = (Registry::new(), Registry::new(), prometheus::Registry::new());
        let _kept = [with_counter(&a, "a"), with_counter(&b, "b")];
        assert!(a.join(a.clone()).is_err());
        let _b_in_a = a.join(b.clone()).unwrap();
        assert!(b.join(a.clone()).unwrap_err().to_string().contains("includes the registry"));

        let inner = theirs.clone();
        let _theirs_in_a = a.join(Custom(move || inner.gather())).unwrap();
        theirs.register(Box::new(a.clone())).unwrap();
        assert_eq!(samples(&a), ["a_total 1", "b_total 1"]);
        assert!(theirs.gather().iter().map(|family| family.metric.len()).eq([1, 1]));
    }

    #[test]
    fn a_faulty_collector_spoils_nothing_else() {
        let (registry, late) = (Registry::new(), Registry::new());
        let _late = registry.join(late.clone()).unwrap();
        let _kept = [with_counter(&registry, "own"), with_counter(&late, "own")];
        let calls = AtomicU64::new(0);
        let panics = move || (calls.fetch_add(1, Relaxed) == 0).then(Vec::new).unwrap();
        let _panics = registry.join(Custom(panics)).unwrap();
        let malformed = || {
            let family = |name: &str| IntCounter::new(name, "Help.").unwrap().collect().remove(0);
            let mut families =
                ["twice", "twice", "name", "label", "mistyped", "untyped", "early"].map(family);
            families[2].set_name("no spaces".into());
            families[3].metric[0].label.push(Default::default());
            families[4].set_field_type(MetricType::HISTOGRAM);
            families[5].set_field_type(MetricType::UNTYPED);
            families[5].metric[0].untyped.mut_or_insert_default().set_value(7.0);
            families[6].metric[0].set_timestamp_ms(-1);
            families.into_iter().chain([MetricFamily::default()]).collect()
        };
        let _malformed = registry.join(Custom(malformed)).unwrap();
        assert_eq!(samples(&registry), ["own_total 1", "twice 0", "untyped 7"]);
    }
}
