//! `Slice`, and `StridedSlice`, which is NumPy's `x[...]`.

use super::backward::{first, like};
use super::known::{ANY, Dim, integers, planned, shape_in, sizes, unranked};
use super::strided::{Layout, read, write};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::axis;
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

const MASKS: [&str; 5] = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
pub(super) const STRIDED: &[AttrDef] = &[ANY, INDEX, mask(0), mask(1), mask(2), mask(3), mask(4)];
const INDEX: AttrDef = AttrDef::dtype("Index", DType::INDICES);

const fn mask(which: usize) -> AttrDef {
    AttrDef::int(MASKS[which]).or(|| 0_i64.into())
}

pub(super) static SLICE: OpDef = OpDef::new("Slice", slice_shape, slice)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("begin", "Index"), Arg::typed("size", "Index")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, INDEX])
    .with_gradient(slice_gradient);

pub(super) static STRIDED_SLICE: OpDef = OpDef::new("StridedSlice", strided_shape, strided)
    .with_inputs(&[
        Arg::typed("input", "T"),
        Arg::typed("begin", "Index"),
        Arg::typed("end", "Index"),
        Arg::typed("strides", "Index"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(STRIDED)
    .with_gradient(strided_gradient);

pub(super) static STRIDED_SLICE_GRAD: OpDef = OpDef::new("StridedSliceGrad", spread_shape, spread)
    .with_inputs(&[
        Arg::typed("shape", "Index"),
        Arg::typed("begin", "Index"),
        Arg::typed("end", "Index"),
        Arg::typed("strides", "Index"),
        Arg::typed("dy", "T"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(STRIDED)
    .with_gradient(spread_gradient);

fn slice_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let shape = &inputs[0].shape;
    let (Some(begin), Some(size)) = (integers(&inputs[1], "begin")?, integers(&inputs[2], "size")?) else {
        return Ok(vec![shape.rank().map_or_else(PartialShape::unknown, PartialShape::of_rank)]);
    };
    let misfit = || invalid!("cannot take size {size:?} at {begin:?} from {shape}");
    let dims =
        shape.with_rank(begin.len()).ok().filter(|dims| dims.len() == size.len()).ok_or_else(misfit)?;
    let length = |((dim, &begin), &size): ((Dim, &i64), &i64)| {
        let left = dim.map(|dim| (dim as i64).saturating_sub(begin));
        if begin < 0 || size < -1 || left.is_some_and(|left| left < size.max(0)) {
            return Err(misfit());
        }
        Ok(size.try_into().ok().or(left.map(|left| left as usize)))
    };
    Ok(vec![PartialShape::new(
        dims.into_iter().zip(&begin).zip(&size).map(length).collect::<Result<Vec<_>>>()?,
    )])
}

fn slice(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(slice_shape, attrs, inputs)?;
    let mut layout = Layout::of(inputs[0].shape().dims());
    for (at, start) in sizes(inputs[1], "begin")?.into_iter().enumerate() {
        layout.narrow(at, start, shape.dims()[at], 1);
    }
    Ok([read(inputs[0], &layout, shape)?].into())
}

fn slice_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, before) = (&op.inputs[0], &op.inputs[1]);
    first(op, |dy| {
        let after = cx.sub(&cx.sub(&like(cx, x, before)?, &like(cx, dy, before)?)?, before)?;
        cx.op("Pad", &[dy, &cx.stack(&[before, &after], 1)?])
    })
}

/// What an index expression takes from one axis.
struct Run {
    start: usize,
    length: usize,
    step: isize,
}

/// The run of each axis whose length is known, and the shape of the result. `bounds` are begin, end and strides.
fn select(attrs: &Attrs, dims: &[Dim], bounds: &[Spec]) -> Result<(Vec<Run>, PartialShape)> {
    let (begin, end, steps) =
        (integers(&bounds[0], "begin")?, integers(&bounds[1], "end")?, integers(&bounds[2], "strides")?);
    let Some(steps) = steps else { return Ok((Vec::new(), PartialShape::unknown())) };
    if [&begin, &end].into_iter().flatten().any(|bound| bound.len() != steps.len()) {
        return Err(invalid!(
            "`begin` {} and `end` {} must be as long as `strides` {steps:?}",
            bounds[0].shape,
            bounds[1].shape
        ));
    }
    let [open_begin, open_end, ellipsis, new_axis, shrink] = MASKS.map(|name| attrs.int(name));
    let (open_begin, open_end, ellipsis, new_axis, shrink) =
        (open_begin?, open_end?, ellipsis?, new_axis?, shrink?);
    if ellipsis.count_ones() > 1 {
        return Err(invalid!("`ellipsis_mask` {ellipsis} has more than one ellipsis"));
    }
    let has = |mask: i64, entry: usize| entry < 64 && mask >> entry & 1 == 1;
    let named = (0..steps.len()).filter(|&entry| !has(ellipsis | new_axis, entry)).count();
    let unnamed = dims
        .len()
        .checked_sub(named)
        .ok_or_else(|| invalid!("{named} indices are too many for rank {}", dims.len()))?;
    let all = |dim: Dim| dim.map(|length| Run { start: 0, length, step: 1 });

    let (mut runs, mut shape, mut rest) = (Vec::new(), Vec::new(), dims.iter().copied());
    for (entry, &step) in steps.iter().enumerate() {
        if has(ellipsis, entry) {
            runs.extend(rest.clone().take(unnamed).filter_map(all));
            shape.extend(rest.by_ref().take(unnamed));
            continue;
        }
        if has(new_axis, entry) {
            shape.push(Some(1));
            continue;
        }
        if step == 0 || step < 0 && has(shrink, entry) {
            return Err(invalid!("entry {entry} of `strides` cannot be {step}"));
        }
        let dim = rest.next().flatten();
        let [begin, end] = [&begin, &end].map(|bound| bound.as_ref().map(|bound| bound[entry]));
        if has(shrink, entry) {
            runs.extend(dim.zip(begin).map(|(dim, index)| single(dim, index)).transpose()?);
        } else {
            let bound =
                |open, value: Option<i64>| if has(open, entry) { Some(None) } else { value.map(Some) };
            let known = dim.zip(bound(open_begin, begin)).zip(bound(open_end, end));
            let run = known.map(|((dim, begin), end)| range(dim as i64, begin, end, step));
            shape.push(run.as_ref().map(|run| run.length));
            runs.extend(run);
        }
    }
    runs.extend(rest.clone().filter_map(all));
    Ok((runs, PartialShape::new(shape.into_iter().chain(rest))))
}

fn single(dim: usize, index: i64) -> Result<Run> {
    let start = axis(index, dim).map_err(|_| invalid!("index {index} is outside an axis of length {dim}"))?;
    Ok(Run { start, length: 1, step: 1 })
}

/// Python's `begin:end:step`.
fn range(dim: i64, begin: Option<i64>, end: Option<i64>, step: i64) -> Run {
    let (from, to) = if step > 0 { (0, dim) } else { (dim - 1, -1) };
    let clamped =
        |bound: i64| (if bound < 0 { bound + dim } else { bound }).clamp(from.min(to), from.max(to));
    let (begin, end) = (begin.map_or(from, clamped), end.map_or(to, clamped));
    let span = ((end - begin) * step.signum()).max(0) as u64;
    Run {
        start: begin.max(0) as usize,
        length: span.div_ceil(step.unsigned_abs()) as usize,
        step: step as isize,
    }
}

/// Where the selection lies in a tensor of shape `from`, and its own shape.
pub(super) fn locate(attrs: &Attrs, from: &Shape, bounds: &[&Tensor]) -> Result<(Layout, Shape)> {
    let dims: Vec<_> = from.dims().iter().copied().map(Some).collect();
    let (runs, shape) = select(attrs, &dims, &[0, 1, 2].map(|at| bounds[at].clone().into()))?;
    let mut layout = Layout::of(from.dims());
    for (at, run) in runs.into_iter().enumerate() {
        layout.narrow(at, run.start, run.length, run.step);
    }
    Ok((layout, shape.to_shape().ok_or_else(|| invalid!("the bounds leave the shape at {shape}"))?))
}

fn masks(attrs: &Attrs) -> Result<Attrs> {
    MASKS.into_iter().try_fold(Attrs::new(), |masks, name| Ok(masks.with(name, attrs.int(name)?)))
}

fn strided_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(dims) = inputs[0].shape.dims() else { return unranked() };
    Ok(vec![select(attrs, dims, &inputs[1..])?.1])
}

fn strided(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (layout, shape) = locate(attrs, inputs[0].shape(), &inputs[1..])?;
    Ok([read(inputs[0], &layout, shape)?].into())
}

fn strided_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let [x, begin, end, steps] = [0, 1, 2, 3].map(|at| &op.inputs[at]);
    first(op, |dy| {
        cx.execute_one("StridedSliceGrad", &[&like(cx, x, begin)?, begin, end, steps, dy], masks(op.attrs)?)
    })
}

fn spread_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![shape_in(&inputs[0])?])
}

fn spread(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (whole, dy) = (planned(spread_shape, attrs, inputs)?, inputs[4]);
    let (layout, shape) = locate(attrs, &whole, &inputs[1..])?;
    if shape != *dy.shape() {
        return Err(invalid!("the slice has shape {shape}, but `dy` has {}", dy.shape()));
    }
    let mut out = Tensor::zeros(dy.dtype(), whole)?;
    write(dy, &mut out, &layout)?;
    Ok([out].into())
}

fn spread_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let [begin, end, steps] = [1, 2, 3].map(|at| &op.inputs[at]);
    op.each(|_| cx.execute_one("StridedSlice", &[op.dy()?, begin, end, steps], masks(op.attrs)?).map(Some))
}
