//! What tells one value from another, and leads back to the op that made it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::node::Node;
use crate::Handle;

/// Names a value, a recorded op or a recorder. Unlike an address it is never used twice, and of two
/// things the later has the greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(u64);

impl Id {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The part of a handle that differentiation uses. It stays empty until something tracks the handle.
///
/// A handle owns the record of the op that made it, and the record owns the op's inputs. So a record
/// goes when its last output does, and that cascades.
#[derive(Default)]
pub(crate) struct Identity {
    mark: OnceLock<Arc<Mark>>,
    producer: OnceLock<Arc<Node>>,
}

/// What a value has in common with the copy that the record of its op keeps.
pub(super) struct Mark {
    id: Id,
    /// By accumulator.
    pub(super) tangents: Mutex<Vec<(Id, Handle)>>,
}

impl Identity {
    pub(crate) fn id(&self) -> Id {
        self.mark().id
    }

    /// The id, if the value was ever given one.
    pub(super) fn known_id(&self) -> Option<Id> {
        self.mark.get().map(|mark| mark.id)
    }

    pub(super) fn mark(&self) -> &Arc<Mark> {
        self.mark.get_or_init(|| Arc::new(Mark { id: Id::next(), tangents: Mutex::default() }))
    }

    pub(super) fn producer(&self) -> Option<&Arc<Node>> {
        self.producer.get()
    }

    /// A value has one producer; the first stays.
    pub(super) fn set_producer(&self, node: &Arc<Node>) {
        self.producer.get_or_init(|| Arc::clone(node));
    }

    /// The same identity, without its hold on the producer.
    pub(super) fn detached(&self) -> Self {
        Self { mark: Arc::clone(self.mark()).into(), producer: OnceLock::new() }
    }

    /// Undoes [`detached`](Self::detached).
    pub(super) fn attached(&self, node: &Arc<Node>) -> Self {
        Self { mark: Arc::clone(self.mark()).into(), producer: Arc::clone(node).into() }
    }

    pub(super) fn tangent(&self, accumulator: Id) -> Option<Handle> {
        let tangents = self.mark.get()?.tangents.lock();
        tangents.iter().find(|(owner, _)| *owner == accumulator).map(|(_, tangent)| tangent.clone())
    }
}

impl Mark {
    pub(super) fn take_tangent(&self, accumulator: Id) -> Option<Handle> {
        let mut tangents = self.tangents.lock();
        let index = tangents.iter().position(|(owner, _)| *owner == accumulator)?;
        Some(tangents.swap_remove(index).1)
    }
}
