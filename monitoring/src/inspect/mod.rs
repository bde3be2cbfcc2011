//! How components show themselves to a dashboard without either depending on the other.
//!
//! A component implements [`Source`] and registers with the [`Registry`] that holds its metrics. The
//! schemas are the dashboard's JSON, and are `#[non_exhaustive]`: start from `default()` and set fields.

mod cache;
mod request;
mod runtime;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use cache::*;
pub use request::*;
pub use runtime::*;

use crate::{Component, Registry, Result};

/// Something that a dashboard can look into. A snapshot must be quick and must not wait for I/O. A query or a
/// command may block for a second or so.
pub trait Source: Send + Sync {
    /// The state now, of a size that does not grow with the data.
    fn snapshot(&self) -> Snapshot;

    /// One page of a list that may be long.
    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        let _ = query;
        Err(Refusal::Unsupported)
    }

    /// Changes something.
    fn command(&self, command: &Command) -> Result<(), Refusal> {
        let _ = command;
        Err(Refusal::Unsupported)
    }
}

/// The state of one source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Snapshot {
    /// A cache and the origins behind it.
    Cache(CacheSnapshot),
    /// A tensor runtime and its input pipelines.
    Runtime(RuntimeSnapshot),
}

/// Why a source did not answer a query or carry out a command.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The request is for another kind of source.
    #[error("this source does not support that request")]
    Unsupported,
    /// The request makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(String),
}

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
