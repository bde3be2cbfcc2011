//! The set of metrics that a process exports.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use dashmap::DashMap;
use parking_lot::{Mutex, ReentrantMutex};

use crate::export::Exported;
use crate::export::collector::{Guest, Identity};
use crate::{Error, Result};

/// A set of metrics with distinct names. Clones refer to the same set.
#[derive(Clone, Default)]
pub struct Registry {
    inner: Arc<Inner>,
}

#[derive(Default)]
struct Inner {
    /// Each metric stands under every name that it exports, so `x_count` collides with a histogram `x`.
    names: DashMap<String, Holder>,
    guests: Mutex<Vec<Weak<Guest>>>,
    identity: Identity,
    /// Makes claiming several names one step.
    claiming: Mutex<()>,
    components: DashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    /// Reentrant, because one component may be built from another.
    building: ReentrantMutex<()>,
}

#[derive(Clone)]
enum Holder {
    Metric(Arc<dyn Exported>),
    Guest,
}

impl Holder {
    fn metric(&self) -> Option<&Arc<dyn Exported>> {
        match self {
            Self::Metric(metric) => Some(metric),
            Self::Guest => None,
        }
    }
}

/// A struct of metrics that all instances of something share, such as the caches of one process.
pub trait Component: Sized + Send + Sync + 'static {
    /// Creates the metrics. [`Registry::component`] calls this once for each registry.
    fn register(registry: &Registry) -> Result<Self>;
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// The registry of the process, which components use unless they are given another.
    pub fn global() -> Self {
        static GLOBAL: LazyLock<Registry> = LazyLock::new(Registry::new);
        GLOBAL.clone()
    }

    /// This registry's `T`, registered on first use and kept as long as the registry.
    pub fn component<T: Component>(&self) -> Result<Arc<T>> {
        let _building = self.inner.building.lock();
        let existing = self.inner.components.get(&TypeId::of::<T>()).map(|entry| Arc::clone(&entry));
        if let Some(Ok(component)) = existing.map(Arc::downcast) {
            return Ok(component);
        }
        let component = Arc::new(T::register(self)?);
        self.inner.components.insert(TypeId::of::<T>(), component.clone());
        Ok(component)
    }

    pub(crate) fn register(&self, metric: Arc<dyn Exported>) -> Result<Claim> {
        self.claim(metric.descriptor().exported_names(), Holder::Metric(metric))
    }

    pub(crate) fn admit(&self, guest: Guest) -> Result<Claim> {
        let mut claim = self.claim(guest.names.iter().cloned().collect(), Holder::Guest)?;
        let guest = Arc::new(guest);
        let mut guests = self.inner.guests.lock();
        guests.retain(|guest| guest.strong_count() > 0);
        guests.push(Arc::downgrade(&guest));
        claim.guest = Some(guest);
        Ok(claim)
    }

    fn claim(&self, names: Vec<String>, claimant: Holder) -> Result<Claim> {
        let _claiming = self.inner.claiming.lock();
        for name in &names {
            if let Some(holder) = self.inner.names.get(name) {
                return Err(Error::AlreadyExists {
                    name: claimant.metric().map_or(name, |metric| &metric.descriptor().given).clone(),
                    exported: name.clone(),
                    holder: holder.metric().map_or("a collector", |metric| &metric.descriptor().given).into(),
                });
            }
        }
        for name in &names {
            self.inner.names.insert(name.clone(), claimant.clone());
        }
        Ok(Claim { registry: Arc::downgrade(&self.inner), names, guest: None })
    }

    pub(crate) fn is_claimed(&self, name: &str) -> bool {
        self.inner.names.contains_key(name)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.inner.identity
    }

    /// The collectors, in the order in which they joined. No lock is held afterwards.
    pub(crate) fn guests(&self) -> Vec<Arc<Guest>> {
        self.inner.guests.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The metrics, sorted by name. No lock is held afterwards, so reading them may run callbacks.
    pub(crate) fn metrics(&self) -> Vec<Arc<dyn Exported>> {
        let primary = self.inner.names.iter().filter_map(|entry| {
            entry.metric().filter(|metric| *entry.key() == metric.descriptor().name).cloned()
        });
        let mut metrics: Vec<_> = primary.collect();
        metrics.sort_unstable_by(|a, b| a.descriptor().name.cmp(&b.descriptor().name));
        metrics
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("names", &self.inner.names.len()).finish_non_exhaustive()
    }
}

/// Holds names in a registry until dropped.
pub(crate) struct Claim {
    /// Weak, because a registry owns its components, which own their claims.
    registry: Weak<Inner>,
    names: Vec<String>,
    /// The collector that has the names, if no metric does. The registry refers to it weakly.
    guest: Option<Arc<Guest>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.upgrade() {
            for name in &self.names {
                registry.names.remove(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Buckets, Counter, IntGauge, Sampler};

    #[test]
    fn a_name_is_taken_until_its_metric_is_dropped() {
        let registry = Registry::new();
        let first = Counter::new(&registry, "test/counter", "", []).unwrap();
        first.cell([]).increment();
        let error = Counter::new(&registry, "/test/counter_total", "", []).unwrap_err();
        assert!(matches!(error, Error::AlreadyExists { holder, .. } if holder == "test/counter"));
        assert!(registry.encode_text().contains("test_counter_total 1"), "the loser must not displace it");

        drop(first);
        assert_eq!(registry.encode_text(), "");
        Counter::new(&registry, "test/counter", "", []).unwrap();
    }

    #[test]
    fn names_that_collide_once_exported_are_refused_in_either_order() {
        let registry = Registry::new();
        let sampler = |name| Sampler::new(&registry, name, "", [], Buckets::explicit([1.0]).unwrap());
        let _x = sampler("x").unwrap();
        assert!(IntGauge::new(&registry, "x_count", "", []).is_err());
        let _y_sum = IntGauge::new(&registry, "y_sum", "", []).unwrap();
        assert!(sampler("y").is_err());
        IntGauge::new(&registry, "y", "", []).expect("a refused metric keeps none of its names");
    }

    #[test]
    fn a_component_is_registered_once() {
        struct Shared(Counter<0>);
        impl Component for Shared {
            fn register(registry: &Registry) -> Result<Self> {
                Counter::new(registry, "shared", "", []).map(Self)
            }
        }
        let registry = Registry::new();
        for _ in 0..2 {
            registry.component::<Shared>().unwrap().0.cell([]).increment();
        }
        assert!(registry.encode_text().contains("shared_total 2"));
    }
}
