//! Orders steps, makes each frame one step of its parent, and finds the last use of each slot.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::plan::{Action, Loop, Slot, Step};
use crate::Result;
use crate::error::invalid;
use crate::nesting::Depth;

pub(super) type FrameId = usize;
pub(super) const ROOT: FrameId = 0;

#[derive(Default)]
struct Frame {
    name: String,
    parent: FrameId,
    depth: Depth,
    steps: Vec<Step>,
    entered: Vec<Slot>,
    exited: Vec<Slot>,
    carried: Vec<(Slot, Slot)>,
    /// The slots that outlive an iteration.
    kept: HashSet<Slot>,
}

pub(super) struct Frames {
    /// Parents come before their children.
    all: Vec<Frame>,
    by_name: HashMap<(FrameId, String), FrameId>,
}

impl Frames {
    /// With room for `steps` in the root frame, since a list that grows leaves its old copies to the allocator.
    pub(super) fn new(depth: Depth, steps: usize) -> Self {
        let root = Frame { depth, steps: Vec::with_capacity(steps), ..Frame::default() };
        Self { all: vec![root], by_name: HashMap::default() }
    }

    pub(super) fn push(&mut self, frame: FrameId, step: Step) {
        self.all[frame].steps.push(step);
    }

    /// Notes an `Enter`, and returns the frame that it leads to.
    pub(super) fn enter(
        &mut self,
        parent: FrameId,
        name: &str,
        step: &Step,
        is_constant: bool,
    ) -> Result<FrameId> {
        let depth = self.all[parent].depth.deeper("loops")?;
        let id = *self.by_name.entry((parent, name.to_owned())).or_insert_with(|| {
            self.all.push(Frame { name: name.to_owned(), parent, depth, ..Frame::default() });
            self.all.len() - 1
        });
        self.all[id].entered.extend(step.writes());
        if is_constant {
            self.all[id].kept.extend(step.writes());
        }
        Ok(id)
    }

    /// Notes an `Exit`, and returns the frame that it leads to.
    pub(super) fn exit(&mut self, frame: FrameId, step: &Step) -> Result<FrameId> {
        let frame = self.of_loop(frame)?;
        frame.exited.extend(step.writes());
        frame.kept.extend(step.writes());
        Ok(frame.parent)
    }

    /// Notes a `NextIteration`.
    pub(super) fn carry(&mut self, frame: FrameId, from: Slot, to: Slot) -> Result<()> {
        let frame = self.of_loop(frame)?;
        frame.carried.push((from, to));
        frame.kept.insert(from);
        Ok(())
    }

    fn of_loop(&mut self, frame: FrameId) -> Result<&mut Frame> {
        if frame == ROOT { Err(invalid!("it is not inside a loop")) } else { Ok(&mut self.all[frame]) }
    }

    /// The steps of the root frame, which leave `results` in their slots.
    pub(super) fn finish(mut self, results: impl Iterator<Item = Slot>) -> Result<Vec<Step>> {
        self.all[ROOT].kept.extend(results);
        while let Some(frame) = self.all.pop() {
            let mut steps = sorted(frame.steps)?;
            release(&mut steps, frame.kept);
            let Some(parent) = self.all.get_mut(frame.parent) else { return Ok(steps) };
            parent.steps.push(Step {
                node: frame.name,
                op: "frame",
                action: Action::Frame(Loop { steps, carried: frame.carried }),
                inputs: frame.entered,
                guards: Vec::new(),
                outputs: frame.exited,
                token: None,
                releases: Vec::new(),
            });
        }
        Ok(Vec::new())
    }
}

/// Puts each step after those whose slots it reads, and otherwise keeps the order.
fn sorted(steps: Vec<Step>) -> Result<Vec<Step>> {
    let indexed = || steps.iter().enumerate();
    let writers: HashMap<_, _> =
        indexed().flat_map(|(index, step)| step.writes().map(move |slot| (slot, index))).collect();
    // Without loops they are in order already, and steps are large to move.
    if indexed().all(|(index, step)| step.reads().all(|slot| writers.get(&slot).is_none_or(|&at| at < index)))
    {
        return Ok(steps);
    }
    let (mut waits, mut readers) = (vec![0_usize; steps.len()], vec![Vec::new(); steps.len()]);
    for (index, step) in indexed() {
        for &writer in step.reads().filter_map(|slot| writers.get(&slot)) {
            waits[index] += 1;
            readers[writer].push(index);
        }
    }
    let mut ready: BinaryHeap<_> = (0..steps.len()).filter(|&index| waits[index] == 0).map(Reverse).collect();
    let (mut left, mut order): (Vec<_>, _) = (steps.into_iter().map(Some).collect(), Vec::new());
    while let Some(Reverse(index)) = ready.pop() {
        order.extend(left[index].take());
        for &reader in &readers[index] {
            waits[reader] -= 1;
            if waits[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    match left.into_iter().flatten().last() {
        Some(step) => Err(invalid!("`{}` waits for a loop that depends on its own result", step.node)),
        None => Ok(order),
    }
}

/// Has each slot that is not `kept` emptied by the last step that uses it.
fn release(steps: &mut [Step], mut kept: HashSet<Slot>) {
    for step in steps.iter_mut().rev() {
        step.releases = step.reads().chain(step.writes()).filter(|&slot| kept.insert(slot)).collect();
    }
}
