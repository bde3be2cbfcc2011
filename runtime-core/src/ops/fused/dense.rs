//! `_FusedMatMul`: a dense layer. It sums the last `axes` axes of its input with the first of its weights.

use tensorweir_kernels::{Cpu, Matrix, multiply};

use super::ending::{self, ACTIVATION, Ending, FUSED_OPS};
use super::weights::{self, LayerWeights};
use super::{ARGS, FLOAT, NUM_ARGS, OUTPUT};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::tensor::allocate;
use crate::{PartialShape, Result, Tensor};

pub(super) static MAT_MUL: OpDef = OpDef::new(
    "_FusedMatMul",
    |attrs, inputs| ending::shape(&sums_shape(attrs, &inputs[0].shape, &inputs[1].shape)?, inputs),
    kernel,
)
.with_inputs(&[Arg::typed("a", "T"), Arg::typed("b", "T"), ARGS])
.with_outputs(OUTPUT)
.with_attrs(&[
    FLOAT,
    NUM_ARGS,
    FUSED_OPS,
    ACTIVATION,
    AttrDef::int("axes").or(|| 1_i64.into()),
    // The rank that the input must have, or 0 for any from 2 on.
    AttrDef::int("rank").or(|| 2_i64.into()),
])
.with_prepare(|attrs, weights| weights::pack(weights, axes(attrs).ok()?));

fn axes(attrs: &Attrs) -> Result<usize> {
    attrs.int("axes")?.try_into().map_err(|_| invalid!("`axes` cannot be negative"))
}

fn sums_shape(attrs: &Attrs, a: &PartialShape, b: &PartialShape) -> Result<PartialShape> {
    let (axes, rank, misfit) = (axes(attrs)?, attrs.int("rank")?, || invalid!("cannot multiply {a} by {b}"));
    let a = match usize::try_from(rank) {
        Ok(rank @ 1..=32) => &a.merge(&PartialShape::of_rank(rank)).map_err(|_| misfit())?,
        _ => a,
    };
    let (Some(a), Some(b)) = (a.dims(), b.dims()) else { return Ok(PartialShape::unknown()) };
    let outer = a
        .len()
        .checked_sub(axes)
        .filter(|_| b.len() >= axes && (rank != 0 || a.len() >= 2))
        .ok_or_else(misfit)?;
    if a[outer..].iter().zip(b).any(|(a, b)| a.zip(*b).is_some_and(|(a, b)| a != b)) {
        return Err(misfit());
    }
    Ok(PartialShape::new(a[..outer].iter().chain(&b[axes..]).copied()))
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (axes, dims) = (axes(attrs)?, inputs[0].shape().dims());
    let weights = LayerWeights::of(inputs[1], axes)?;
    let shape = sums_shape(attrs, &inputs[0].shape().into(), &weights.shape.into())?;
    let shape = shape.to_shape().ok_or_else(|| invalid!("shape {shape} is not fully known"))?;
    let [depth, channels] = weights.matrix.dims();
    Ending::of(attrs, &inputs[2..])?.finish(&shape, channels, |epilogue| {
        let mut values = allocate(&shape)?;
        let left = Matrix::new(inputs[0].as_slice()?, [dims[..dims.len() - axes].iter().product(), depth]);
        multiply(Cpu::detect(), left, weights.matrix, epilogue, &mut values);
        Tensor::new(shape.clone(), values)
    })
}
