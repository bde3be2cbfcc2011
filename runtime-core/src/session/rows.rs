//! Proves that a graph treats each row of its feeds alone, so that unrelated requests may share a run.
//!
//! Many graphs do not: they pad texts to the longest, subtract the mean of the batch, or count their calls. Two
//! things together make the proof. Each op must be of a kind that cannot move values along an axis whose length it
//! keeps. And shapes, inferred for a batch of one and for a large one, must show that the first axis keeps its
//! length. Whatever is not proved counts as mixing rows.

use std::iter;

use foldhash::HashMap;

use super::request;
use crate::graph::infer::{InferOptions, Inference};
use crate::graph::{Node, Output};
use crate::op::{AttrValue, OpRegistry, Spec};
use crate::optimize::Item;
use crate::{DType, PartialShape};

/// The proof holds for batches of up to this many rows. It is a prime, which no other length is likely to share.
pub const MAX_BATCH_ROWS: usize = 1021;

/// Stands in for the other open lengths, which are equal in requests that share a run. A prime too.
const OPEN_LENGTH: usize = 251;

/// They work on each element alone, on the later axes, or along an axis whose length they change.
const ROW_WISE: &str = "Abs Acos Add AddN AddV2 All Any ArgMax ArgMin AsString Asin Atan Atan2 AvgPool AvgPool3D \
    BatchMatMul BatchMatMulV2 BatchMatMulV3 BiasAdd BroadcastTo Bucketize Cast Ceil ClipByValue ConcatV2 Conv2D \
    Conv2DBackpropInput Conv3D Cos Cosh DepthToSpace DepthwiseConv2dNative Div DivNoNan Elu EnsureShape Equal Erf Erfc \
    Exp ExpandDims Expm1 FakeQuantWithMinMaxArgs Fill Floor FloorDiv FloorMod Greater GreaterEqual Identity IsFinite \
    IsNan LRN LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool MaxPool3D Maximum \
    Mean Min Minimum MirrorPad Mul MulNoNan Neg NotEqual OneHot OnesLike Pack Pad PadV2 Pow Prod RealDiv Reciprocal \
    Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Sinh \
    Softplus Softsign SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StaticRegexReplace \
    StopGradient StringLower StringStrip StringToHashBucketFast StringToHashBucketStrong StringToNumber Sub Sum Tan \
    Tanh Tile Transpose Unpack ZerosLike";

/// They have state, but only read it.
const READING: &str =
    "HashTableV2 LookupTableFindV2 LookupTableSizeV2 ReadVariableOp ResourceGather VarHandleOp";

/// They only pick and multiply lengths. So a result that is the same for both batches is the same for all.
const ON_LENGTHS: &str =
    "Cast ConcatV2 ExpandDims GatherV2 Identity Mul Pack Prod Reshape Slice StridedSlice Unpack";

/// Their later inputs say what shape the result has, and nothing of its values. For `Fill` it is the first.
const SHAPING: &str = "BroadcastTo Reshape Slice StridedSlice Tile";

/// How a tensor depends on the batch.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Not at all.
    Shared,
    /// Each row of the feeds gives this many entries of its first axis, and no others.
    Rows(usize),
    /// It holds lengths, some of which grow with the batch.
    Lengths,
}

/// Whether joining feeds along their first axis joins the fetches along theirs. Calls must have been inlined.
pub(super) fn are_independent(item: &Item, ops: &OpRegistry) -> bool {
    prove(item, ops).is_some()
}

fn prove(item: &Item, ops: &OpRegistry) -> Option<()> {
    let [single, batch] =
        [infer(item, ops, 1, Some(OPEN_LENGTH))?, infer(item, ops, MAX_BATCH_ROWS, Some(OPEN_LENGTH))?];
    let open = infer(item, ops, MAX_BATCH_ROWS, None)?;
    let mut kinds: HashMap<Output, Kind> = item.feeds.iter().map(|&feed| (feed, Kind::Rows(1))).collect();
    for id in request::needed(item).into_iter().filter(|id| !item.feeds.contains(&id.output(0))) {
        let node = &item.graph[id];
        let calls =
            node.attrs.iter().any(|(_, value)| matches!(value, AttrValue::Func(_) | AttrValue::Funcs(_)));
        if calls || (ops.get(&node.op).ok()?.is_stateful() && !is_in(READING, node)) {
            return None;
        }
        let inputs: Vec<_> =
            node.inputs.iter().map(|input| kinds.get(input).copied()).collect::<Option<_>>()?;
        let specs = batch.inputs(&item.graph, id)?;
        for (index, (small, large)) in iter::zip(single.outputs(id)?, batch.outputs(id)?).enumerate() {
            // One stand-in does not speak for all lengths: a slice stops short at the end of a short row, and a
            // reshape then fills it up from the next. So the first axis must be known whatever the others are.
            let first = open.outputs(id)?.get(index)?.shape.dims().and_then(|dims| *dims.first()?);
            let holds =
                |kind: &Kind| !matches!(kind, Kind::Rows(each) if first != Some(each * MAX_BATCH_ROWS));
            // An output of no kind spoils the proof only if something reads it.
            kinds.extend(
                kind_of(node, &inputs, &specs, small, large)
                    .filter(holds)
                    .map(|kind| (id.output(index), kind)),
            );
        }
    }
    item.fetches.iter().all(|fetch| kinds.get(fetch) == Some(&Kind::Rows(1))).then_some(())
}

fn infer<'a>(item: &Item, ops: &'a OpRegistry, rows: usize, open: Option<usize>) -> Option<Inference<'a>> {
    let mut graph = item.graph.clone();
    for feed in &item.feeds {
        let node = graph.node_mut(feed.node);
        let (None, inner) = node.attrs.shape("shape").ok()?.dims()?.split_first()? else { return None };
        let dims = iter::once(Some(rows)).chain(inner.iter().map(|dim| dim.or(open)));
        node.attrs = node.attrs.clone().with("shape", PartialShape::new(dims));
    }
    let mut inference = Inference::new(ops, &[], InferOptions::default().aggressive_shape_inference(true));
    request::needed(item).into_iter().try_for_each(|id| inference.visit(&graph, id)).ok()?;
    Some(inference)
}

/// The kind of an output, which is `small` for one row and `large` for [`MAX_BATCH_ROWS`].
fn kind_of(node: &Node, inputs: &[Kind], specs: &[Spec], small: &Spec, large: &Spec) -> Option<Kind> {
    if inputs.iter().all(|&kind| kind == Kind::Shared) {
        return Some(Kind::Shared);
    }
    let mut rows =
        inputs.iter().filter_map(|&kind| if let Kind::Rows(each) = kind { Some(each) } else { None });
    let measures = is_in("Rank Shape ShapeN Size", node);
    let is_resized = small.shape != large.shape;
    if measures || (rows.clone().count() == 0 && !is_resized && is_in(ON_LENGTHS, node)) {
        // Picking by the size of the batch could pick anything.
        let picks_by_size =
            is_in("GatherV2 Prod Slice StridedSlice", node) && inputs[1..].contains(&Kind::Lengths);
        let is_constant = small.value.as_ref()? == large.value.as_ref()?;
        return (!picks_by_size).then_some(if is_constant { Kind::Shared } else { Kind::Lengths });
    }
    let takes_lengths =
        |input: usize| if node.op == "Fill" { input == 0 } else { input > 0 && is_in(SHAPING, node) };
    let misuses_lengths =
        inputs.iter().enumerate().any(|(at, &kind)| kind == Kind::Lengths && !takes_lengths(at));
    if misuses_lengths || !keeps_rows(node, inputs, specs)? {
        return None;
    }
    let (small, large) = (small.shape.to_shape()?, large.shape.to_shape()?);
    let ((&each, inner), (&all, large_inner)) = (small.dims().split_first()?, large.dims().split_first()?);
    let scales = each > 0 && each.checked_mul(MAX_BATCH_ROWS) == Some(all) && inner == large_inner;
    // Only a reshape may change how many entries a row has: a concatenation that did would interleave rows.
    (scales && (node.op == "Reshape" || rows.all(|given| given == each))).then_some(Kind::Rows(each))
}

/// Whether the op leaves rows apart, provided that its result has as many as its inputs.
fn keeps_rows(node: &Node, inputs: &[Kind], specs: &[Spec]) -> Option<bool> {
    let is_shared = |input: usize| inputs.get(input) == Some(&Kind::Shared);
    let only_first_varies = (1..inputs.len()).all(is_shared);
    Some(match node.op() {
        // These work along the last axis, which must not be the first.
        "LogSoftmax" | "Softmax" | "TopKV2" => only_first_varies && specs.first()?.shape.rank()? > 1,
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
            only_first_varies && !node.attrs.bool("is_training").ok()?
        }
        "GatherV2" | "ResourceGather" => {
            is_shared(0) || is_shared(1) || node.attrs.int("batch_dims").is_ok_and(|dims| dims > 0)
        }
        "LookupTableFindV2" => is_shared(0) && is_shared(2),
        "ParseExample" | "ParseExampleV2" => only_first_varies,
        "StridedSlice" => {
            let strides = specs.get(3)?.value.as_ref().filter(|strides| strides.dtype() == DType::I32)?;
            // Shapes do not show a begin that follows the size of the batch, nor an end that is cut to its axis.
            only_first_varies && strides.as_slice::<i32>().ok()?.iter().all(|&stride| stride > 0)
        }
        "Einsum" => {
            let (operands, result) = node.attrs.string("equation").ok()?.split_once("->")?;
            let leads = |labels: &str| labels.chars().next() == result.chars().next();
            operands.split(',').enumerate().all(|(input, labels)| is_shared(input) || leads(labels))
        }
        // A constant that is cut to the size of the batch would tell each row its position. A begin that follows
        // the size of the batch picks other values, in a result of the same shape.
        "Slice" => !is_shared(0) && is_shared(1),
        _ => is_in(ROW_WISE, node),
    })
}

fn is_in(ops: &str, node: &Node) -> bool {
    ops.split(' ').any(|op| op == node.op)
}
