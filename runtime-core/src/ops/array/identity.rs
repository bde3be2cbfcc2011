//! Ops that hand on a value, or tell its shape.

use super::known::{ANY, COUNT};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, Backward, OpDef, Outputs, Spec, same_shape};
use crate::tensor::dispatch;
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static CONST: OpDef = OpDef::new("Const", constant_shape, constant)
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[AttrDef::new("value", AttrKind::Tensor), AttrDef::dtype("dtype", DType::ALL)]);

pub(super) static IDENTITY: OpDef = OpDef::new("Identity", same_shape, forward)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY])
    .with_gradient(backward);

pub(super) static IDENTITY_N: OpDef = OpDef::new("IdentityN", same_shapes, forward)
    .with_inputs(&[Arg::list("input", "T")])
    .with_outputs(&[Arg::list("output", "T")])
    .with_attrs(&[AttrDef::new("T", AttrKind::Types(DType::ALL))])
    .with_gradient(backward);

pub(super) static STOP_GRADIENT: OpDef = OpDef::new("StopGradient", same_shape, forward)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY]);

pub(super) static NO_OP: OpDef = OpDef::new("NoOp", same_shapes, forward);

pub(super) static SHAPE: OpDef = OpDef::new("Shape", shapes_shape, shapes)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(&[ANY, AttrDef::index("out_type")]);

pub(super) static SHAPE_N: OpDef = OpDef::new("ShapeN", shapes_shape, shapes)
    .with_inputs(&[Arg::several("input", "N", "T")])
    .with_outputs(&[Arg::several("output", "N", "out_type")])
    .with_attrs(&[COUNT, ANY, AttrDef::index("out_type")]);

pub(super) static SIZE: OpDef = OpDef::new("Size", scalar_shape, size)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(&[ANY, AttrDef::index("out_type")]);

pub(super) static RANK: OpDef = OpDef::new("Rank", scalar_shape, rank)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::fixed("output", DType::I32)])
    .with_attrs(&[ANY]);

fn constant_shape(attrs: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![constant(attrs, &[])?[0].shape().into()])
}

fn constant(attrs: &Attrs, _: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (value, dtype) = (attrs.tensor("value")?, attrs.dtype("dtype")?);
    if value.dtype() != dtype {
        return Err(invalid!("`dtype` is {dtype}, but `value` holds {}", value.dtype()));
    }
    Ok([value.clone()].into())
}

fn same_shapes(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(inputs.iter().map(|input| input.shape.clone()).collect())
}

pub(super) fn forward(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok(inputs.iter().map(|&input| input.clone()).collect())
}

pub(super) fn backward(_: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    op.each(|input| Ok(op.gradients[input].clone()))
}

fn shapes_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(inputs.iter().map(|input| PartialShape::new([input.shape.rank()])).collect())
}

fn shapes(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let dtype = attrs.dtype("out_type")?;
    inputs.iter().map(|input| index_vector(input.shape().dims(), dtype)).collect()
}

fn scalar_shape(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::scalar()])
}

fn size(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([index_vector(&[inputs[0].len()], attrs.dtype("out_type")?)?.reshape(Shape::default())?].into())
}

fn rank(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([Tensor::scalar(inputs[0].shape().rank() as i32)].into())
}

/// A vector of an integer type, which each value must fit.
pub(super) fn index_vector(values: &[usize], dtype: DType) -> Result<Tensor> {
    dispatch!(integer dtype, T => {
        let fit = |&value| T::try_from(value).map_err(|_| invalid!("{value} does not fit in {dtype}"));
        values.iter().map(fit).collect::<Result<Vec<T>>>().map(Tensor::vector)
    })
}
