//! Where components register, so that a dashboard finds them: each [`Source`] with the [`Registry`] that holds
//! its metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
pub use tensorweir_inspect::*;

use crate::{Component, Registry, Result};

/// Names in use, each with its source once that is published.
#[derive(Debug, Default)]
struct Sources(Mutex<BTreeMap<String, Option<Weak<dyn Source>>>>);

impl Component for Sources {
    fn register(_: &Registry) -> Result<Self> {
        Ok(Self::default())
    }
}

/// A name among a registry's sources, held until this is dropped.
#[derive(Debug)]
pub struct Registration {
    sources: Arc<Sources>,
    name: String,
}

impl Registration {
    /// The name, which no other live source of the registry has. It suits a metric label.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes `source` visible. It is weak so that a source can own its registration.
    pub fn publish(&self, source: Weak<dyn Source>) {
        self.sources.0.lock().insert(self.name.clone(), Some(source));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sources.0.lock().remove(&self.name);
    }
}

impl Registry {
    /// Reserves `name` for a source, or the first of `name-2`, `name-3`, ... that is free.
    ///
    /// Names are reused, so their number is bounded by the sources that are alive at once.
    pub fn register_source(&self, name: &str) -> Registration {
        let sources = self.component::<Sources>().unwrap_or_default();
        let mut names = sources.0.lock();
        let (mut free, mut number) = (name.to_owned(), 1);
        while names.contains_key(&free) {
            number += 1;
            free = format!("{name}-{number}");
        }
        names.insert(free.clone(), None);
        drop(names);
        Registration { sources, name: free }
    }

    /// The live sources with their names, sorted by name.
    pub fn sources(&self) -> Vec<(String, Arc<dyn Source>)> {
        let sources = self.component::<Sources>().unwrap_or_default();
        let names = sources.0.lock();
        names.iter().filter_map(|(name, source)| Some((name.clone(), source.as_ref()?.upgrade()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Idle;

    impl Source for Idle {
        fn snapshot(&self) -> Snapshot {
            Snapshot::Runtime(RuntimeSnapshot::default())
        }
    }

    #[test]
    fn names_are_unique_among_the_living_and_then_reused() {
        let (registry, source) = (Registry::new(), Arc::new(Idle) as Arc<dyn Source>);
        let (first, second) = (registry.register_source("a"), registry.register_source("a"));
        assert_eq!((first.name(), second.name()), ("a", "a-2"));
        second.publish(Arc::downgrade(&source));
        assert_eq!(registry.sources().iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), ["a-2"]);

        drop((first, second));
        assert!(registry.sources().is_empty());
        assert_eq!(registry.register_source("a").name(), "a");
    }
}
