//! Removes identities, and control edges that order no effect.

use super::sweep::Sweep;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    sweep.each(|sweep, id| {
        let mut control = std::mem::take(&mut sweep.node_mut(id).control);
        control.retain(|&source| sweep.facts(source).has_effects);
        for source in &mut control {
            if let ("NoOp", &[only]) = (sweep.node(*source).op(), sweep.node(*source).control()) {
                *source = only;
            }
        }
        control.sort_unstable();
        control.dedup();
        sweep.node_mut(id).control = control;

        let node = sweep.node(id);
        let forwards = match (node.op(), node.inputs()) {
            (
                "Identity" | "StopGradient" | "PreventGradient" | "Snapshot" | "PlaceholderWithDefault",
                [_],
            ) => true,
            // Each of its outputs waits for all of its inputs.
            ("IdentityN", inputs) => inputs.len() == 1 || !sweep.facts(id).has_effects,
            _ => false,
        };
        if forwards && node.control.is_empty() {
            for (index, input) in node.inputs.clone().into_iter().enumerate() {
                sweep.replace(id.output(index), input);
            }
        }
        Some(())
    });
}
