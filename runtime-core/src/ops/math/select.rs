//! `Select`, `SelectV2` and `ClipByValue`: each output element is one of the inputs'.

use std::iter;

use super::arithmetic::{GREATER, LESSER};
use super::broadcast::Runs;
use super::elementwise::{CHEAP, Gradients, broadcast_shape, only_where};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, Backward, KernelFn, OpDef, Outputs, ShapeFn, Spec, same_shape};
use crate::tensor::{dispatch, filled};
use crate::{Context, DType, Element, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static SELECT: OpDef = selection("Select", rows_shape, select_rows)
    .with_gradient(|cx, op| gradient(op, "Select", cx, &cx.zeros_like(op.dy()?)?));
pub(super) static SELECT_V2: OpDef = selection("SelectV2", broadcast_shape, |_, inputs| select(inputs))
    .with_gradient(|cx, op| gradient(op, "SelectV2", cx, &cx.constant(0.0, op.dy()?.dtype())?));

const fn selection(name: &'static str, shape: ShapeFn, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] =
        &[Arg::fixed("condition", DType::Bool), Arg::typed("t", "T"), Arg::typed("e", "T")];
    const ATTRS: &[AttrDef] = &[AttrDef::dtype("T", DType::ALL)];
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUT).with_attrs(ATTRS)
}

const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

fn rows_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs[1].shape.merge(&inputs[2].shape)?])
}

/// The condition is a scalar, picks whole rows, or has the shape of both branches.
fn select_rows(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (condition, shape) = (inputs[0].shape(), inputs[1].shape());
    if shape != inputs[2].shape() {
        return Err(invalid!("`t` has shape {shape}, but `e` has shape {}", inputs[2].shape()));
    }
    if condition != shape && (condition.rank() > 1 || !shape.dims().starts_with(condition.dims())) {
        return Err(invalid!("a condition of shape {condition} cannot select from shape {shape}"));
    }
    let padded: Shape = condition.dims().iter().copied().chain(iter::repeat(1)).take(shape.rank()).collect();
    select(&[&inputs[0].reshape(padded)?, inputs[1], inputs[2]])
}

fn select(inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shapes = [0, 1, 2].map(|i| inputs[i].shape());
    let shape = shapes[0].broadcast(shapes[1])?.broadcast(shapes[2])?;
    Ok([dispatch!(any inputs[1].dtype(), T => pick::<T>(inputs, shape, shapes))?].into())
}

fn pick<T: Element>(inputs: &[&Tensor], shape: Shape, shapes: [&Shape; 3]) -> Result<Tensor> {
    let (condition, t, e) =
        (inputs[0].as_slice::<bool>()?, inputs[1].as_slice::<T>()?, inputs[2].as_slice::<T>()?);
    let mut out = filled(&shape, T::default())?;
    let runs = Runs::new(&shape, shapes);
    in_parallel(&mut out, 1, CHEAP, |offset, chunk| {
        runs.each(offset, chunk.len(), |at, [in_condition, in_t, in_e]| {
            pick_run(&mut chunk[at], &condition[in_condition], &t[in_t], &e[in_e]);
        });
    });
    Tensor::new(shape, out)
}

/// Each operand is as long as `out`, or is one element.
#[inline(always)]
fn pick_run<T: Clone>(out: &mut [T], condition: &[bool], t: &[T], e: &[T]) {
    match if let [true] = condition { t } else { e } {
        [value] => out.fill(value.clone()),
        values => out.clone_from_slice(values),
    }
    // Choosing between two values that are already loaded needs no branch.
    let choose = |out: &mut T, chosen: bool, t: T| {
        let e = out.clone();
        *out = std::hint::select_unpredictable(chosen, t, e);
    };
    match (condition, t) {
        ([_], _) => {}
        (_, [t]) => iter::zip(out, condition).for_each(|(out, &chosen)| choose(out, chosen, t.clone())),
        _ => iter::zip(out, condition).zip(t).for_each(|((out, &chosen), t)| choose(out, chosen, t.clone())),
    }
}

fn gradient(op: &Backward<'_>, name: &str, cx: &Context, zero: &Handle) -> Gradients {
    op.each(|i| {
        let (t, e) = if i == 1 { (op.dy()?, zero) } else { (zero, op.dy()?) };
        cx.sum_to(&cx.op(name, &[&op.inputs[0], t, e])?, &op.inputs[i]).map(Some)
    })
}

pub(super) static CLIP_BY_VALUE: OpDef = OpDef::new("ClipByValue", same_shape, clip)
    .with_inputs(&[
        Arg::typed("t", "T"),
        Arg::typed("clip_value_min", "T"),
        Arg::typed("clip_value_max", "T"),
    ])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("T", DType::NUMBERS)])
    .with_gradient(clip_gradient);

fn clip(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = inputs[0].shape();
    if let Some(bound) = inputs[1..].iter().find(|bound| bound.shape().rank() > 0 && bound.shape() != shape) {
        return Err(invalid!("a bound must be a scalar or have shape {shape}, not {}", bound.shape()));
    }
    GREATER(attrs, &[&LESSER(attrs, &[inputs[0], inputs[2]])?[0], inputs[1]])
}

fn clip_gradient(cx: &Context, op: &Backward<'_>) -> Gradients {
    let (below, above) = (cx.less(&op.inputs[0], &op.inputs[1])?, cx.greater(&op.inputs[0], &op.inputs[2])?);
    let masks = [cx.logical_not(&cx.logical_or(&below, &above)?)?, below, above];
    op.each(|i| cx.sum_to(&only_where(cx, &masks[i], op.dy()?)?, &op.inputs[i]).map(Some))
}
