//! The record of one op, which all the tapes that saw it share.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tensorweir_monitoring::IntGaugeCell;

use super::identity::Id;
use super::rule::Rule;
use crate::op::{Attrs, Outputs};
use crate::{Context, Handle};

pub(super) type TapeIds = SmallVec<[Id; 2]>;

pub(super) struct Node {
    /// Greater than that of every node that made an input, so ids order the graph.
    pub(super) id: Id,
    held: Mutex<Held>,
}

/// The values stay while some tape wants them.
struct Held {
    tapes: TapeIds,
    saved: Option<Arc<Saved>>,
}

/// What an op's gradient needs.
pub(super) struct Saved {
    pub(super) rule: Rule,
    pub(super) attrs: Attrs,
    pub(super) inputs: SmallVec<[Handle; 2]>,
    /// Detached, since the outputs proper own the node.
    pub(super) outputs: Outputs<Handle>,
    gauge: IntGaugeCell,
}

impl Node {
    /// Records an op for `tapes`, and hands the record to its outputs.
    pub(super) fn link(
        cx: &Context,
        tapes: TapeIds,
        rule: &Rule,
        attrs: &Attrs,
        inputs: &[&Handle],
        outputs: &[Handle],
    ) -> Arc<Self> {
        let gauge = cx.metrics().tape_ops.clone();
        gauge.add(1);
        let saved = Saved {
            rule: rule.clone(),
            attrs: attrs.clone(),
            inputs: inputs.iter().copied().cloned().collect(),
            outputs: outputs.iter().map(|output| output.alias(output.identity().detached())).collect(),
            gauge,
        };
        let held = Mutex::new(Held { tapes, saved: Some(Arc::new(saved)) });
        let node = Arc::new(Self { id: Id::next(), held });
        outputs.iter().for_each(|output| output.identity().set_producer(&node));
        node
    }

    pub(super) fn is_on(&self, tape: Id) -> bool {
        self.held.lock().tapes.contains(&tape)
    }

    pub(super) fn saved_for(&self, tape: Id) -> Option<Arc<Saved>> {
        let held = self.held.lock();
        held.saved.clone().filter(|_| held.tapes.contains(&tape))
    }

    /// Takes the op off `tape`, and lets go of its values if no other tape has it.
    pub(super) fn leave(&self, tape: Id) {
        let mut held = self.held.lock();
        held.tapes.retain(|other| *other != tape);
        let unwanted = if held.tapes.is_empty() { held.saved.take() } else { None };
        drop(held);
        drop(unwanted);
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        self.gauge.add(-1);
    }
}

thread_local! {
    /// Set while this thread drops a node: what the nodes that went with it have left to drop.
    static ORPHANS: RefCell<Option<Vec<Arc<Saved>>>> = const { RefCell::new(None) };
}

/// A node's inputs own more nodes. They are queued, since a long chain would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let Some(saved) = self.held.get_mut().saved.take() else { return };
        // The queue is gone only while the thread ends, and then `saved` is dropped with the closure.
        let _ = ORPHANS.try_with(|orphans| {
            if let Some(queue) = orphans.borrow_mut().as_mut() {
                return queue.push(saved);
            }
            orphans.replace(Some(Vec::new()));
            let mut next = Some(saved);
            while let Some(saved) = next {
                drop(saved);
                next = orphans.borrow_mut().as_mut().and_then(Vec::pop);
            }
            orphans.take();
        });
    }
}

/// Things that others own, to be visited later. Its size follows the number that are alive.
pub(super) struct WeakList<T>(Vec<Weak<T>>);

impl<T> WeakList<T> {
    pub(super) fn push(&mut self, item: &Arc<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|item| item.strong_count() > 0);
            // Room for as many again keeps the sweeps at a constant cost for each push.
            self.0.reserve(self.0.len().max(32));
        }
        self.0.push(Arc::downgrade(item));
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}

impl<T> Default for WeakList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
