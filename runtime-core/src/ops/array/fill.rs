//! Ops that make a tensor from a few numbers.

use super::known::{ANY, planned, scalar, shape_in, sizes, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec, same_shape};
use crate::ops::cast::cast;
use crate::tensor::{Number, allocate, axis, dispatch, filled};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static ZEROS_LIKE: OpDef = OpDef::new("ZerosLike", same_shape, zeros)
    .with_inputs(&[Arg::typed("x", "T")])
    .with_outputs(&[Arg::typed("y", "T")])
    .with_attrs(&[ANY]);

pub(super) static ONES_LIKE: OpDef = OpDef::new("OnesLike", same_shape, ones)
    .with_inputs(&[Arg::typed("x", "T")])
    .with_outputs(&[Arg::typed("y", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::PRIMITIVES_OR_COMPLEX)]);

pub(super) static FILL: OpDef = OpDef::new("Fill", fill_shape, fill)
    .with_inputs(&[Arg::typed("dims", "index_type"), Arg::typed("value", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("index_type")])
    .with_gradient(fill_gradient);

pub(super) static RANGE: OpDef = OpDef::new("Range", range_shape, range)
    .with_inputs(&[Arg::typed("start", "Tidx"), Arg::typed("limit", "Tidx"), Arg::typed("delta", "Tidx")])
    .with_outputs(&[Arg::typed("output", "Tidx")])
    .with_attrs(&[AttrDef::dtype("Tidx", DType::NUMBERS).or(|| DType::I32.into())]);

pub(super) static ONE_HOT: OpDef = OpDef::new("OneHot", one_hot_shape, one_hot)
    .with_inputs(&[
        Arg::typed("indices", "TI"),
        Arg::fixed("depth", DType::I32),
        Arg::typed("on_value", "T"),
        Arg::typed("off_value", "T"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[
        AttrDef::int("axis").or(|| (-1_i64).into()),
        ANY,
        AttrDef::dtype("TI", DType::INTEGERS).or(|| DType::I64.into()),
    ]);

/// `value`, which has one element, all over `shape`.
pub(super) fn repeated(value: &Tensor, shape: Shape) -> Result<Tensor> {
    dispatch!(any value.dtype(), T => {
        let values = filled(&shape, value.to_scalar::<T>()?)?;
        Tensor::new(shape, values)
    })
}

fn zeros(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([Tensor::zeros(inputs[0].dtype(), inputs[0].shape().clone())?].into())
}

fn ones(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([repeated(&cast(&Tensor::scalar(1), inputs[0].dtype())?, inputs[0].shape().clone())?].into())
}

fn fill_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "value")?;
    Ok(vec![shape_in(&inputs[0])?])
}

fn fill(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([repeated(inputs[1], planned(fill_shape, attrs, inputs)?)?].into())
}

fn fill_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    op.each(|_| cx.sum(op.dy()?, ..).map(Some))
}

fn range_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs.iter().zip(["start", "limit", "delta"]).try_for_each(|(input, name)| scalar(input, name))?;
    let (Some(start), Some(limit), Some(delta)) = (&inputs[0].value, &inputs[1].value, &inputs[2].value)
    else {
        return Ok(vec![PartialShape::of_rank(1)]);
    };
    let length = dispatch!(number start.dtype(), T => steps::<T>(start.to_scalar()?, limit.to_scalar()?, delta.to_scalar()?))?;
    Ok(vec![PartialShape::new([Some(length)])])
}

fn steps<T: Number>(start: T, limit: T, delta: T) -> Result<usize> {
    let zero = T::default();
    let count = if !(delta > zero && start <= limit || delta < zero && start >= limit) {
        None
    } else if T::DTYPE.is_float() {
        // Rounded at each step as the type itself would be, which decides whether `limit` is reached.
        let rounded = |value: f64| T::from_f64(value).cast::<f64>();
        let count =
            rounded(rounded(limit.cast::<f64>() - start.cast::<f64>()) / delta.cast::<f64>()).abs().ceil();
        (count < i64::MAX as f64).then_some(count as usize)
    } else {
        let span = limit.cast::<i64>().abs_diff(start.cast());
        usize::try_from(span.div_ceil(delta.cast::<i64>().unsigned_abs())).ok()
    };
    count.ok_or_else(|| invalid!("steps of {delta:?} do not lead from {start:?} to {limit:?}"))
}

fn range(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(range_shape, attrs, inputs)?;
    Ok([dispatch!(number inputs[0].dtype(), T => progression::<T>(inputs[0].to_scalar()?, inputs[2].to_scalar()?, shape))?].into())
}

fn progression<T: Number>(start: T, delta: T, shape: Shape) -> Result<Tensor> {
    let (mut out, steps) = (allocate::<T>(&shape)?, 0..shape.elements()? as i64);
    if T::DTYPE.is_float() {
        let travelled = |step| T::from_f64(step as f64 * delta.cast::<f64>()).cast::<f64>();
        out.extend(steps.map(|step| T::from_f64(start.cast::<f64>() + travelled(step))));
    } else {
        out.extend(steps.map(|step| T::from_i64(step.wrapping_mul(delta.cast()).wrapping_add(start.cast()))));
    }
    Tensor::new(shape, out)
}

fn one_hot_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs[1..]
        .iter()
        .zip(["depth", "on_value", "off_value"])
        .try_for_each(|(input, name)| scalar(input, name))?;
    let depth =
        inputs[1].value.as_ref().map(|depth| sizes(depth, "depth")).transpose()?.map(|depth| depth[0]);
    let Some(dims) = inputs[0].shape.dims() else { return unranked() };
    let at = axis(attrs.int("axis")?, dims.len() + 1)?;
    Ok(vec![PartialShape::new([&dims[..at], &[depth], &dims[at..]].concat())])
}

fn one_hot(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(one_hot_shape, attrs, inputs)?;
    let at = axis(attrs.int("axis")?, shape.rank())?;
    let (depth, inner) = (shape.dims()[at], shape.dims()[at + 1..].iter().product::<usize>());
    let mut out = repeated(inputs[3], shape)?;
    let indices = inputs[0].to_indices()?;
    // An index outside the depth leaves its row cold.
    let hot = indices.iter().enumerate().filter(|&(_, &index)| (index as usize) < depth);
    let hot = hot.map(|(at, &index)| (at / inner * depth + index as usize) * inner + at % inner);
    dispatch!(any out.dtype(), T => {
        let (values, on) = (out.make_mut::<T>()?, inputs[2].to_scalar::<T>()?);
        hot.for_each(|at| values[at].clone_from(&on));
    });
    Ok([out].into())
}
