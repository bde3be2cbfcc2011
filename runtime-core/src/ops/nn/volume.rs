//! Convolution and pooling in three dimensions, made of a pass along the depth and one over each plane.

use super::conv::CONV;
use super::patches::PATCHES;
use super::pool::{AVG_POOL, MAX_POOL};
use super::window::{PADDING, STRIDES, Sliding, spatial};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{Dim, planned};
use crate::ops::permuted;
use crate::{DType, PartialShape, Result, Tensor};

const FLOAT: AttrDef = AttrDef::dtype("T", DType::FLOATS);
const FORMAT: AttrDef = AttrDef::choice("data_format", &["NDHWC"]).or(|| "NDHWC".into());
const INPUT: Arg = Arg::typed("input", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const POOL: &[AttrDef] = &[FLOAT, AttrDef::ints("ksize"), STRIDES, PADDING, FORMAT];

pub(super) static CONV_3D: OpDef = OpDef::new("Conv3D", conv_shape, conv)
    .with_inputs(&[INPUT, Arg::typed("filter", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[FLOAT, STRIDES, PADDING, FORMAT, AttrDef::ints("dilations").or(|| [1; 5].into())]);

pub(super) static MAX_POOL_3D: OpDef =
    OpDef::new("MaxPool3D", pool_shape, |attrs, inputs| pool(&MAX_POOL, attrs, inputs))
        .with_inputs(&[INPUT])
        .with_outputs(OUTPUT)
        .with_attrs(POOL);

pub(super) static AVG_POOL_3D: OpDef =
    OpDef::new("AvgPool3D", pool_shape, |attrs, inputs| pool(&AVG_POOL, attrs, inputs))
        .with_inputs(&[INPUT])
        .with_outputs(OUTPUT)
        .with_attrs(POOL);

/// The attributes of the two passes. The first sees the depth as the height of an image.
fn passes(attrs: &Attrs) -> Result<[Attrs; 2]> {
    let (mut deep, mut flat) = (attrs.clone(), attrs.clone());
    for name in ["ksize", "strides", "dilations"].into_iter().filter(|name| attrs.get(name).is_some()) {
        let &[1, depth, height, width, 1] = attrs.ints(name)? else {
            return Err(invalid!("`{name}` must be 5 values, with 1 for batch and channels"));
        };
        (deep, flat) = (deep.with(name, [1, depth, 1, 1]), flat.with(name, [1, height, width, 1]));
    }
    Ok([deep, flat].map(|attrs| attrs.with("data_format", "NHWC")))
}

fn output([deep, flat]: &[Attrs; 2], x: &[Dim], size: &[Dim], channels: Dim) -> Result<Vec<PartialShape>> {
    let column =
        Sliding::of(deep)?.output(&PartialShape::new([None, x[1], None, None]), [size[0], None], None)?;
    let plane =
        Sliding::of(flat)?.output(&PartialShape::new([None, x[2], x[3], None]), [size[1], size[2]], None)?;
    Ok(vec![PartialShape::new([x[0], column.dim(1), plane.dim(1), plane.dim(2), channels])])
}

fn conv_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (x, filter) = (inputs[0].shape.with_rank(5)?, inputs[1].shape.with_rank(5)?);
    if x[4].zip(filter[3]).is_some_and(|(given, wanted)| given != wanted) {
        return Err(invalid!(
            "a filter {} does not fit the channels of {}",
            inputs[1].shape,
            inputs[0].shape
        ));
    }
    output(&passes(attrs)?, &x, &filter, filter[4])
}

/// The planes under the filter are stacked as channels, which leaves a convolution in two dimensions.
fn conv(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, [deep, flat]) = (planned(conv_shape, attrs, inputs)?, passes(attrs)?);
    if shape.elements()? == 0 || inputs[0].is_empty() {
        return Ok([Tensor::zeros(inputs[0].dtype(), shape)?].into());
    }
    let (x, f) = (inputs[0].shape().dims(), inputs[1].shape().dims());
    let rates = deep.ints("dilations")?.to_vec();
    let deep = deep.with("rates", rates).with("ksizes", [1, f[0] as i64, 1, 1]);
    let stacks = PATCHES.compute(&deep, &[&inputs[0].reshape([x[0], x[1], 1, x[2] * x[3] * x[4]])?])?;
    let planes = x[0] * shape.dims()[1];
    let images = permuted(&stacks[0].reshape([planes, f[0], x[2] * x[3], x[4]])?, &[0, 2, 1, 3])?;
    let images = images.reshape([planes, x[2], x[3], f[0] * x[4]])?;
    let filter = permuted(inputs[1], &[1, 2, 0, 3, 4])?.reshape([f[1], f[2], f[0] * f[3], f[4]])?;
    Ok([CONV.compute(&flat, &[&images, &filter])?[0].reshape(shape)?].into())
}

fn pool_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (x, passes) = (inputs[0].shape.with_rank(5)?, passes(attrs)?);
    let ([depth, _], [height, width]) = (spatial(&passes[0], "ksize")?, spatial(&passes[1], "ksize")?);
    output(&passes, &x, &[depth, height, width].map(Some), x[4])
}

fn pool(op: &OpDef, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, [deep, flat]) = (planned(pool_shape, attrs, inputs)?, passes(attrs)?);
    if shape.elements()? == 0 || inputs[0].is_empty() {
        return Ok([Tensor::zeros(inputs[0].dtype(), shape)?].into());
    }
    let x = inputs[0].shape().dims();
    let thin = op.compute(&deep, &[&inputs[0].reshape([x[0], x[1], 1, x[2] * x[3] * x[4]])?])?;
    let planes = thin[0].reshape([x[0] * shape.dims()[1], x[2], x[3], x[4]])?;
    Ok([op.compute(&flat, &[&planes])?[0].reshape(shape)?].into())
}
