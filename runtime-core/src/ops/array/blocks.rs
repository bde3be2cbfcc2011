//! Moving blocks of space into the batch or the channels, and back.

use super::backward::first;
use super::known::{ANY, Dim, planned, sizes};
use super::pad::PAD;
use super::permuted;
use super::strided::{Layout, read};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{PartialShape, Result, Shape, Tensor};

const INPUT: Arg = Arg::typed("input", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const BLOCK: Arg = Arg::typed("block_shape", "Tblock_shape");
const DEPTH: &[AttrDef] = &[
    ANY,
    AttrDef::int("block_size"),
    AttrDef::choice("data_format", &["NHWC", "NCHW"]).or(|| "NHWC".into()),
];

pub(super) static SPACE_TO_BATCH: OpDef = OpDef::new("SpaceToBatchND", batched_shape, space_to_batch)
    .with_inputs(&[INPUT, BLOCK, Arg::typed("paddings", "Tpaddings")])
    .with_outputs(OUTPUT)
    .with_attrs(&[ANY, AttrDef::index("Tblock_shape"), AttrDef::index("Tpaddings")])
    .with_gradient(|cx, op| first(op, |dy| cx.op("BatchToSpaceND", &[dy, &op.inputs[1], &op.inputs[2]])));

pub(super) static BATCH_TO_SPACE: OpDef = OpDef::new("BatchToSpaceND", unbatched_shape, batch_to_space)
    .with_inputs(&[INPUT, BLOCK, Arg::typed("crops", "Tcrops")])
    .with_outputs(OUTPUT)
    .with_attrs(&[ANY, AttrDef::index("Tblock_shape"), AttrDef::index("Tcrops")])
    .with_gradient(|cx, op| first(op, |dy| cx.op("SpaceToBatchND", &[dy, &op.inputs[1], &op.inputs[2]])));

pub(super) static SPACE_TO_DEPTH: OpDef = OpDef::new("SpaceToDepth", deep_shape, space_to_depth)
    .with_inputs(&[INPUT])
    .with_outputs(OUTPUT)
    .with_attrs(DEPTH)
    .with_gradient(|cx, op| first(op, |dy| cx.execute_one("DepthToSpace", &[dy], op.attrs.clone())));

pub(super) static DEPTH_TO_SPACE: OpDef = OpDef::new("DepthToSpace", shallow_shape, depth_to_space)
    .with_inputs(&[INPUT])
    .with_outputs(OUTPUT)
    .with_attrs(DEPTH)
    .with_gradient(|cx, op| first(op, |dy| cx.execute_one("SpaceToDepth", &[dy], op.attrs.clone())));

fn times(dim: Dim, factor: usize) -> Result<Dim> {
    dim.map(|dim| dim.checked_mul(factor).ok_or_else(|| invalid!("{dim} times {factor} is too long")))
        .transpose()
}

fn over(dim: Dim, factor: usize) -> Result<Dim> {
    match dim {
        Some(dim) if dim % factor != 0 => {
            Err(invalid!("a length of {dim} does not divide into blocks of {factor}"))
        }
        _ => Ok(dim.map(|dim| dim / factor)),
    }
}

/// Applies `rule` to the lengths, for each blocked axis with its block and the sum of its two margins.
fn blocked(
    inputs: &[Spec],
    rule: fn(&mut [Dim], usize, usize, usize) -> Result<()>,
) -> Result<Vec<PartialShape>> {
    let shape = &inputs[0].shape;
    let (Some(dims), Some(block), Some(margins)) = (shape.dims(), &inputs[1].value, &inputs[2].value) else {
        return Ok(vec![shape.rank().map_or(PartialShape::unknown(), PartialShape::of_rank)]);
    };
    if block.shape().rank() != 1 || block.len() >= dims.len() || margins.shape().dims() != [block.len(), 2] {
        return Err(invalid!("blocks {} and margins {} do not fit {shape}", block.shape(), margins.shape()));
    }
    let (mut dims, margins) = (dims.to_vec(), sizes(margins, "margins")?);
    for (axis, &block) in sizes(block, "block_shape")?.iter().enumerate() {
        if block == 0 {
            return Err(invalid!("`block_shape` cannot hold 0"));
        }
        rule(&mut dims, axis + 1, block, margins[2 * axis].saturating_add(margins[2 * axis + 1]))?;
    }
    Ok(vec![PartialShape::new(dims)])
}

fn batched_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    blocked(inputs, |dims, axis, block, padding| {
        dims[0] = times(dims[0], block)?;
        dims[axis] = over(dims[axis].map(|dim| dim.saturating_add(padding)), block)?;
        Ok(())
    })
}

fn unbatched_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    blocked(inputs, |dims, axis, block, crop| {
        let cropped =
            |dim: usize| dim.checked_sub(crop).ok_or_else(|| invalid!("cannot crop {crop} from {dim}"));
        dims[0] = over(dims[0], block)?;
        dims[axis] = times(dims[axis], block)?.map(cropped).transpose()?;
        Ok(())
    })
}

/// `x` seen with the axes `split`, which are put in `order` and then merged into `shape`.
fn shuffled(x: &Tensor, split: &[usize], order: &[usize], shape: Shape) -> Result<Tensor> {
    if x.is_empty() { x.reshape(shape) } else { permuted(&x.reshape(split)?, order)?.reshape(shape) }
}

fn space_to_batch(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, block) = (planned(batched_shape, attrs, inputs)?, sizes(inputs[1], "block_shape")?);
    let (dims, count) = (shape.dims(), block.len());
    let mut paddings = [&[0, 0], &inputs[2].to_indices()?[..]].concat();
    paddings.resize(2 * dims.len(), 0);
    let padded = PAD.compute(attrs, &[inputs[0], &Tensor::new([dims.len(), 2], paddings)?])?;
    let mut split = vec![inputs[0].shape().dims()[0]];
    split.extend(dims[1..].iter().zip(&block).flat_map(|(&length, &block)| [length, block]));
    split.extend(&dims[count + 1..]);
    let (within, between) = ((2..=2 * count).step_by(2), (1..2 * count).step_by(2));
    let order: Vec<_> = within.chain([0]).chain(between).chain(2 * count + 1..split.len()).collect();
    Ok([shuffled(&padded[0], &split, &order, shape)?].into())
}

fn batch_to_space(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, block) = (planned(unbatched_shape, attrs, inputs)?, sizes(inputs[1], "block_shape")?);
    if inputs[0].is_empty() {
        return Ok([Tensor::zeros(inputs[0].dtype(), shape)?].into());
    }
    let (mut whole, count) = (inputs[0].shape().dims().to_vec(), block.len());
    whole[0] = shape.dims()[0];
    let split = [&block[..], &whole].concat();
    whole[1..].iter_mut().zip(&block).for_each(|(length, block)| *length *= block);
    let pairs = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let order: Vec<_> = [count].into_iter().chain(pairs).chain(2 * count + 1..split.len()).collect();
    let mut layout = Layout::of(&whole);
    for (axis, &start) in (1..).zip(sizes(inputs[2], "crops")?.iter().step_by(2)) {
        layout.narrow(axis, start, shape.dims()[axis], 1);
    }
    Ok([read(&shuffled(inputs[0], &split, &order, whole[..].into())?, &layout, shape)?].into())
}

/// The block size, and whether channels come first.
fn depth_block(attrs: &Attrs) -> Result<(usize, bool)> {
    match attrs.int("block_size")? {
        size @ 2..=0xffff => Ok((size as usize, attrs.string("data_format")? == "NCHW")),
        size => Err(invalid!("`block_size` must be from 2 to 65535, not {size}")),
    }
}

fn depth_shape(
    attrs: &Attrs,
    x: &Spec,
    [space, depth]: [fn(Dim, usize) -> Result<Dim>; 2],
) -> Result<Vec<PartialShape>> {
    let ((block, channels_first), mut dims) = (depth_block(attrs)?, x.shape.with_rank(4)?);
    for (axis, dim) in dims.iter_mut().enumerate().skip(1) {
        let is_depth = axis == if channels_first { 1 } else { 3 };
        *dim = if is_depth { depth(*dim, block * block) } else { space(*dim, block) }?;
    }
    Ok(vec![PartialShape::new(dims)])
}

fn deep_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    depth_shape(attrs, &inputs[0], [over, times])
}

fn shallow_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    depth_shape(attrs, &inputs[0], [times, over])
}

fn space_to_depth(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, (b, channels_first)) = (planned(deep_shape, attrs, inputs)?, depth_block(attrs)?);
    let d = inputs[0].shape().dims();
    let (split, order) = match channels_first {
        true => ([d[0], d[1], d[2] / b, b, d[3] / b, b], [0, 3, 5, 1, 2, 4]),
        false => ([d[0], d[1] / b, b, d[2] / b, b, d[3]], [0, 1, 3, 2, 4, 5]),
    };
    Ok([shuffled(inputs[0], &split, &order, shape)?].into())
}

fn depth_to_space(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, (b, channels_first)) = (planned(shallow_shape, attrs, inputs)?, depth_block(attrs)?);
    let d = inputs[0].shape().dims();
    let (split, order) = match channels_first {
        true => ([d[0], b, b, d[1] / b / b, d[2], d[3]], [0, 3, 4, 1, 5, 2]),
        false => ([d[0], d[1], d[2], b, b, d[3] / b / b], [0, 1, 3, 2, 4, 5]),
    };
    Ok([shuffled(inputs[0], &split, &order, shape)?].into())
}
