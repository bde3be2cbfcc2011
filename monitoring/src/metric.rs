//! The handles that programs hold: a metric, and its cells.

use std::fmt;
use std::sync::Arc;

use crate::cells::Kind;
use crate::family::{Family, Series};
use crate::name::Descriptor;
use crate::registry::Claim;
use crate::{Registry, Result};

/// A metric of kind `K` with `N` labels. Use it through an alias such as [`Counter`](crate::Counter).
///
/// Clones share the cells. Dropping the last one unregisters the metric; cells that were kept still
/// work, but are no longer exported.
///
/// A wrong number of label values does not compile:
///
/// ```compile_fail,E0308
/// # use tensorweir_monitoring::{Counter, Registry};
/// let requests = Counter::new(&Registry::new(), "requests", "", ["method", "status"]).unwrap();
/// requests.cell(["GET"]);
/// ```
pub struct Metric<K: Kind, const N: usize> {
    pub(crate) family: Arc<Family<K>>,
    _claim: Option<Arc<Claim>>,
}

impl<K: Kind, const N: usize> Metric<K, N> {
    pub(crate) fn register(
        registry: &Registry,
        name: &str,
        help: &str,
        labels: [&str; N],
        config: K::Config,
    ) -> Result<Self> {
        let family = Arc::new(Family::new(Descriptor::new(K::TYPE, name, help, &labels)?, config));
        let claim = registry.register(family.clone())?;
        Ok(Self { family, _claim: Some(Arc::new(claim)) })
    }

    /// A metric in no registry, whose name need not be valid.
    pub(crate) fn unexported(name: &str, config: K::Config) -> Self {
        Self { family: Arc::new(Family::new(Descriptor::unchecked(K::TYPE, name), config)), _claim: None }
    }

    /// Replaces [`DEFAULT_SERIES_LIMIT`](crate::DEFAULT_SERIES_LIMIT) for this metric.
    #[must_use]
    pub fn with_series_limit(self, limit: usize) -> Self {
        self.family.set_limit(limit);
        self
    }

    /// The name under which the metric is exported.
    pub fn name(&self) -> &str {
        &self.family.descriptor.name
    }

    /// The cell for these label values, created on first use.
    ///
    /// Beyond the limit on series, or with a value longer than [`MAX_LABEL_BYTES`](crate::MAX_LABEL_BYTES),
    /// this is the cell whose labels are all [`OVERFLOW_LABEL`](crate::OVERFLOW_LABEL).
    #[inline]
    pub fn cell(&self, labels: [&str; N]) -> Cell<K> {
        Cell(self.family.with(&labels, Arc::clone))
    }

    /// The cell for these label values, if it exists.
    pub fn get(&self, labels: [&str; N]) -> Option<Cell<K>> {
        self.family.get(&labels).map(Cell)
    }

    /// Stops exporting a cell, and says whether it existed. The next [`cell`](Self::cell) starts afresh.
    pub fn remove(&self, labels: [&str; N]) -> bool {
        self.family.remove(&labels)
    }
}

impl<K: Kind, const N: usize> Clone for Metric<K, N> {
    fn clone(&self) -> Self {
        Self { family: self.family.clone(), _claim: self._claim.clone() }
    }
}

impl<K: Kind, const N: usize> fmt::Debug for Metric<K, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.family.descriptor.fmt(f)
    }
}

/// A metric's value for one tuple of label values. Clones refer to the same value.
pub struct Cell<K>(Arc<Series<K>>);

impl<K> Cell<K> {
    #[inline]
    pub(crate) fn state(&self) -> &K {
        &self.0.state
    }
}

impl<K> Clone for Cell<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Cell<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cell").field(&self.0.labels).finish()
    }
}
