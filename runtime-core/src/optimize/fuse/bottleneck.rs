//! Joins a pointwise convolution with the depthwise one that alone reads it.

use crate::optimize::layer::{CONV, DEPTHWISE};
use crate::optimize::sweep::Sweep;

pub(in crate::optimize) fn run(sweep: &mut Sweep<'_>) {
    sweep.each(|sweep, id| {
        let (DEPTHWISE, &[between, filter, bias]) = (sweep.node(id).op(), sweep.node(id).inputs()) else {
            return None;
        };
        let first = sweep.node(between.node);
        let (CONV, &[images, first_filter, first_bias], []) = (first.op(), first.inputs(), first.control())
        else {
            return None;
        };
        let is_pointwise = matches!(sweep.constant(first_filter)?.shape().dims(), [1, 1, _, _])
            && first.attrs.ints("strides").ok()? == [1; 4]
            && first.attrs.string("padding").ok()? != "EXPLICIT"
            && first.attrs.bool("is_ungrouped").ok()?;
        let keeps_channels = matches!(sweep.constant(filter)?.shape().dims(), [_, _, _, 1]);
        if !is_pointwise || !keeps_channels || !sweep.is_private(between, id) {
            return None;
        }
        let [steps, activation] =
            ["fused_ops", "activation"].map(|name| first.attrs.strings(name).unwrap_or_default().to_vec());
        sweep.set(id, "first_ops", steps);
        sweep.set(id, "first_activation", activation);
        let node = sweep.node_mut(id);
        (node.op, node.inputs) =
            ("_FusedBottleneck".to_owned(), vec![images, first_filter, first_bias, filter, bias]);
        Some(())
    });
}
