//! Padding with a constant, or with a mirror image.

use super::backward::{first, like, sum_into, whole};
use super::fill::repeated;
use super::gather::take;
use super::known::{ANY, Dim, planned, scalar, sizes};
use super::strided::{Layout, write};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::{Context, Handle, PartialShape, Result, Shape, Tensor};

const MODE: AttrDef = AttrDef::choice("mode", &["REFLECT", "SYMMETRIC"]);

pub(super) static PAD: OpDef = OpDef::new("Pad", pad_shape, pad)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("paddings", "Tpaddings")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tpaddings")])
    .with_gradient(pad_gradient);

pub(super) static PAD_V2: OpDef = OpDef::new("PadV2", pad_shape, pad)
    .with_inputs(&[
        Arg::typed("input", "T"),
        Arg::typed("paddings", "Tpaddings"),
        Arg::typed("constant_values", "T"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tpaddings")])
    .with_gradient(pad_gradient);

pub(super) static MIRROR_PAD: OpDef = OpDef::new("MirrorPad", pad_shape, mirror)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("paddings", "Tpaddings")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tpaddings"), MODE])
    .with_gradient(mirror_gradient);

fn pad_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (shape, paddings) = (&inputs[0].shape, &inputs[1]);
    inputs[2..].iter().try_for_each(|value| scalar(value, "constant_values"))?;
    let misfit =
        |_| invalid!("`paddings` of shape {} are not a pair for each axis of {shape}", paddings.shape);
    let pairs = paddings.shape.merge(&PartialShape::new([shape.rank(), Some(2)])).map_err(misfit)?;
    let Some(amounts) = &paddings.value else {
        return Ok(vec![shape.rank().map_or_else(PartialShape::unknown, PartialShape::of_rank)]);
    };
    let (dims, amounts) = (shape.with_rank(pairs.dim(0).unwrap_or(0))?, sizes(amounts, "paddings")?);
    let padded = |(dim, [before, after]): (Dim, &[usize; 2])| Some(dim?.saturating_add(before + after));
    Ok(vec![PartialShape::new(dims.into_iter().zip(amounts.as_chunks().0).map(padded))])
}

fn pad(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, shape) = (inputs[0], planned(pad_shape, attrs, inputs)?);
    if shape == *x.shape() {
        return Ok([x.clone()].into());
    }
    let mut layout = Layout::of(shape.dims());
    for (at, before) in sizes(inputs[1], "paddings")?.into_iter().step_by(2).enumerate() {
        layout.narrow(at, before, x.shape().dims()[at], 1);
    }
    let mut out = match inputs.get(2) {
        Some(value) => repeated(value, shape)?,
        None => Tensor::zeros(x.dtype(), shape)?,
    };
    write(x, &mut out, &layout)?;
    Ok([out].into())
}

fn pad_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, paddings) = (&op.inputs[0], &op.inputs[1]);
    let before = cx.op("GatherV2", &[paddings, &whole(0), &whole(1)])?;
    first(op, |dy| cx.op("Slice", &[dy, &before, &like(cx, x, paddings)?]))
}

fn mirror(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    planned(pad_shape, attrs, inputs)?;
    let (mode, mut out) = (attrs.string("mode")?, inputs[0].clone());
    // A reflection does not repeat the edge.
    let edge = usize::from(mode == "REFLECT");
    for (at, &[before, after]) in sizes(inputs[1], "paddings")?.as_chunks().0.iter().enumerate() {
        let (dims, length) = (out.shape().dims(), out.shape().dims()[at]);
        if before + after == 0 {
            continue;
        }
        if before.max(after) + edge > length {
            return Err(invalid!(
                "{mode} cannot pad axis {at} of {} by [{before}, {after}]",
                inputs[0].shape()
            ));
        }
        let shape = Shape::from(&dims[..at]).concat(&[before + length + after]).concat(&dims[at + 1..]);
        let picks = (edge..edge + before).rev().chain(0..length).chain((0..length - edge).rev().take(after));
        let picks: Vec<_> = if out.is_empty() { Vec::new() } else { picks.collect() };
        out = take(&out, at..at + 1, 0, &picks, shape)?;
    }
    Ok([out].into())
}

fn mirror_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, attrs) = (&op.inputs[0], Attrs::new().with("mode", op.attrs.string("mode")?.to_owned()));
    first(op, |dy| {
        sum_into(cx, x, &cx.shape(x)?, dy, |numbers| {
            cx.execute_one("MirrorPad", &[numbers, &op.inputs[1]], attrs.clone())
        })
    })
}
