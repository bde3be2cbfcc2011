//! Sums, products, powers and extremes of two operands. Integers wrap.

use super::concatenate::concatenate;
use super::elementwise::{C128, CHEAP, COSTLY, Gradients, binary, formula, only_where, partials};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, KernelFn, OpDef, Outputs, Spec};
use crate::tensor::{Number, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

const SUM: KernelFn =
    formula!(CHEAP; f32, f64, C128 => |x, y| x + y; i32, i64, u64 => |x, y| x.wrapping_add(y));

const ADDABLE: &[DType] = {
    use DType::*;
    &[C64, C128, F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, String]
};

pub(super) static ADD: OpDef = binary!("Add", ADDABLE, |attrs, inputs| match inputs[0].dtype() {
    DType::String => concatenate(inputs),
    _ => SUM(attrs, inputs),
})
.with_gradient(sum_gradient);
pub(crate) static ADD_V2: OpDef =
    binary!("AddV2", DType::NUMBERS_OR_COMPLEX, SUM).with_gradient(sum_gradient);

fn sum_gradient(cx: &Context, op: &Backward<'_>) -> Gradients {
    op.each(|i| cx.sum_to(op.dy()?, &op.inputs[i]).map(Some))
}

pub(super) static ADD_N: OpDef = OpDef::new("AddN", common_shape, add_n)
    .with_inputs(&[Arg::several("inputs", "N", "T")])
    .with_outputs(&[Arg::typed("sum", "T")])
    .with_attrs(&[AttrDef::int("N"), AttrDef::dtype("T", DType::NUMBERS_OR_COMPLEX)])
    .with_gradient(|_, op| op.each(|_| Ok(Some(op.dy()?.clone()))));

fn common_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs.iter().try_fold(PartialShape::unknown(), |shape, input| shape.merge(&input.shape))?])
}

fn add_n(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (&first, rest) = inputs.split_first().ok_or_else(|| invalid!("there are no tensors to add"))?;
    rest.iter().try_fold(Outputs::from([first.clone()]), |sum, term| {
        if term.shape() != first.shape() {
            return Err(invalid!("shapes {} and {} must be the same", first.shape(), term.shape()));
        }
        SUM(attrs, &[&sum[0], term])
    })
}

pub(super) static SUB: OpDef = binary!(
    "Sub",
    DType::NUMBERS_OR_COMPLEX,
    formula!(CHEAP; f32, f64, C128 => |x, y| x - y; i32, i64, u64 => |x, y| x.wrapping_sub(y))
)
.with_gradient(|cx, op| partials(cx, op, &|_, _, dz| Ok(dz.clone()), &|_, _, dz| cx.neg(dz)));

pub(super) static MUL: OpDef = binary!(
    "Mul",
    DType::NUMBERS_OR_COMPLEX,
    formula!(CHEAP; f32, f64, C128 => |x, y| x * y; i32, i64, u64 => |x, y| x.wrapping_mul(y))
)
.with_gradient(|cx, op| partials(cx, op, &|_, y, dz| cx.mul(dz, y), &|x, _, dz| cx.mul(dz, x)));

pub(super) static MUL_NO_NAN: OpDef = binary!(
    "MulNoNan",
    DType::FLOATS_OR_COMPLEX,
    formula!(CHEAP; f32, f64 => |x, y| if y == 0.0 { 0.0 } else { x * y }; C128 => |x, y| if y == C128::ZERO { y } else { x * y })
)
.with_gradient(|cx, op| {
    partials(cx, op, &|_, y, dz| cx.op("MulNoNan", &[dz, y]), &|x, _, dz| cx.op("MulNoNan", &[x, dz]))
});

pub(super) static SQUARED_DIFFERENCE: OpDef = binary!(
    "SquaredDifference",
    DType::SIGNED,
    formula!(CHEAP; f32, f64 => |x, y| (x - y) * (x - y); i32, i64 => |x, y| x.wrapping_sub(y).wrapping_pow(2))
)
.with_gradient(|cx, op| {
    let slope = |a: &Handle, b: &Handle, dz: &Handle| cx.mul(cx.mul(dz, 2.0)?, cx.sub(a, b)?);
    partials(cx, op, &slope, &|x, y, dz| slope(y, x, dz))
});

/// The greater, or NaN if either is.
#[inline(always)]
pub(in crate::ops) fn greater<T: Number>(x: T, y: T) -> T {
    if y > x || is_nan(y) { y } else { x }
}

/// The lesser, or NaN if either is.
#[inline(always)]
pub(in crate::ops) fn lesser<T: Number>(x: T, y: T) -> T {
    if y < x || is_nan(y) { y } else { x }
}

#[inline(always)]
#[allow(clippy::eq_op)] // The one test for NaN that integers have too.
fn is_nan<T: Number>(x: T) -> bool {
    x != x
}

pub(super) const GREATER: KernelFn = formula!(CHEAP; f32, f64, i32, i64, u64 => |x, y| greater(x, y));
pub(super) const LESSER: KernelFn = formula!(CHEAP; f32, f64, i32, i64, u64 => |x, y| lesser(x, y));

pub(super) static MAXIMUM: OpDef = binary!("Maximum", DType::NUMBERS, GREATER)
    .with_gradient(|cx, op| to_the_chosen(cx, op, &cx.greater_equal(&op.inputs[0], &op.inputs[1])?));
pub(super) static MINIMUM: OpDef = binary!("Minimum", DType::NUMBERS, LESSER)
    .with_gradient(|cx, op| to_the_chosen(cx, op, &cx.less_equal(&op.inputs[0], &op.inputs[1])?));

fn to_the_chosen(cx: &Context, op: &Backward<'_>, is_x: &Handle) -> Gradients {
    partials(cx, op, &|_, _, dz| only_where(cx, is_x, dz), &|_, _, dz| {
        only_where(cx, &cx.logical_not(is_x)?, dz)
    })
}

pub(super) static POW: OpDef = binary!("Pow", DType::SIGNED_OR_COMPLEX, power).with_gradient(|cx, op| {
    partials(cx, op, &|x, y, dz| cx.mul(cx.mul(dz, y)?, cx.pow(x, cx.sub(y, 1.0)?)?), &|x, _, dz| {
        // A base that has no logarithm contributes nothing.
        let base = cx.select(cx.greater(x, 0.0)?, x, cx.constant(1.0, x.dtype())?)?;
        cx.mul(cx.mul(dz, &op.outputs[0])?, cx.log(&base)?)
    })
});

fn power(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    const POWER: KernelFn = formula!(COSTLY;
        f32, f64 => |x, y| x.powf(y);
        C128 => |x, y| x.powc(y);
        i32 => |x, y| x.wrapping_pow(y as u32);
        i64 => |x, y| x.wrapping_pow(y as u32).wrapping_mul(high_power(x, (y >> 32) as u32));
    );
    let exponents = inputs[1];
    if DType::INTEGERS.contains(&exponents.dtype()) && !inputs[0].is_empty() {
        dispatch!(integer exponents.dtype(), T => match exponents.as_slice::<T>()?.iter().find(|&&y| y < T::default()) {
            Some(y) => Err(invalid!("an integer cannot be raised to the negative power {y}")),
            None => Ok(()),
        })?;
    }
    POWER(attrs, inputs)
}

/// `x` to the power of `high << 32`, which is more than `wrapping_pow` takes.
fn high_power(x: i64, high: u32) -> i64 {
    x.wrapping_pow(high).wrapping_pow(1 << 16).wrapping_pow(1 << 16)
}

pub(super) static ATAN2: OpDef =
    binary!("Atan2", DType::FLOATS, formula!(COSTLY; f32, f64 => |y, x| y.atan2(x)))
        .with_inputs(&[Arg::typed("y", "T"), Arg::typed("x", "T")])
        .with_gradient(|cx, op| {
            let scaled = cx.div(op.dy()?, cx.add(cx.square(&op.inputs[0])?, cx.square(&op.inputs[1])?)?)?;
            partials(cx, op, &|_, x, _| cx.mul(x, &scaled), &|y, _, _| cx.mul(cx.neg(y)?, &scaled))
        });

pub(super) static XLOGY: OpDef = binary!(
    "Xlogy",
    DType::FLOATS,
    formula!(COSTLY; f32, f64 => |x, y| if x == 0.0 { 0.0 } else { x * y.ln() })
)
.with_gradient(|cx, op| {
    partials(cx, op, &|_, y, dz| cx.mul(dz, cx.log(y)?), &|x, y, dz| cx.mul(dz, cx.op("Xdivy", &[x, y])?))
});

pub(super) static XLOG1PY: OpDef = binary!(
    "Xlog1py",
    DType::FLOATS,
    formula!(COSTLY; f32, f64 => |x, y| if x == 0.0 { 0.0 } else { x * y.ln_1p() })
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broadcast_that_is_shared_between_cores_reaches_every_element() {
        let rows = Tensor::vector((0..601).map(|row| row * 997)).reshape([601, 1]).unwrap();
        let sum = SUM(&Attrs::new(), &[&rows, &Tensor::vector(0..997)]).unwrap();
        assert!(sum[0].as_slice::<i32>().unwrap().iter().copied().eq(0..601 * 997));
    }
}
