//! A graph as a list of steps over numbered slots.
//!
//! An empty slot is a dead value: a step that reads one is skipped, and so leaves its own slots empty. A
//! control edge is a slot too, which holds a token once its source has run.

use std::sync::Arc;

use tensorweir_monitoring::CounterCell;

use super::library::Library;
use crate::error::invalid;
use crate::metrics::OpMetrics;
use crate::op::{Attrs, OpDef};
use crate::tensor::Spares;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) type Slot = usize;

pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) slots: usize,
    pub(super) inputs: Vec<Input>,
    /// Each fetch's name and slot.
    pub(super) results: Vec<(String, Slot)>,
    /// Empty in a function's plan, whose calls go to the library of the run.
    pub(super) library: Library,
    pub(super) spares: Spares,
}

/// A feed or a parameter.
pub(super) struct Input {
    pub(super) label: String,
    pub(super) slot: Slot,
    pub(super) dtype: DType,
    pub(super) shape: PartialShape,
}

impl Input {
    pub(super) fn check(&self, value: &Tensor) -> Result<()> {
        let Self { label, dtype, shape, .. } = self;
        if value.dtype() != *dtype {
            return Err(invalid!("{label} must have dtype {dtype}, not {}", value.dtype()));
        }
        if !shape.admits(value.shape()) {
            return Err(invalid!("{label} must have shape {shape}, not {}", value.shape()));
        }
        Ok(())
    }
}

pub(super) struct Step {
    pub(super) node: String,
    pub(super) op: &'static str,
    pub(super) action: Action,
    pub(super) inputs: Vec<Slot>,
    /// The tokens of the nodes that must run first.
    pub(super) guards: Vec<Slot>,
    pub(super) outputs: Vec<Slot>,
    /// Where to leave a token, if any node waits for this one.
    pub(super) token: Option<Slot>,
    /// The slots that no later step reads.
    pub(super) releases: Vec<Slot>,
}

impl Step {
    pub(super) fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().chain(&self.guards).copied()
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = Slot> {
        self.outputs.iter().copied().chain(self.token)
    }
}

pub(super) enum Action {
    Kernel(Box<Kernel>),
    Constant(Tensor),
    /// Passes the inputs on.
    Forward,
    Switch,
    Merge,
    Frame(Loop),
    /// A call, and the types that its results must have.
    Call(Callee, Vec<DType>),
}

pub(super) struct Kernel {
    pub(super) op: &'static OpDef,
    pub(super) attrs: Attrs,
    /// The op's metrics, and the node's time in nanoseconds.
    pub(super) metrics: Option<(Arc<OpMetrics>, CounterCell)>,
}

pub(super) enum Callee {
    Function(String),
    If { then: String, otherwise: String },
    Case(Vec<String>),
    While { cond: String, body: String },
}

/// The steps of one frame, which repeat while any value is carried over.
pub(super) struct Loop {
    pub(super) steps: Vec<Step>,
    /// For each `NextIteration`, the slot that it writes and the one that the next iteration reads.
    pub(super) carried: Vec<(Slot, Slot)>,
}

/// Lists each step's node and op, with a loop's steps in its place.
pub(super) fn describe(steps: &[Step], list: &mut Vec<(String, &'static str)>) {
    for step in steps {
        match &step.action {
            Action::Frame(body) => describe(&body.steps, list),
            _ => list.push((step.node.clone(), step.op)),
        }
    }
}
