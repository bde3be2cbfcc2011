//! The tapes and accumulators of a thread, and the hook that shows them each op.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use smallvec::SmallVec;

use super::forward::Tangents;
use super::identity::Id;
use super::node::{Node, TapeIds};
use super::rule::{Rule, is_trainable};
use super::tape::Recording;
use crate::op::{Attrs, OpDef};
use crate::{Context, Handle, Result};

thread_local! {
    /// Outermost first, which is the order of their ids.
    static RECORDERS: RefCell<Vec<Recorder>> = const { RefCell::new(Vec::new()) };
    /// The length of `RECORDERS`. With no destructor to register, reading it is a single load.
    static COUNT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone)]
pub(super) enum Recorder {
    Tape(Rc<Recording>),
    Accumulator(Rc<Tangents>),
}

type Recorders = SmallVec<[Recorder; 4]>;

/// What both kinds of recorder have.
pub(super) struct Switch {
    pub(super) id: Id,
    pauses: Cell<usize>,
}

impl Switch {
    pub(super) fn new() -> Self {
        Self { id: Id::next(), pauses: Cell::new(0) }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.pauses.get() > 0
    }

    /// Takes the recorder off its thread for good.
    pub(super) fn stop(&self) {
        // The list is gone only while the thread ends, when there is nothing to remove.
        let _ = RECORDERS.try_with(|recorders| {
            let mut recorders = recorders.borrow_mut();
            recorders.retain(|recorder| recorder.switch().id != self.id);
            COUNT.set(recorders.len());
        });
    }
}

impl Recorder {
    pub(super) fn start(self) {
        RECORDERS.with_borrow_mut(|recorders| {
            recorders.push(self);
            COUNT.set(recorders.len());
        });
    }

    fn switch(&self) -> &Switch {
        match self {
            Self::Tape(tape) => &tape.switch,
            Self::Accumulator(accumulator) => &accumulator.switch,
        }
    }
}

/// A copy, since recorders start and stop while others run.
fn select(wanted: impl Fn(&Switch) -> bool) -> Recorders {
    let copy = |recorders: &RefCell<Vec<Recorder>>| {
        recorders.borrow().iter().filter(|recorder| wanted(recorder.switch())).cloned().collect()
    };
    RECORDERS.try_with(copy).unwrap_or_default()
}

/// Hides ops from some tapes or accumulators until it is dropped.
#[must_use = "recording resumes when this is dropped"]
pub struct Pause(Recorders);

impl Pause {
    pub(super) fn of(wanted: impl Fn(Id) -> bool) -> Self {
        let recorders = select(|switch| wanted(switch.id));
        recorders.iter().for_each(|recorder| recorder.switch().pauses.update(|count| count + 1));
        Self(recorders)
    }

    pub(super) fn all() -> Self {
        Self::of(|_| true)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.iter().for_each(|recorder| recorder.switch().pauses.update(|count| count - 1));
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pause").field("recorders", &self.0.len()).finish()
    }
}

impl Context {
    /// Pauses every tape and accumulator that this thread has now. Those made later still record.
    pub fn pause_recording(&self) -> Pause {
        Pause::all()
    }
}

/// Whether a tape or an accumulator would take note of an op on any of these values.
pub(crate) fn is_followed<'a>(mut values: impl Iterator<Item = &'a Handle>) -> bool {
    let recorders = select(|switch| !switch.is_paused());
    values.any(|value| {
        recorders.iter().any(|recorder| match recorder {
            Recorder::Tape(tape) => tape.tracks(value),
            Recorder::Accumulator(accumulator) => value.identity().tangent(accumulator.switch.id).is_some(),
        })
    })
}

/// Shows an op that was just issued to this thread's tapes and accumulators.
#[inline]
pub(crate) fn record(
    cx: &Context,
    op: &'static OpDef,
    attrs: &Attrs,
    inputs: &[&Handle],
    outputs: &[Handle],
) -> Result<()> {
    if COUNT.get() == 0 { Ok(()) } else { record_rule(cx, &Rule::Op(op), attrs, inputs, outputs) }
}

pub(super) fn record_rule(
    cx: &Context,
    rule: &Rule,
    attrs: &Attrs,
    inputs: &[&Handle],
    outputs: &[Handle],
) -> Result<()> {
    if rule.is_constant() || !outputs.iter().any(|output| is_trainable(output.dtype())) {
        return Ok(());
    }
    // An output with an id is not new: a device passed on an input, or the result of ops that were
    // themselves recorded. It keeps the history and the tangents that it has.
    if outputs.iter().any(|output| output.identity().known_id().is_some()) {
        return Ok(());
    }
    let recorders = select(|switch| !switch.is_paused());
    let tapes: SmallVec<[&Recording; 4]> = recorders
        .iter()
        .filter_map(|recorder| match recorder {
            Recorder::Tape(tape) if inputs.iter().any(|input| tape.tracks(input)) => Some(&**tape),
            _ => None,
        })
        .collect();
    if !tapes.is_empty() {
        let ids: TapeIds = tapes.iter().map(|tape| tape.switch.id).collect();
        let node = Node::link(cx, ids, rule, attrs, inputs, outputs);
        tapes.iter().for_each(|tape| tape.push(&node));
    }
    // Tangents are computed from the outputs, so whatever is further out must know those first.
    recorders.iter().try_for_each(|recorder| match recorder {
        Recorder::Accumulator(accumulator) => accumulator.propagate(cx, rule, attrs, inputs, outputs),
        Recorder::Tape(_) => Ok(()),
    })
}
