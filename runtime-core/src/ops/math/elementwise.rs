//! What elementwise ops share: signatures, loops and the chain rule.
//!
//! An op gives a formula for each type that it computes in. Only the innermost loop is compiled for
//! each formula; allocation, broadcasting and threads are compiled once for each type.

use smallvec::SmallVec;

use super::broadcast::Runs;
use crate::kernel::{in_parallel, vectorized};
use crate::op::{Arg, Attrs, Backward, Outputs, Spec};
use crate::ops::cast::cast;
use crate::tensor::overwritable;
use crate::{Context, DType, Element, Handle, PartialShape, Result, Tensor};

pub(super) const X: &[Arg] = &[Arg::typed("x", "T")];
pub(super) const Y: &[Arg] = &[Arg::typed("y", "T")];
pub(super) const X_AND_Y: &[Arg] = &[Arg::typed("x", "T"), Arg::typed("y", "T")];
pub(super) const Z: &[Arg] = &[Arg::typed("z", "T")];

/// The type of complex formulas. `complex64` is widened to it, where its products cannot overflow.
pub(super) type C128 = crate::Complex<f64>;

/// The cost of one element of a formula that is a few instructions.
pub(in crate::ops) const CHEAP: usize = 1;
/// The cost of one element of a formula that divides, sums a series or calls the maths library.
pub(in crate::ops) const COSTLY: usize = 8;

/// An op from `x` to `y`, both of one of `$types`.
macro_rules! unary {
    ($name:literal, $types:expr, $kernel:expr) => {
        $crate::op::OpDef::new($name, $crate::op::same_shape, $kernel)
            .with_inputs($crate::ops::math::elementwise::X)
            .with_outputs($crate::ops::math::elementwise::Y)
            .with_attrs(&[$crate::op::AttrDef::dtype("T", $types)])
    };
}

/// An op that broadcasts `x` and `y` to `z`, all of one of `$types`.
macro_rules! binary {
    ($name:literal, $types:expr, $kernel:expr) => {
        $crate::op::OpDef::new($name, $crate::ops::math::elementwise::broadcast_shape, $kernel)
            .with_inputs($crate::ops::math::elementwise::X_AND_Y)
            .with_outputs($crate::ops::math::elementwise::Z)
            .with_attrs(&[$crate::op::AttrDef::dtype("T", $types)])
    };
}

/// A kernel, from a cost and formulas such as `f32, f64 => |x, y| x + y;`. See [`widened`] for the
/// types that need none.
macro_rules! formula {
    ($cost:expr; $($($T:ty),+ => |$x:ident| $body:expr);+ $(;)?) => {
        $crate::ops::math::elementwise::formula!(@kernel inputs, $($($T => {
            use $crate::ops::math::elementwise::{map, map_run};
            map::<$T, _>(inputs[0], $cost, &|out, x| map_run(out, x, #[inline(always)] |&$x: &$T| $body))
        })+)+)
    };
    ($cost:expr; $($($T:ty),+ => |$x:pat_param, $y:pat_param| $body:expr);+ $(;)?) => {
        $crate::ops::math::elementwise::formula!(@kernel inputs, $($($T => {
            use $crate::ops::math::elementwise::{zip, zip_run};
            zip::<$T, _>(inputs, $cost, |out, x, y| zip_run(out, x, y, #[inline(always)] |&$x: &$T, &$y: &$T| $body))
        })+)+)
    };
    (@kernel $inputs:ident, $($T:ty => $run:block)+) => {
        |_: &$crate::op::Attrs, inputs: &[&$crate::Tensor]| {
            $crate::ops::math::elementwise::widened(inputs, &|$inputs| match $inputs[0].dtype() {
                $(<$T as $crate::Element>::DTYPE => $run)+
                other => Err($crate::error::invalid!("{other} is not supported")),
            })
        }
    };
}
pub(super) use {binary, formula, unary};

pub(in crate::ops) fn broadcast_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs.iter().try_fold(PartialShape::scalar(), |shape, input| shape.broadcast(&input.shape))?])
}

/// Runs `kernel`, whose inputs are all of one type, in `f32`, `f64`, `i32`, `i64`, `u64` or [`C128`] if
/// they are numbers. Narrowing the result rounds or wraps it as computing in the narrow type would have.
pub(super) fn widened(
    inputs: &[&Tensor],
    kernel: &dyn Fn(&[&Tensor]) -> Result<Tensor>,
) -> Result<Outputs<Tensor>> {
    let narrow = inputs[0].dtype();
    let wide = match narrow {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        DType::C64 => DType::C128,
        _ => return Ok([kernel(inputs)?].into()),
    };
    let inputs = inputs.iter().map(|input| cast(input, wide)).collect::<Result<SmallVec<[_; 2]>>>()?;
    let output = kernel(&inputs.iter().collect::<SmallVec<[_; 2]>>())?;
    Ok([if output.dtype() == wide { cast(&output, narrow)? } else { output }].into())
}

/// Fills its first argument from the second, which is as long.
type MapRun<'a, T, U> = &'a (dyn Fn(&mut [U], &[T]) + Sync);

pub(in crate::ops) fn map<T: Element, U: Element>(
    x: &Tensor,
    cost: usize,
    run: MapRun<'_, T, U>,
) -> Result<Tensor> {
    let values = x.as_slice::<T>()?;
    if x.shape().rank() == 0 {
        let mut out = U::default();
        run(std::slice::from_mut(&mut out), values);
        return Ok(Tensor::scalar(out));
    }
    let mut out = overwritable(x.shape())?;
    in_parallel(&mut out, 1, cost, |offset, chunk| run(chunk, &values[offset..offset + chunk.len()]));
    Tensor::new(x.shape().clone(), out)
}

#[inline(always)]
pub(in crate::ops) fn map_run<T, U>(out: &mut [U], x: &[T], formula: impl Fn(&T) -> U) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, x) in out.iter_mut().zip(x) {
                *out = formula(x);
            }
        },
    );
}

/// Broadcasts two inputs. Each operand of `run` is as long as its output, or is one element.
pub(in crate::ops) fn zip<T: Element, U: Element>(
    inputs: &[&Tensor],
    cost: usize,
    run: fn(&mut [U], &[T], &[T]),
) -> Result<Tensor> {
    let shapes = [inputs[0].shape(), inputs[1].shape()];
    let (x, y) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?);
    if shapes.iter().all(|shape| shape.rank() == 0) {
        let mut out = U::default();
        run(std::slice::from_mut(&mut out), x, y);
        return Ok(Tensor::scalar(out));
    }
    let shape = shapes[0].broadcast(shapes[1])?;
    let mut out = overwritable(&shape)?;
    let runs = Runs::new(&shape, shapes);
    in_parallel(&mut out, 1, cost, |offset, chunk| {
        runs.each(offset, chunk.len(), |at, [in_x, in_y]| run(&mut chunk[at], &x[in_x], &y[in_y]));
    });
    Tensor::new(shape, out)
}

#[inline(always)]
pub(in crate::ops) fn zip_run<T, U>(out: &mut [U], x: &[T], y: &[T], formula: impl Fn(&T, &T) -> U) {
    vectorized(
        #[inline(always)]
        move || match (x, y) {
            (_, [y]) => {
                for (out, x) in out.iter_mut().zip(x) {
                    *out = formula(x, y);
                }
            }
            ([x], _) => {
                for (out, y) in out.iter_mut().zip(y) {
                    *out = formula(x, y);
                }
            }
            _ => {
                for ((out, x), y) in out.iter_mut().zip(x).zip(y) {
                    *out = formula(x, y);
                }
            }
        },
    );
}

pub(super) type Gradients = Result<Vec<Option<Handle>>>;

/// The gradient of `y = f(x)`, from a function of `x`, `y` and `dy`.
pub(super) fn chain(
    op: &Backward<'_>,
    dx: impl Fn(&Handle, &Handle, &Handle) -> Result<Handle>,
) -> Gradients {
    op.each(|_| dx(&op.inputs[0], &op.outputs[0], op.dy()?).map(Some))
}

/// One input's gradient before broadcasting is undone, from `x`, `y` and `dz`.
type Partial<'a> = &'a dyn Fn(&Handle, &Handle, &Handle) -> Result<Handle>;

/// The gradients of `z = f(x, y)`.
pub(super) fn partials(cx: &Context, op: &Backward<'_>, dx: Partial<'_>, dy: Partial<'_>) -> Gradients {
    op.each(|i| cx.sum_to(&[dx, dy][i](&op.inputs[0], &op.inputs[1], op.dy()?)?, &op.inputs[i]).map(Some))
}

/// `dy` where `mask` holds and 0 elsewhere, even where `dy` is not finite.
pub(super) fn only_where(cx: &Context, mask: &Handle, dy: &Handle) -> Result<Handle> {
    cx.select(mask, dy, cx.constant(0.0, dy.dtype())?)
}
