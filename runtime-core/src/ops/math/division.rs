//! Quotients and remainders. Dividing an integer by zero is an error, and `MIN / -1` wraps.

use super::elementwise::{C128, COSTLY, Gradients, binary, formula, partials};
use crate::error::invalid;
use crate::op::{Attrs, Backward, KernelFn, OpDef, Outputs};
use crate::tensor::dispatch;
use crate::{Context, DType, Handle, Result, Tensor};

/// Runs `kernel` unless it would divide an integer by zero.
fn checked(kernel: KernelFn, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let divisors = inputs[1];
    if DType::INTEGERS.contains(&divisors.dtype()) && !inputs[0].is_empty() {
        dispatch!(integer divisors.dtype(), T => match divisors.as_slice::<T>()?.iter().position(|&y| y == 0) {
            Some(index) => Err(invalid!("integer division by zero, at element {index} of `y`")),
            None => Ok(()),
        })?;
    }
    kernel(attrs, inputs)
}

macro_rules! dividing {
    ($($formulas:tt)*) => {
        |attrs, inputs| checked(formula!(COSTLY; $($formulas)*), attrs, inputs)
    };
}

const QUOTIENT: KernelFn =
    dividing!(f32, f64 => |x, y| x / y; C128 => |x, y| x.fdiv(y); i32, i64, u64 => |x, y| x.wrapping_div(y));

pub(super) static DIV: OpDef = binary!("Div", DType::NUMBERS_OR_COMPLEX, QUOTIENT).with_gradient(gradient);
pub(super) static REAL_DIV: OpDef =
    binary!("RealDiv", DType::NUMBERS_OR_COMPLEX, QUOTIENT).with_gradient(gradient);

fn gradient(cx: &Context, op: &Backward<'_>) -> Gradients {
    quotient_gradient(cx, op, "RealDiv")
}

fn quotient_gradient(cx: &Context, op: &Backward<'_>, name: &str) -> Gradients {
    let divide = |x: &Handle, y: &Handle| cx.op(name, &[x, y]);
    partials(cx, op, &|_, y, dz| divide(dz, y), &|_, y, dz| cx.mul(dz, divide(&op.outputs[0], &cx.neg(y)?)?))
}

pub(super) static DIV_NO_NAN: OpDef = binary!(
    "DivNoNan",
    DType::FLOATS_OR_COMPLEX,
    formula!(COSTLY; f32, f64 => |x, y| if y == 0.0 { 0.0 } else { x / y }; C128 => |x, y| if y == C128::ZERO { y } else { x.fdiv(y) })
)
.with_gradient(|cx, op| quotient_gradient(cx, op, "DivNoNan"));

pub(super) static XDIVY: OpDef =
    binary!("Xdivy", DType::FLOATS, formula!(COSTLY; f32, f64 => |x, y| if x == 0.0 { 0.0 } else { x / y }))
        .with_gradient(|cx, op| {
            partials(
                cx,
                op,
                &|x, y, dz| cx.mul(dz, cx.op("Xdivy", &[&cx.cast(cx.not_equal(x, 0.0)?, x.dtype())?, y])?),
                &|x, y, dz| cx.mul(dz, cx.op("Xdivy", &[&cx.neg(x)?, &cx.square(y)?])?),
            )
        });

pub(super) static TRUNCATE_DIV: OpDef = binary!(
    "TruncateDiv",
    DType::NUMBERS,
    dividing!(f32, f64 => |x, y| (x / y).trunc(); i32, i64, u64 => |x, y| x.wrapping_div(y))
);

const REMAINDER: KernelFn = dividing!(f32, f64 => |x, y| x % y; i32, i64 => |x, y| x.wrapping_rem(y));

pub(super) static MOD: OpDef = binary!("Mod", DType::SIGNED, REMAINDER);
pub(super) static TRUNCATE_MOD: OpDef = binary!("TruncateMod", DType::SIGNED, REMAINDER);

/// Whether the division by `y` that left `remainder` was rounded up by being rounded towards zero.
#[inline(always)]
fn rounded_up<T: PartialOrd + Default>(remainder: T, y: T) -> bool {
    remainder != T::default() && (remainder < T::default()) != (y < T::default())
}

pub(super) static FLOOR_DIV: OpDef = binary!(
    "FloorDiv",
    DType::NUMBERS,
    dividing!(
        f32, f64 => |x, y| (x / y).floor();
        i32, i64 => |x, y| if rounded_up(x.wrapping_rem(y), y) { x / y - 1 } else { x.wrapping_div(y) };
        u64 => |x, y| x / y;
    )
);

pub(super) static FLOOR_MOD: OpDef = binary!(
    "FloorMod",
    DType::NUMBERS,
    dividing!(
        f32, f64 => |x, y| if rounded_up(x % y, y) { x % y + y } else { x % y };
        i32, i64 => |x, y| if rounded_up(x.wrapping_rem(y), y) { x % y + y } else { x.wrapping_rem(y) };
        u64 => |x, y| x % y;
    )
)
.with_gradient(|cx, op| {
    partials(cx, op, &|_, _, dz| Ok(dz.clone()), &|x, y, dz| cx.mul(dz, cx.neg(cx.floor_div(x, y)?)?))
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_that_trap_in_hardware_do_not_panic() {
        let quotients = [&DIV, &REAL_DIV, &TRUNCATE_DIV, &FLOOR_DIV].map(|op| (op, i64::MIN));
        for (op, wrapped) in quotients.into_iter().chain([&MOD, &TRUNCATE_MOD, &FLOOR_MOD].map(|op| (op, 0)))
        {
            let by = |y: i64| op.compute(&Attrs::new(), &[&Tensor::scalar(i64::MIN), &Tensor::scalar(y)]);
            assert_eq!(by(-1).unwrap()[0], Tensor::scalar(wrapped), "{}", op.name());
            assert!(by(0).unwrap_err().to_string().contains("division by zero"));
        }
    }
}
