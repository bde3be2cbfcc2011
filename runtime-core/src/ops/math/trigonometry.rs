//! Circular and hyperbolic functions. `Tanh` is among the activations.

use super::elementwise::{COSTLY, chain, formula, unary};
use crate::op::OpDef;
use crate::{Context, DType, Handle, Result};

/// An op that calls the maths library, whose gradient is `dy` times or over a function of `x`.
macro_rules! function {
    ($name:literal, $single:path, $double:path, $apply:ident |$cx:ident, $x:ident| $factor:expr) => {
        unary!($name, DType::FLOATS, formula!(COSTLY; f32 => |x| $single(x); f64 => |x| $double(x)))
            .with_gradient(|$cx, op| chain(op, |$x, _, dy| $cx.$apply(dy, $factor?)))
    };
}

pub(super) static SIN: OpDef = function!("Sin", f32::sin, f64::sin, mul | cx, x | cx.cos(x));
pub(super) static COS: OpDef = function!("Cos", f32::cos, f64::cos, mul | cx, x | cx.neg(cx.sin(x)?));
pub(super) static TAN: OpDef = function!("Tan", f32::tan, f64::tan, div | cx, x | cx.square(cx.cos(x)?));
pub(super) static ASIN: OpDef = function!("Asin", f32::asin, f64::asin, div | cx, x | other_leg(cx, x));
pub(super) static ACOS: OpDef =
    function!("Acos", f32::acos, f64::acos, div | cx, x | cx.neg(&other_leg(cx, x)?));
pub(super) static ATAN: OpDef =
    function!("Atan", f32::atan, f64::atan, div | cx, x | cx.add(cx.square(x)?, 1.0));
pub(super) static SINH: OpDef = function!("Sinh", f32::sinh, f64::sinh, mul | cx, x | cx.op("Cosh", &[x]));
pub(super) static COSH: OpDef = function!("Cosh", f32::cosh, f64::cosh, mul | cx, x | cx.op("Sinh", &[x]));

// The standard library's inverses overflow for large arguments.
pub(super) static ASINH: OpDef =
    function!("Asinh", libm::asinhf, libm::asinh, div | cx, x | cx.op("Cosh", &[&cx.op("Asinh", &[x])?]));
pub(super) static ACOSH: OpDef =
    function!("Acosh", acoshf, acosh, div | cx, x | cx.op("Sinh", &[&cx.op("Acosh", &[x])?]));
pub(super) static ATANH: OpDef =
    function!("Atanh", libm::atanhf, libm::atanh, div | cx, x | cx.sub(1.0, cx.square(x)?));

/// `libm` does not give NaN for every argument below 1.
fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

fn acoshf(x: f32) -> f32 {
    acosh(x.into()) as f32
}

/// The square root of `1 - x²`.
fn other_leg(cx: &Context, x: &Handle) -> Result<Handle> {
    cx.sqrt(cx.sub(1.0, cx.square(x)?)?)
}
