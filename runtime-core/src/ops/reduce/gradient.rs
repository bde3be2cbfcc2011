//! The gradients of reductions. What is not known of the shape or the axes is left to ops.

use smallvec::SmallVec;

use super::fold::{reduced_axes, remaining};
use crate::op::{Attrs, Backward};
use crate::{Axes, Context, DType, Handle, Result, Shape, Tensor};

type Gradients = Result<Vec<Option<Handle>>>;

/// Whether each axis is reduced, if the rank and the axes are known now.
fn known_mask(op: &Backward<'_>) -> Result<Option<SmallVec<[bool; 8]>>> {
    let known = op.inputs[1].as_ready().zip(op.inputs[0].shape().rank());
    known.map(|(axes, rank)| reduced_axes(axes, rank)).transpose()
}

fn listed(mask: &[bool]) -> impl Iterator<Item = i32> {
    (0..).zip(mask).filter_map(|(axis, reduced)| reduced.then_some(axis))
}

/// As [`known_mask`], computed by ops.
fn mask(cx: &Context, op: &Backward<'_>) -> Result<Handle> {
    let rank = cx.cast(cx.op("Rank", &[&op.inputs[0]])?, DType::I64)?;
    let axes = cx.floor_mod(cx.cast(cx.reshape(&op.inputs[1], [-1])?, DType::I64)?, cx.maximum(&rank, 1)?)?;
    let hits = cx.equal(cx.expand_dims(cx.range(0, &rank, 1)?, 1)?, axes)?;
    cx.op("Any", &[&hits, &Tensor::scalar(1).into()])
}

/// Makes a value that is shaped like the output broadcast against the input.
fn with_kept_axes(cx: &Context, op: &Backward<'_>, y: &Handle) -> Result<Handle> {
    if op.attrs.bool("keep_dims")? || y.shape().rank() == Some(0) {
        return Ok(y.clone());
    }
    match (known_mask(op)?, op.inputs[0].shape().to_shape()) {
        (Some(mask), Some(shape)) => {
            cx.reshape(y, remaining(shape.dims(), &mask, Some(1)).collect::<Shape>())
        }
        (Some(mask), None) => listed(&mask).try_fold(y.clone(), |y, axis| cx.expand_dims(y, axis.into())),
        (None, _) => cx.reshape(y, cx.select(mask(cx, op)?, 1, cx.shape(&op.inputs[0])?)?),
    }
}

fn spread(cx: &Context, op: &Backward<'_>, dy: &Handle) -> Result<Option<Handle>> {
    cx.broadcast_to(with_kept_axes(cx, op, dy)?, cx.shape(&op.inputs[0])?).map(Some)
}

pub(super) fn sum(cx: &Context, op: &Backward<'_>) -> Gradients {
    op.each(|_| spread(cx, op, op.dy()?))
}

pub(super) fn mean(cx: &Context, op: &Backward<'_>) -> Gradients {
    let (x, y) = (&op.inputs[0], &op.outputs[0]);
    op.each(|_| {
        // The share is found in double precision, since a count soon overflows `f16`.
        let share = match x.shape().to_shape().zip(y.shape().to_shape()) {
            Some((from, to)) => {
                cx.constant(to.elements()? as f64 / from.elements()?.max(1) as f64, x.dtype())?
            }
            None => {
                let size = |x: &Handle| cx.cast(cx.prod(cx.shape(x)?, 0)?, DType::F64);
                cx.cast(cx.div(size(y)?, cx.maximum(size(x)?, 1.0)?)?, x.dtype())?
            }
        };
        spread(cx, op, &cx.mul(op.dy()?, share)?)
    })
}

/// Elements that tie for the extreme share its gradient equally.
pub(super) fn extreme(cx: &Context, op: &Backward<'_>) -> Gradients {
    let x = &op.inputs[0];
    op.each(|_| {
        let chosen = cx.cast(cx.equal(x, with_kept_axes(cx, op, &op.outputs[0])?)?, x.dtype())?;
        let ties = cx.execute_one("Sum", &[&chosen, &op.inputs[1]], Attrs::new().with("keep_dims", true))?;
        cx.mul(cx.div(chosen, ties)?, with_kept_axes(cx, op, op.dy()?)?).map(Some)
    })
}

/// Each element gets the product of all the others, found without dividing so that zeros are safe.
pub(super) fn product(cx: &Context, op: &Backward<'_>) -> Gradients {
    op.each(|_| {
        let (mut dx, mut rest) = (with_kept_axes(cx, op, op.dy()?)?, op.inputs[0].clone());
        let Some(mask) = known_mask(op)? else {
            return cx.mul(dx, others_on_any_axes(cx, &rest, &mask(cx, op)?)?).map(Some);
        };
        for axis in listed(&mask) {
            dx = cx.mul(dx, others(cx, &rest, axis)?)?;
            rest = cx.prod(rest, Axes::keep(axis))?;
        }
        Ok(Some(dx))
    })
}

/// For each element, the product of the others along `axis`.
fn others(cx: &Context, x: &Handle, axis: i32) -> Result<Handle> {
    let scan = |reverse: bool| {
        let attrs = Attrs::new().with("exclusive", true).with("reverse", reverse);
        cx.execute_one("Cumprod", &[x, &Tensor::scalar(axis).into()], attrs)
    };
    cx.mul(scan(false)?, scan(true)?)
}

/// As [`others`], along all the axes in `mask`, which are moved to the front and made one.
fn others_on_any_axes(cx: &Context, x: &Handle, mask: &Handle) -> Result<Handle> {
    let before = |flags: &Handle| {
        cx.execute_one("Cumsum", &[flags, &Tensor::scalar(0).into()], Attrs::new().with("exclusive", true))
    };
    let (reduced, shape) = (cx.cast(mask, DType::I64)?, cx.shape(x)?);
    let behind = cx.add(before(&cx.sub(1, &reduced)?)?, cx.sum(&reduced, 0)?)?;
    let places = cx.select(mask, before(&reduced)?, behind)?;
    let moved = cx.transpose(x, cx.op("InvertPermutation", &[&places])?)?;
    let (rows, columns) =
        (cx.prod(cx.select(mask, &shape, 1)?, 0)?, cx.prod(cx.select(mask, 1, &shape)?, 0)?);
    let matrix = cx.reshape(&moved, cx.stack(&[&rows, &columns], 0)?)?;
    cx.transpose(cx.reshape_like(others(cx, &matrix, 0)?, &moved)?, places)
}
