//! Lets the kernels of a plan pack their constant weights, once.

use foldhash::HashMap;

use super::plan::{Action, Plan};

/// The graph keeps its own weights, so packed ones are a second copy. A larger model is not given one: its kernels
/// pack a piece at a time as they run, which is a little slower.
const MAX_WEIGHT_BYTES: usize = 192 << 20;

pub(super) fn run(plan: &mut Plan) {
    let (mut constants, mut bytes) = (HashMap::default(), 0);
    for (index, step) in plan.steps.iter().enumerate() {
        if let Action::Constant(value) = &step.action {
            bytes += value.nbytes();
            constants.insert(step.outputs[0], (index, 0));
        }
    }
    if bytes > MAX_WEIGHT_BYTES {
        return;
    }
    for slot in
        plan.steps.iter().flat_map(|step| step.reads()).chain(plan.results.iter().map(|&(_, slot)| slot))
    {
        constants.entry(slot).and_modify(|(_, readers)| *readers += 1);
    }
    for index in 0..plan.steps.len() {
        let step = &plan.steps[index];
        // Weights that something else reads, such as a tied embedding, stay as they are.
        if let (Action::Kernel(kernel), Some(&(source, 1))) =
            (&step.action, step.inputs.get(1).and_then(|slot| constants.get(slot)))
            && let Action::Constant(weights) = &plan.steps[source].action
            && let Some(prepared) = kernel.op.prepare(&kernel.attrs, weights)
        {
            plan.steps[source].action = Action::Constant(prepared);
        }
    }
}
