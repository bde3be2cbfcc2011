//! Joins connected elementwise ops, and sums along the last axis, into one program.
//!
//! That covers a layer norm, however it is spelled. A program of one tensor, such as GELU or swish, becomes the
//! activation of the layer that makes that tensor.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tensorweir_kernels::program::{Binary, Step, Unary};

use super::steps_of;
use crate::graph::infer::Inference;
use crate::graph::{Node, NodeId, Output};
use crate::op::Attrs;
use crate::ops::fused::{binary_named, encode_program, unary_named};
use crate::optimize::layer::has_channels_last;
use crate::optimize::sweep::Sweep;
use crate::{DType, PartialShape};

/// The values of more nodes would not stay in the first-level cache.
const MAX_NODES: usize = 24;

/// What a node does, in a program's terms.
#[derive(Clone, Copy)]
enum Work {
    Unary(Unary),
    Binary(Binary),
    Cube,
    LeakyRelu(f32),
    Sum,
    Mean,
}

impl Work {
    fn of(sweep: &Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<Self> {
        let node =
            Some(sweep.node(id)).filter(|node| node.control.is_empty() && !sweep.facts(id).is_awaited)?;
        let result = inference.outputs(id)?.first().filter(|result| result.dtype == DType::F32)?;
        match node.op() {
            "BiasAdd" => has_channels_last(node).then_some(Self::Binary(Binary::Add)),
            "Pow" => match sweep.scalar(node.inputs[1])? {
                2.0 => Some(Self::Unary(Unary::Square)),
                3.0 => Some(Self::Cube),
                _ => None,
            },
            "LeakyRelu" => node
                .attrs
                .float("alpha")
                .ok()
                .filter(|&alpha| alpha > 0.0 && alpha <= 1.0)
                .map(Self::LeakyRelu),
            op @ ("Sum" | "Mean") => {
                let [axis] = *sweep.constant(node.inputs[1])?.to_indices().ok()? else { return None };
                let is_last = axis == -1 || result.shape.rank().is_some_and(|rank| axis + 1 == rank as i64);
                // Each step of a program that sums holds a whole row, so only short rows may be summed in one.
                let length = (*inference.inputs(&sweep.item.graph, id)?.first()?.shape.dims()?.last()?)?;
                (is_last && length <= 1 << 16 && node.attrs.bool("keep_dims").ok()?)
                    .then_some(if op == "Sum" { Self::Sum } else { Self::Mean })
            }
            op => unary_named(op).map(Self::Unary).or_else(|| binary_named(op).map(Self::Binary)),
        }
    }

    /// The inputs that are values, and not settings.
    fn operands(self, node: &Node) -> &[Output] {
        &node.inputs[..if matches!(self, Self::Binary(_)) { 2 } else { 1 }]
    }
}

pub(in crate::optimize) fn run(sweep: &mut Sweep<'_>) {
    let (mut inference, mut free) = (sweep.inference(), BTreeMap::new());
    sweep.each(|sweep, id| {
        inference.visit(&sweep.item.graph, id).ok()?;
        free.insert(id, Work::of(sweep, &inference, id)?).map(drop)
    });
    // From the last node backwards, so that each group is as large as it can be.
    while let Some(root) = free.pop_last() {
        let group = grow(sweep, &inference, root, &mut free);
        let (inputs, steps) = compile(sweep, &group);
        let reads = |input: Output| {
            group
                .iter()
                .flat_map(|(&id, work)| work.operands(sweep.node(id)))
                .filter(|&&own| own == input)
                .count()
        };
        let reduces = steps.iter().any(|step| matches!(step, Step::Sum(_) | Step::Mean(_)));
        match inputs[..] {
            [layer]
                if !reduces
                    && steps_of(sweep.node(layer.node)).is_some()
                    && sweep.facts(layer.node).uses == reads(layer) =>
            {
                sweep.set(layer.node, "activation", encode_program(&steps));
                sweep.absorb(root.0, layer.node);
            }
            [_, ..] if group.len() > 1 => {
                let attrs = Attrs::new()
                    .with("num_args", inputs.len() as i64)
                    .with("program", encode_program(&steps));
                let node = sweep.node_mut(root.0);
                (node.op, node.inputs, node.attrs) = ("_FusedElementwise".to_owned(), inputs, attrs);
            }
            _ => {}
        }
    }
}

/// `root`, with the free nodes that nothing outside the group reads.
fn grow(
    sweep: &Sweep<'_>,
    inference: &Inference<'_>,
    root: (NodeId, Work),
    free: &mut BTreeMap<NodeId, Work>,
) -> BTreeMap<NodeId, Work> {
    let shape = |id| inference.outputs(id).and_then(<[_]>::first).map(|result| &result.shape);
    let (mut group, mut reads, mut joining) = (BTreeMap::new(), HashMap::default(), vec![root]);
    while let Some((id, work)) = joining.pop() {
        group.insert(id, work);
        for input in work.operands(sweep.node(id)) {
            let reads = reads.entry(input.node).or_insert(0);
            *reads += 1;
            let is_repeated =
                shape(input.node).zip(shape(root.0)).is_some_and(|(own, root)| has_fewer_rows(own, root));
            if *reads == sweep.facts(input.node).uses
                && !is_repeated
                && group.len() + joining.len() < MAX_NODES
            {
                joining.extend(free.remove_entry(&input.node));
            }
        }
    }
    group
}

/// A program would compute such a value again for each row that it is stretched over.
fn has_fewer_rows(own: &PartialShape, root: &PartialShape) -> bool {
    let (Some(own), Some(root)) = (own.dims(), root.dims()) else { return false };
    let own = own.iter().rev().chain(std::iter::repeat(&Some(1)));
    root.iter().rev().zip(own).skip(1).any(|(&root, &own)| own == Some(1) && root != Some(1))
}

/// The inputs and the steps of a group. Scalar constants are part of the program.
fn compile(sweep: &Sweep<'_>, group: &BTreeMap<NodeId, Work>) -> (Vec<Output>, Vec<Step>) {
    let mut inputs = Vec::new();
    for input in group.iter().flat_map(|(&id, work)| work.operands(sweep.node(id))) {
        if !group.contains_key(&input.node) && sweep.scalar(*input).is_none() && !inputs.contains(input) {
            inputs.push(*input);
        }
    }
    let mut values: HashMap<_, _> = inputs.iter().copied().zip(0..).collect();
    let mut steps = Vec::new();
    let mut push = |step| {
        steps.push(step);
        inputs.len() + steps.len() - 1
    };
    for (&id, &work) in group {
        let operands = work.operands(sweep.node(id)).iter().map(|&input| {
            *values
                .entry(input)
                .or_insert_with(|| push(Step::Constant(sweep.scalar(input).unwrap_or_default())))
        });
        let operands: Vec<_> = operands.collect();
        let x = operands[0];
        let step = match work {
            Work::Unary(function) => Step::Unary(function, x),
            Work::Binary(function) => Step::Binary(function, x, operands[1]),
            Work::Cube => Step::Binary(Binary::Mul, push(Step::Unary(Unary::Square, x)), x),
            Work::LeakyRelu(alpha) => {
                let alpha = push(Step::Constant(alpha));
                Step::Binary(Binary::Maximum, x, push(Step::Binary(Binary::Mul, x, alpha)))
            }
            Work::Sum => Step::Sum(x),
            Work::Mean => Step::Mean(x),
        };
        values.insert(id.output(0), push(step));
    }
    (inputs, steps)
}
