//! Replaces the reshapes that `tf.tensordot` puts around a product with one batched product.
//!
//! That is how Keras applies a dense layer to a sequence. The reshapes cost little themselves, but would keep the bias
//! and the activation from being fused.

use super::sweep::Sweep;
use crate::graph::infer::Inference;
use crate::graph::{NodeId, Output};
use crate::op::Attrs;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    let mut inference = sweep.inference();
    sweep.each(|sweep, id| {
        if let Some(inputs) = factors(sweep, &inference, id) {
            let node = sweep.node_mut(id);
            (node.op, node.inputs, node.attrs) = ("BatchMatMulV2".to_owned(), inputs.into(), Attrs::new());
        }
        inference.visit(&sweep.item.graph, id).ok()
    });
}

/// `x` and `weights`, if the node is `reshape(reshape(x) @ weights)` and keeps all axes of `x` but the last.
fn factors(sweep: &Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<[Output; 2]> {
    let [product, shape] = inputs_of(sweep, id.output(0), "Reshape")?;
    let [flat, weights] = inputs_of(sweep, product, "MatMul").filter(|_| sweep.is_private(product, id))?;
    let is_transposed = |flag| sweep.node(product.node).attrs.bool(flag).unwrap_or(false);
    let ([x, _], &[depth, columns]) =
        (inputs_of(sweep, flat, "Reshape")?, sweep.constant(weights)?.shape().dims())
    else {
        return None;
    };
    let known = inference.spec(&sweep.item.graph, x)?.shape;
    let (&last, outer) = known.dims()?.split_last().filter(|(_, outer)| !outer.is_empty())?;
    let keeps_axes = match sweep.constant(shape) {
        // One length may be left for the reshape to work out, which it does from the same number of rows.
        Some(shape) => {
            let lengths: Vec<_> =
                shape.to_indices().ok()?.iter().map(|&length| usize::try_from(length).ok()).collect();
            let is_same = |(own, wanted): (&Option<usize>, &Option<usize>)| wanted.is_none() || own == wanted;
            lengths.split_last().is_some_and(|(&width, rows)| {
                width == Some(columns)
                    && last == Some(depth)
                    && rows.len() == outer.len()
                    && outer.iter().zip(rows).all(is_same)
            })
        }
        None => is_outer_shape(sweep, shape, x, outer.len(), columns).is_some(),
    };
    (keeps_axes && !is_transposed("transpose_a") && !is_transposed("transpose_b")).then_some([x, weights])
}

/// Whether `shape` is computed as the first `count` lengths of `x`, followed by `columns`.
fn is_outer_shape(sweep: &Sweep<'_>, shape: Output, x: Output, count: usize, columns: usize) -> Option<()> {
    let [outer, last, _] = inputs_of(sweep, shape, "ConcatV2")?;
    let [lengths, axes, _] = inputs_of(sweep, outer, "GatherV2")?;
    let is_first = sweep.constant(axes)?.to_indices().ok()?.iter().copied().eq(0..count as i64);
    let ends_so = *sweep.constant(last)?.to_indices().ok()? == [columns as i64];
    (inputs_of(sweep, lengths, "Shape")? == [x] && is_first && ends_so).then_some(())
}

fn inputs_of<const N: usize>(sweep: &Sweep<'_>, output: Output, op: &str) -> Option<[Output; N]> {
    let node = Some(sweep.node(output.node)).filter(|node| node.op == op && node.control.is_empty())?;
    node.inputs().try_into().ok()
}
