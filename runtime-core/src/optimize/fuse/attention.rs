//! Finds a product, a softmax and a product, with any scale, mask and transposes around them.
//!
//! Models spell the products as `BatchMatMulV2` or as `Einsum`. Both are read as labels on axes, as in an equation.

use crate::DType;
use crate::graph::infer::Inference;
use crate::graph::{NodeId, Output};
use crate::op::Attrs;
use crate::optimize::sweep::Sweep;

const ATTENTION: &str = "_FusedAttention";

type Labels = [u8; 4];

/// A factor of rank 4, with a label for each axis.
#[derive(Clone, Copy)]
struct Factor {
    source: Output,
    labels: Labels,
}

impl Factor {
    /// Which axes have these labels. It looks through a transpose, which is then only a matter of strides.
    fn arranged(mut self, sweep: &Sweep<'_>, wanted: Labels) -> Option<(Output, [i64; 4])> {
        if let Some((source, order)) = transpose(sweep, self.source.node) {
            let labels = self.labels;
            order.into_iter().zip(labels).for_each(|(axis, label)| self.labels[axis] = label);
            self.source = source;
        }
        let [a, b, c, d] = wanted.map(|label| self.labels.iter().position(|&own| own == label));
        Some((self.source, [a?, b?, c?, d?].map(|axis| axis as i64)))
    }
}

pub(in crate::optimize) fn run(sweep: &mut Sweep<'_>) {
    let mut inference = sweep.inference();
    sweep.each(|sweep, id| {
        inference.visit(&sweep.item.graph, id).ok()?;
        join_heads(sweep, id).or_else(|| fuse(sweep, &inference, id))
    });
}

/// Takes over the transpose that puts the heads of each query side by side.
fn join_heads(sweep: &mut Sweep<'_>, id: NodeId) -> Option<()> {
    let (source, [0, 2, 1, 3]) = transpose(sweep, id)? else { return None };
    let node =
        Some(sweep.node(source.node)).filter(|node| node.op == ATTENTION && sweep.is_private(source, id))?;
    let joins_heads = !node.attrs.bool("joins_heads").ok()?;
    sweep.set(source.node, "joins_heads", joins_heads);
    sweep.absorb(id, source.node);
    Some(())
}

/// `id` is the second product.
fn fuse(sweep: &mut Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<()> {
    let ([weights, value], result) = product(sweep, inference, id)?;
    let softmax = sweep.node(weights.source.node);
    let ("Softmax", &[logits], true) = (softmax.op(), softmax.inputs(), sweep.is_private(weights.source, id))
    else {
        return None;
    };
    let [batch, head, row, column] = weights.labels;
    let width = Some(result[3]).filter(|width| !weights.labels.contains(width))?;
    let joins_heads =
        [[batch, head, row, width], [batch, row, head, width]].iter().position(|&order| order == result)?
            == 1;
    let value = value.arranged(sweep, [batch, head, column, width])?;

    let scaled = |logits| scores(sweep, inference, logits, weights.source.node);
    let sum = sweep.node(logits.node);
    let ((factors, [batch, head, row, column], scale), mask) = match (sum.op(), sum.inputs()) {
        ("Add" | "AddV2", &[x, y])
            if sweep.is_private(logits, weights.source.node) && sum.control.is_empty() =>
        {
            [(x, y), (y, x)].into_iter().find_map(|(scores, mask)| Some((scaled(scores)?, Some(mask))))?
        }
        _ => (scaled(logits)?, None),
    };
    let [query, key] = if factors[0].labels.contains(&row) { factors } else { [factors[1], factors[0]] };
    let depth = *query.labels.iter().find(|label| ![batch, head, row, column].contains(label))?;
    let (query, key) = (
        query.arranged(sweep, [batch, head, row, depth])?,
        key.arranged(sweep, [batch, head, column, depth])?,
    );

    let inputs: Vec<_> = [query.0, key.0, value.0].into_iter().chain(mask).collect();
    let attrs =
        Attrs::new().with("num_args", inputs.len() as i64).with("axes", [query.1, key.1, value.1].concat());
    let node = sweep.node_mut(id);
    (node.op, node.inputs) = (ATTENTION.to_owned(), inputs);
    node.attrs = attrs.with("scale", scale).with("joins_heads", joins_heads);
    Some(())
}

/// The first product, and the constant that it is multiplied by on its way to `user`.
fn scores(
    sweep: &Sweep<'_>,
    inference: &Inference<'_>,
    mut output: Output,
    mut user: NodeId,
) -> Option<([Factor; 2], Labels, f32)> {
    let mut scale = 1.0;
    loop {
        let node = Some(sweep.node(output.node))
            .filter(|node| node.control.is_empty() && sweep.is_private(output, user))?;
        let (input, factor) = match (node.op(), node.inputs()) {
            ("Mul", &[x, y]) => {
                sweep.scalar(y).map(|factor| (x, factor)).or_else(|| Some((y, sweep.scalar(x)?)))?
            }
            ("Div" | "RealDiv", &[x, y]) => (x, sweep.scalar(y)?.recip()),
            _ => {
                return product(sweep, inference, output.node)
                    .map(|(factors, labels)| (factors, labels, scale));
            }
        };
        (output, user, scale) = (input, output.node, scale * factor);
    }
}

/// The factors of a `float32` product of rank 4, and the labels of its result. No label is twice on one tensor.
fn product(sweep: &Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<([Factor; 2], Labels)> {
    let node = sweep.node(id);
    let &[x, y] = node.inputs() else { return None };
    let is_set = |flag| node.attrs.bool(flag).unwrap_or(false);
    let terms = match node.op() {
        "BatchMatMulV2" => [
            if is_set("adj_x") { "abkm" } else { "abmk" },
            if is_set("adj_y") { "abnk" } else { "abkn" },
            "abmn",
        ],
        "Einsum" => {
            let (operands, result) = node.attrs.string("equation").ok()?.split_once("->")?;
            let (left, right) = operands.split_once(',')?;
            [left, right, result]
        }
        _ => return None,
    };
    let labels = |term: &str| {
        let is_plain = |labels: &Labels| {
            (0..4).all(|at| labels[at].is_ascii_alphabetic() && !labels[..at].contains(&labels[at]))
        };
        Labels::try_from(term.as_bytes()).ok().filter(is_plain)
    };
    let factor = |source, term| {
        inference
            .spec(&sweep.item.graph, source)
            .filter(|spec| spec.dtype == DType::F32 && spec.shape.rank() == Some(4))?;
        Some(Factor { source, labels: labels(term)? })
    };
    Some(([factor(x, terms[0])?, factor(y, terms[1])?], labels(terms[2])?))
}

/// The input and the order of a transpose of four axes.
fn transpose(sweep: &Sweep<'_>, id: NodeId) -> Option<(Output, [usize; 4])> {
    let node = sweep.node(id);
    let ("Transpose", &[source, order], []) = (node.op(), node.inputs(), node.control()) else { return None };
    let order = <[i64; 4]>::try_from(&sweep.constant(order)?.to_indices().ok()?[..]).ok()?;
    (0..4).all(|axis| order.contains(&axis)).then(|| (source, order.map(|axis| axis as usize)))
}
