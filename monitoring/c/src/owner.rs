//! A metric that owns its cells, so that C can keep plain pointers to them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use smallvec::SmallVec;
use tensorweir_monitoring::{Cell, Kind, Metric, OVERFLOW_LABEL};

/// `C` is the cell as C sees it.
pub(crate) struct Owner<K: Kind, C, const N: usize> {
    metric: Metric<K, N>,
    /// One entry for each series. Behind `Arc`, since moving a `Box` would invalidate pointers into it.
    cells: RwLock<HashMap<Box<[u8]>, Arc<C>>>,
}

impl<K: Kind, C: From<Cell<K>>, const N: usize> Owner<K, C, N> {
    pub(crate) fn new(metric: Metric<K, N>) -> Self {
        Self { metric, cells: RwLock::default() }
    }

    /// The same pointer for the same labels, valid as long as `self`.
    pub(crate) fn cell(&self, labels: [&str; N]) -> *const C {
        if let Some(cell) = self.cells.read().get(key(labels).as_slice()) {
            return Arc::as_ptr(cell);
        }
        let cell = self.metric.cell(labels);
        // Labels that the cap on series turned away must get no entry here either.
        let labels = if self.metric.get(labels).is_some() { labels } else { [OVERFLOW_LABEL; N] };
        let mut cells = self.cells.write();
        Arc::as_ptr(cells.entry(key(labels).as_slice().into()).or_insert_with(|| Arc::new(cell.into())))
    }
}

/// Unambiguous, because a C string holds no NUL.
fn key<const N: usize>(labels: [&str; N]) -> SmallVec<[u8; 128]> {
    labels.iter().flat_map(|label| label.bytes().chain([0])).collect()
}

#[cfg(test)]
mod tests {
    use tensorweir_monitoring::{Counter, CounterCell, Registry};

    use super::*;

    #[test]
    fn labels_beyond_the_cap_take_no_memory() {
        let counter = Counter::new(&Registry::new(), "c", "", ["id"]).unwrap().with_series_limit(3);
        let owner = Owner::<_, CounterCell, 1>::new(counter);
        let cells: Vec<_> = (0..100).map(|id| owner.cell([&id.to_string()])).collect();
        assert_eq!(owner.cells.read().len(), 4);
        assert_eq!((owner.cell(["0"]), owner.cell([OVERFLOW_LABEL])), (cells[0], cells[99]));
    }
}
