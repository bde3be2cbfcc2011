//! `LRN` and `L2Loss`, which sum squares.

use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::tensor::{Primitive, dispatch, filled};
use crate::{DType, PartialShape, Result, Tensor};

const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

pub(super) static LRN: OpDef = OpDef::new(
    "LRN",
    |_, inputs| Ok(vec![PartialShape::new(inputs[0].shape.with_rank(4)?)]),
    |attrs, inputs| through_f32(inputs, |inputs| normalize(attrs, inputs[0])),
)
.with_inputs(&[Arg::typed("input", "T")])
.with_outputs(OUTPUT)
.with_attrs(&[
    AttrDef::int("depth_radius").or(|| 5_i64.into()),
    AttrDef::float("bias").or(|| 1_f32.into()),
    AttrDef::float("alpha").or(|| 1_f32.into()),
    AttrDef::float("beta").or(|| 0.5_f32.into()),
    AttrDef::dtype("T", &[DType::F16, DType::BF16, DType::F32]).or(|| DType::F32.into()),
]);

pub(super) static L2_LOSS: OpDef = OpDef::new("L2Loss", |_, _| Ok(vec![PartialShape::scalar()]), l2_loss)
    .with_inputs(&[Arg::typed("t", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS)])
    .with_gradient(|cx, op| op.each(|_| cx.mul(&op.inputs[0], op.dy()?).map(Some)));

fn normalize(attrs: &Attrs, x: &Tensor) -> Result<Outputs<Tensor>> {
    let channels = PartialShape::from(x.shape()).with_rank(4)?[3].unwrap_or(0);
    let radius = attrs.int("depth_radius")?;
    let radius =
        usize::try_from(radius).map_err(|_| invalid!("`depth_radius` cannot be {radius}"))?.min(channels);
    let (bias, alpha, beta) = (attrs.float("bias")?, attrs.float("alpha")?, attrs.float("beta")?);
    let (values, mut out) = (x.as_slice::<f32>()?, filled(x.shape(), 0_f32)?);
    in_parallel(&mut out, channels, 20, |offset, part| {
        for (out, pixel) in part.chunks_exact_mut(channels).zip(values[offset..].chunks_exact(channels)) {
            for (at, out) in out.iter_mut().enumerate() {
                let near = &pixel[at.saturating_sub(radius)..channels.min(at + radius + 1)];
                *out = pixel[at] * (bias + alpha * near.iter().map(|x| x * x).sum::<f32>()).powf(-beta);
            }
        }
    });
    Ok([Tensor::new(x.shape().clone(), out)?].into())
}

fn l2_loss(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    dispatch!(float inputs[0].dtype(), T => {
        let sum = inputs[0].as_slice::<T>()?.iter().fold(0.0, |sum, x| sum + x.cast::<f64>().powi(2));
        Ok([Tensor::scalar(<T as Primitive>::from_f64(sum / 2.0))].into())
    })
}
