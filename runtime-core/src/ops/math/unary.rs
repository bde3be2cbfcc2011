//! Signs, roots, exponentials and rounding. Integers wrap.

use tensorweir_kernels::math;

use std::f64::consts::FRAC_2_SQRT_PI;

use super::elementwise::{C128, CHEAP, COSTLY, Gradients, chain, formula, unary};
use crate::op::{Backward, KernelFn, OpDef};
use crate::{Context, DType};

pub(super) static NEG: OpDef = unary!(
    "Neg",
    DType::SIGNED_OR_COMPLEX,
    formula!(CHEAP; f32, f64, C128 => |x| -x; i32, i64 => |x| x.wrapping_neg())
)
.with_gradient(|cx, op| chain(op, |_, _, dy| cx.neg(dy)));

pub(super) static ABS: OpDef =
    unary!("Abs", DType::SIGNED, formula!(CHEAP; f32, f64 => |x| x.abs(); i32, i64 => |x| x.wrapping_abs()))
        .with_gradient(|cx, op| chain(op, |x, _, dy| cx.mul(dy, cx.sign(x)?)));

pub(super) static SIGN: OpDef = unary!(
    "Sign",
    DType::SIGNED_OR_COMPLEX,
    formula!(CHEAP;
        f32, f64 => |x| if x == 0.0 { 0.0 } else { x.signum() };
        i32, i64 => |x| x.signum();
        C128 => |x| if x == C128::ZERO { x } else { x / x.norm() };
    )
)
.with_gradient(|cx, op| chain(op, |x, _, _| cx.zeros_like(x)));

pub(super) static SQUARE: OpDef = unary!(
    "Square",
    DType::NUMBERS_OR_COMPLEX,
    formula!(CHEAP; f32, f64, C128 => |x| x * x; i32, i64, u64 => |x| x.wrapping_mul(x))
)
.with_gradient(|cx, op| chain(op, |x, _, dy| cx.mul(dy, cx.mul(x, 2.0)?)));

pub(super) static SQRT: OpDef =
    unary!("Sqrt", DType::FLOATS_OR_COMPLEX, formula!(COSTLY; f32, f64, C128 => |x| x.sqrt()))
        .with_gradient(|cx, op| chain(op, |_, y, dy| cx.div(cx.mul(dy, 0.5)?, y)));

pub(super) static RSQRT: OpDef =
    unary!("Rsqrt", DType::FLOATS_OR_COMPLEX, formula!(COSTLY; f32, f64, C128 => |x| 1.0 / x.sqrt()))
        .with_gradient(|cx, op| chain(op, |_, y, dy| cx.mul(cx.mul(cx.mul(dy, -0.5)?, y)?, cx.square(y)?)));

const INVERSE: KernelFn = formula!(COSTLY; f32, f64 => |x| 1.0 / x; C128 => |x| x.finv());

pub(super) static INV: OpDef = unary!("Inv", DType::FLOATS_OR_COMPLEX, INVERSE);
pub(super) static RECIPROCAL: OpDef = unary!("Reciprocal", DType::FLOATS_OR_COMPLEX, INVERSE)
    .with_gradient(|cx, op| chain(op, |_, y, dy| cx.mul(cx.neg(dy)?, cx.square(y)?)));

pub(super) static EXP: OpDef = unary!(
    "Exp",
    DType::FLOATS_OR_COMPLEX,
    formula!(COSTLY; f32 => |x| math::exp(x); f64, C128 => |x| x.exp())
)
.with_gradient(|cx, op| chain(op, |_, y, dy| cx.mul(dy, y)));

pub(super) static EXPM1: OpDef =
    unary!("Expm1", DType::FLOATS, formula!(COSTLY; f32 => |x| math::expm1(x); f64 => |x| x.exp_m1()))
        .with_gradient(|cx, op| chain(op, |x, _, dy| cx.mul(dy, cx.exp(x)?)));

pub(super) static LOG: OpDef =
    unary!("Log", DType::FLOATS_OR_COMPLEX, formula!(COSTLY; f32, f64, C128 => |x| x.ln()))
        .with_gradient(|cx, op| chain(op, |x, _, dy| cx.div(dy, x)));

pub(super) static LOG1P: OpDef = unary!("Log1p", DType::FLOATS, formula!(COSTLY; f32, f64 => |x| x.ln_1p()))
    .with_gradient(|cx, op| chain(op, |x, _, dy| cx.div(dy, cx.add(x, 1.0)?)));

pub(super) static LGAMMA: OpDef = unary!(
    "Lgamma",
    DType::FLOATS,
    formula!(COSTLY; f32 => |x| libm::lgammaf(x); f64 => |x| libm::lgamma(x))
);

pub(super) static ERF: OpDef =
    unary!("Erf", DType::FLOATS, formula!(COSTLY; f32 => |x| math::erf(x); f64 => |x| libm::erf(x)))
        .with_gradient(|cx, op| bell_curve(cx, op, FRAC_2_SQRT_PI));

pub(super) static ERFC: OpDef =
    unary!("Erfc", DType::FLOATS, formula!(COSTLY; f32 => |x| math::erfc(x); f64 => |x| libm::erfc(x)))
        .with_gradient(|cx, op| bell_curve(cx, op, -FRAC_2_SQRT_PI));

fn bell_curve(cx: &Context, op: &Backward<'_>, height: f64) -> Gradients {
    chain(op, |x, _, dy| cx.mul(cx.mul(dy, height)?, cx.exp(cx.neg(cx.square(x)?)?)?))
}

pub(super) static FLOOR: OpDef = unary!("Floor", DType::FLOATS, formula!(CHEAP; f32, f64 => |x| x.floor()));
pub(super) static CEIL: OpDef = unary!("Ceil", DType::FLOATS, formula!(CHEAP; f32, f64 => |x| x.ceil()));

const NEAREST: KernelFn = formula!(CHEAP; f32, f64 => |x| x.round_ties_even(); i32, i64 => |x| x);

pub(super) static ROUND: OpDef = unary!("Round", DType::SIGNED, NEAREST);
pub(super) static RINT: OpDef = unary!("Rint", DType::FLOATS, NEAREST);
