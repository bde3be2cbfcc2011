//! Activation functions, and the fused gradients of the commonest.

use tensorweir_kernels::math;

use super::elementwise::{
    CHEAP, COSTLY, binary, chain, formula, map, map_run, only_where, partials, unary, widened,
};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::{Context, DType, Handle, Result, Tensor};

macro_rules! activation {
    ($($definition:tt)*) => {
        unary!($($definition)*)
            .with_inputs(&[Arg::typed("features", "T")])
            .with_outputs(&[Arg::typed("activations", "T")])
    };
}

pub(super) static RELU: OpDef = activation!(
    "Relu",
    DType::NUMBERS,
    formula!(CHEAP; f32, f64 => |x| if x < 0.0 { 0.0 } else { x }; i32, i64 => |x| x.max(0); u64 => |x| x)
)
.with_gradient(|cx, op| chain(op, |_, y, dy| cx.op("ReluGrad", &[dy, y])));

pub(super) static RELU_GRAD: OpDef =
    binary!("ReluGrad", DType::FLOATS, formula!(CHEAP; f32, f64 => |dy, x| if x > 0.0 { dy } else { 0.0 }))
        .with_inputs(&[Arg::typed("gradients", "T"), Arg::typed("features", "T")])
        .with_outputs(&[Arg::typed("backprops", "T")])
        .with_gradient(|cx, op| {
            partials(cx, op, &|_, x, dz| cx.op("ReluGrad", &[dz, x]), &|_, _, dz| cx.zeros_like(dz))
        });

pub(super) static RELU6: OpDef = activation!(
    "Relu6",
    DType::NUMBERS,
    formula!(CHEAP; f32, f64 => |x| x.clamp(0.0, 6.0); i32, i64, u64 => |x| x.clamp(0, 6))
)
.with_gradient(|cx, op| {
    chain(op, |_, y, dy| only_where(cx, &cx.logical_and(cx.greater(y, 0.0)?, cx.less(y, 6.0)?)?, dy))
});

pub(super) static LEAKY_RELU: OpDef = activation!("LeakyRelu", DType::FLOATS, leaky_relu)
    .with_attrs(&[
        AttrDef::float("alpha").or(|| 0.2_f32.into()),
        AttrDef::dtype("T", DType::FLOATS).or(|| DType::F32.into()),
    ])
    .with_gradient(|cx, op| {
        let alpha = f64::from(op.attrs.float("alpha")?);
        chain(op, |x, _, dy| cx.select(cx.greater(x, 0.0)?, dy, cx.mul(dy, alpha)?))
    });

fn leaky_relu(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    fn leak<T: crate::tensor::Real>(x: &Tensor, alpha: T) -> Result<Tensor> {
        map::<T, T>(x, CHEAP, &|out, x| map_run(out, x, move |&x| if x > T::zero() { x } else { x * alpha }))
    }
    let alpha = attrs.float("alpha")?;
    widened(inputs, &|inputs| match inputs[0].dtype() {
        DType::F32 => leak(inputs[0], alpha),
        _ => leak(inputs[0], f64::from(alpha)),
    })
}

pub(super) static ELU: OpDef = activation!(
    "Elu",
    DType::FLOATS,
    formula!(COSTLY;
        f32 => |x| if x < 0.0 { math::expm1(x) } else { x };
        f64 => |x| if x < 0.0 { x.exp_m1() } else { x };
    )
)
.with_gradient(|cx, op| chain(op, |_, y, dy| exponential_unit_gradient(cx, y, dy, 1.0, 1.0)));

/// The slope of `Selu` above zero.
const SELU_SLOPE: f64 = 1.050_700_987_355_480_5;
/// How far below zero `Selu` levels out.
const SELU_DEPTH: f64 = 1.758_099_340_847_376_8;

pub(super) static SELU: OpDef = activation!(
    "Selu",
    DType::FLOATS,
    formula!(COSTLY;
        f32 => |x| if x < 0.0 { SELU_DEPTH as f32 * math::expm1(x) } else { SELU_SLOPE as f32 * x };
        f64 => |x| if x < 0.0 { SELU_DEPTH * x.exp_m1() } else { SELU_SLOPE * x };
    )
)
.with_gradient(|cx, op| chain(op, |_, y, dy| exponential_unit_gradient(cx, y, dy, SELU_SLOPE, SELU_DEPTH)));

fn exponential_unit_gradient(
    cx: &Context,
    y: &Handle,
    dy: &Handle,
    slope: f64,
    depth: f64,
) -> Result<Handle> {
    cx.mul(dy, cx.select(cx.greater_equal(y, 0.0)?, cx.constant(slope, y.dtype())?, cx.add(y, depth)?)?)
}

pub(super) static SOFTPLUS: OpDef = activation!(
    "Softplus",
    DType::FLOATS,
    formula!(COSTLY; f32, f64 => |x| x.max(0.0) + (-x.abs()).exp().ln_1p())
)
.with_gradient(|cx, op| chain(op, |x, _, dy| cx.mul(dy, cx.sigmoid(x)?)));

pub(super) static SOFTSIGN: OpDef =
    activation!("Softsign", DType::FLOATS, formula!(COSTLY; f32, f64 => |x| x / (1.0 + x.abs())))
        .with_gradient(|cx, op| chain(op, |x, _, dy| cx.div(dy, cx.square(cx.add(cx.abs(x)?, 1.0)?)?)));

const Y_AND_DY: &[Arg] = &[Arg::typed("y", "T"), Arg::typed("dy", "T")];

pub(super) static TANH: OpDef =
    unary!("Tanh", DType::FLOATS, formula!(COSTLY; f32 => |x| math::tanh(x); f64 => |x| x.tanh()))
        .with_gradient(|cx, op| chain(op, |_, y, dy| cx.op("TanhGrad", &[y, dy])));

pub(super) static TANH_GRAD: OpDef =
    binary!("TanhGrad", DType::FLOATS, formula!(CHEAP; f32, f64 => |y, dy| dy * (1.0 - y * y)))
        .with_inputs(Y_AND_DY)
        .with_gradient(|cx, op| {
            partials(cx, op, &|y, dy, dz| cx.mul(cx.mul(dz, dy)?, cx.mul(y, -2.0)?), &|y, _, dz| {
                cx.op("TanhGrad", &[y, dz])
            })
        });

pub(super) static SIGMOID: OpDef = unary!(
    "Sigmoid",
    DType::FLOATS,
    formula!(COSTLY; f32 => |x| math::sigmoid(x); f64 => |x| 1.0 / (1.0 + (-x).exp()))
)
.with_gradient(|cx, op| chain(op, |_, y, dy| cx.op("SigmoidGrad", &[y, dy])));

pub(super) static SIGMOID_GRAD: OpDef =
    binary!("SigmoidGrad", DType::FLOATS, formula!(CHEAP; f32, f64 => |y, dy| dy * y * (1.0 - y)))
        .with_inputs(Y_AND_DY)
        .with_gradient(|cx, op| {
            partials(
                cx,
                op,
                &|y, dy, dz| cx.mul(cx.mul(dz, dy)?, cx.sub(1.0, cx.mul(y, 2.0)?)?),
                &|y, _, dz| cx.op("SigmoidGrad", &[y, dz]),
            )
        });
