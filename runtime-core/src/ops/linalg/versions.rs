//! The first and third versions of the batched product, in terms of the second.

use super::matmul::BATCH_MAT_MUL;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::cast::CAST;
use crate::{DType, PartialShape, Result, Tensor};

const ADJ_X: AttrDef = AttrDef::flag("adj_x");
const ADJ_Y: AttrDef = AttrDef::flag("adj_y");
const GRAD_X: AttrDef = AttrDef::flag("grad_x");
const GRAD_Y: AttrDef = AttrDef::flag("grad_y");

const fn number(name: &'static str) -> AttrDef {
    AttrDef::dtype(name, DType::NUMBERS)
}

pub(super) static V1: OpDef = OpDef::new("BatchMatMul", unbroadcast_shape, |attrs, inputs| {
    planned(unbroadcast_shape, attrs, inputs)?;
    BATCH_MAT_MUL.compute(attrs, inputs)
})
.with_inputs(&[Arg::typed("x", "T"), Arg::typed("y", "T")])
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(&[number("T"), ADJ_X, ADJ_Y, GRAD_X, GRAD_Y]);

pub(super) static V3: OpDef = OpDef::new("BatchMatMulV3", shape, in_output_type)
    .with_inputs(&[Arg::typed("x", "Ta"), Arg::typed("y", "Tb")])
    .with_outputs(&[Arg::typed("output", "Tout")])
    .with_attrs(&[number("Ta"), number("Tb"), number("Tout"), ADJ_X, ADJ_Y, GRAD_X, GRAD_Y]);

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let flags = Attrs::new().with("adj_x", attrs.bool("adj_x")?).with("adj_y", attrs.bool("adj_y")?);
    let alike = [0, 1].map(|side| Spec::new(DType::F32, inputs[side].shape.clone()));
    Ok(BATCH_MAT_MUL.infer(&alike, flags)?.into_iter().map(|spec| spec.shape).collect())
}

fn unbroadcast_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let [x, y] = [0, 1].map(|side| match inputs[side].shape.dims() {
        Some([batch @ .., _, _]) => PartialShape::new(batch.iter().copied()),
        _ => PartialShape::unknown(),
    });
    x.merge(&y).map_err(|_| invalid!("the batch axes {x} and {y} differ"))?;
    shape(attrs, inputs)
}

fn in_output_type(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let target = Attrs::new().with("DstT", attrs.dtype("Tout")?);
    let cast = |x: &Tensor| CAST.compute(&CAST.bind(&[x.dtype()], target.clone())?, &[x]);
    BATCH_MAT_MUL.compute(attrs, &[&cast(inputs[0])?[0], &cast(inputs[1])?[0]])
}
