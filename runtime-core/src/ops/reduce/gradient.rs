//! The gradients of reductions. They need the input's rank and the axes, but not the lengths.

use smallvec::SmallVec;

use super::fold::{reduced_axes, remaining};
use crate::error::invalid;
use crate::op::{Attrs, Backward};
use crate::{Axes, Context, DType, Handle, Result, Shape, Tensor};

type Gradients = Result<Vec<Option<Handle>>>;

fn reduced(op: &Backward<'_>) -> Result<SmallVec<[bool; 8]>> {
    let rank = op.inputs[0].shape().rank().ok_or_else(|| invalid!("the gradient needs the input's rank"))?;
    reduced_axes(op.inputs[1].tensor()?, rank)
}

/// The reduced axes, in ascending order.
fn axes(op: &Backward<'_>) -> Result<Vec<i32>> {
    Ok((0..).zip(reduced(op)?).filter_map(|(axis, reduced)| reduced.then_some(axis)).collect())
}

/// Makes a value that is shaped like the output broadcast against the input.
fn with_kept_axes(cx: &Context, op: &Backward<'_>, y: &Handle) -> Result<Handle> {
    if op.attrs.bool("keep_dims")? || y.shape().rank() == Some(0) {
        return Ok(y.clone());
    }
    match op.inputs[0].shape().to_shape() {
        Some(shape) => cx.reshape(y, remaining(shape.dims(), &reduced(op)?, Some(1)).collect::<Shape>()),
        None => axes(op)?.into_iter().try_fold(y.clone(), |y, axis| cx.expand_dims(y, axis.into())),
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
        for axis in axes(op)? {
            for reverse in [false, true] {
                let attrs = Attrs::new().with("exclusive", true).with("reverse", reverse);
                dx = cx.mul(dx, cx.execute_one("Cumprod", &[&rest, &Tensor::scalar(axis).into()], attrs)?)?;
            }
            rest = cx.prod(rest, Axes::keep(axis))?;
        }
        Ok(Some(dx))
    })
}
