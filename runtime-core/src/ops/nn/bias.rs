//! `BiasAdd` and `BiasAddGrad`.

use std::ops::Add;

use super::layout::{DATA_FORMAT, Layout};
use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32, vectorized};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::tensor::{Number, Primitive, Wide, allocate, dispatch, filled};
use crate::{DType, PartialShape, Result, Tensor};

const ATTRS: &[AttrDef] = &[AttrDef::dtype("T", DType::NUMBERS), DATA_FORMAT];

pub(super) static BIAS_ADD: OpDef =
    OpDef::new("BiasAdd", |attrs, inputs| shape(attrs, &inputs[0].shape, &inputs[1].shape), add_kernel)
        .with_inputs(&[Arg::typed("value", "T"), Arg::typed("bias", "T")])
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs(ATTRS)
        .with_gradient(|cx, op| {
            op.each(|input| match input {
                0 => Ok(Some(op.dy()?.clone())),
                _ => cx.execute_one("BiasAddGrad", &[op.dy()?], op.attrs.clone()).map(Some),
            })
        });

pub(super) static BIAS_ADD_GRAD: OpDef = OpDef::new(
    "BiasAddGrad",
    |attrs, inputs| Ok(vec![PartialShape::new([Layout::of(attrs)?.channels(&inputs[0].shape)?])]),
    sum_kernel,
)
.with_inputs(&[Arg::typed("out_backprop", "T")])
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(ATTRS)
.with_gradient(|cx, op| {
    op.each(|_| {
        cx.execute_one("BiasAdd", &[&cx.zeros_like(&op.inputs[0])?, op.dy()?], op.attrs.clone()).map(Some)
    })
});

fn shape(attrs: &Attrs, value: &PartialShape, bias: &PartialShape) -> Result<Vec<PartialShape>> {
    let channels = PartialShape::new([Layout::of(attrs)?.channels(value)?]);
    channels
        .merge(bias)
        .map_err(|_| invalid!("a bias of shape {bias} does not fit the channels of {value}"))?;
    Ok(vec![value.clone()])
}

fn add_kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    shape(attrs, &inputs[0].shape().into(), &inputs[1].shape().into())?;
    let run = Layout::of(attrs)?.run(inputs[0].shape());
    through_f32(inputs, |inputs| {
        let y = match inputs[0].dtype() {
            DType::F32 => add(inputs, run, f32::add),
            DType::F64 => add(inputs, run, f64::add),
            other => dispatch!(integer other, T => add(inputs, run, T::wrapping_add)),
        };
        Ok([y?].into())
    })
}

fn add<T: Primitive>(inputs: &[&Tensor], run: usize, plus: impl Fn(T, T) -> T + Sync) -> Result<Tensor> {
    let (mut y, bias) = (inputs[0].clone(), inputs[1].as_slice::<T>()?);
    in_parallel(
        y.make_mut::<T>()?,
        run * bias.len(),
        1,
        #[inline(always)]
        |_, part| {
            for row in part.chunks_exact_mut(run * bias.len()) {
                if run == 1 {
                    row.iter_mut().zip(bias).for_each(|(y, &bias)| *y = plus(*y, bias));
                } else {
                    for (plane, &bias) in row.chunks_exact_mut(run).zip(bias) {
                        plane.iter_mut().for_each(|y| *y = plus(*y, bias));
                    }
                }
            }
        },
    );
    Ok(y)
}

fn sum_kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (layout, dy) = (Layout::of(attrs)?, inputs[0]);
    let channels = layout.channels(&dy.shape().into())?.unwrap_or_default();
    Ok([dispatch!(number dy.dtype(), T => sum::<T>(dy, channels, layout.run(dy.shape())))?].into())
}

fn sum<T: Number>(dy: &Tensor, channels: usize, run: usize) -> Result<Tensor> {
    let (values, shape) = (dy.as_slice::<T>()?, [channels].into());
    let mut sums = filled(&shape, <T::Wide>::default())?;
    vectorized(
        #[inline(always)]
        || {
            for row in values.chunks_exact((channels * run).max(1)) {
                if run == 1 {
                    sums.iter_mut().zip(row).for_each(|(sum, dy)| *sum = sum.plus(dy.cast()));
                } else {
                    for (sum, plane) in sums.iter_mut().zip(row.chunks_exact(run)) {
                        *sum = plane.iter().fold(*sum, |sum, dy| sum.plus(dy.cast()));
                    }
                }
            }
        },
    );
    let mut out = allocate::<T>(&shape)?;
    out.extend(sums.iter().map(|sum| sum.cast::<T>()));
    Tensor::new(shape, out)
}
