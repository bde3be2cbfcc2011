//! Comparisons, tests of floats, and operations on bools and bits. None has a gradient.

use num_traits::PrimInt;

use super::elementwise::{C128, CHEAP, binary, broadcast_shape, formula, unary, zip, zip_run};
use crate::op::{Arg, AttrDef, AttrKind, Attrs, KernelFn, OpDef, Outputs, Spec, same_shape};
use crate::tensor::dispatch;
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const BOOL_Y: &[Arg] = &[Arg::fixed("y", DType::Bool)];
const BOOL_Z: &[Arg] = &[Arg::fixed("z", DType::Bool)];

macro_rules! ordering {
    ($name:literal, $operator:tt) => {
        binary!($name, DType::NUMBERS, formula!(CHEAP; f32, f64, i32, i64, u64 => |x, y| x $operator y))
            .with_outputs(BOOL_Z)
    };
}

pub(super) static LESS: OpDef = ordering!("Less", <);
pub(super) static LESS_EQUAL: OpDef = ordering!("LessEqual", <=);
pub(super) static GREATER: OpDef = ordering!("Greater", >);
pub(super) static GREATER_EQUAL: OpDef = ordering!("GreaterEqual", >=);

pub(super) static EQUAL: OpDef = equality("Equal", compare::<true>);
pub(super) static NOT_EQUAL: OpDef = equality("NotEqual", compare::<false>);

/// Unless this attribute is set, shapes that do not broadcast are simply unequal.
const STRICT: &str = "incompatible_shape_error";

const fn equality(name: &'static str, kernel: KernelFn) -> OpDef {
    const ATTRS: &[AttrDef] =
        &[AttrDef::dtype("T", DType::ALL), AttrDef::new(STRICT, AttrKind::Bool).or(|| true.into())];
    OpDef::new(name, equality_shape, kernel)
        .with_inputs(super::elementwise::X_AND_Y)
        .with_outputs(BOOL_Z)
        .with_attrs(ATTRS)
}

fn equality_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let shapes = broadcast_shape(attrs, inputs);
    if attrs.bool(STRICT)? {
        shapes
    } else if inputs.iter().all(|input| input.shape.to_shape().is_some()) {
        Ok(shapes.unwrap_or_else(|_| vec![PartialShape::scalar()]))
    } else {
        Ok(vec![PartialShape::unknown()])
    }
}

fn compare<const SAME: bool>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    if !attrs.bool(STRICT)? && inputs[0].shape().broadcast(inputs[1].shape()).is_err() {
        return Ok([Tensor::scalar(!SAME)].into());
    }
    if inputs[0].dtype() == DType::String {
        return Ok([zip::<Bytes, _>(inputs, CHEAP, |out, x, y| {
            zip_run(out, x, y, |x, y| (x == y) == SAME)
        })?]
        .into());
    }
    let kernel: KernelFn = formula!(CHEAP; f32, f64, i32, i64, u64, C128, bool => |x, y| (x == y) == SAME);
    kernel(attrs, inputs)
}

pub(super) static IS_NAN: OpDef =
    unary!("IsNan", DType::FLOATS, formula!(CHEAP; f32, f64 => |x| x.is_nan())).with_outputs(BOOL_Y);
pub(super) static IS_INF: OpDef =
    unary!("IsInf", DType::FLOATS, formula!(CHEAP; f32, f64 => |x| x.is_infinite())).with_outputs(BOOL_Y);
pub(super) static IS_FINITE: OpDef =
    unary!("IsFinite", DType::FLOATS, formula!(CHEAP; f32, f64 => |x| x.is_finite())).with_outputs(BOOL_Y);

pub(super) static LOGICAL_AND: OpDef = connective("LogicalAnd", formula!(CHEAP; bool => |x, y| x & y));
pub(super) static LOGICAL_OR: OpDef = connective("LogicalOr", formula!(CHEAP; bool => |x, y| x | y));
pub(super) static LOGICAL_NOT: OpDef = OpDef::new("LogicalNot", same_shape, formula!(CHEAP; bool => |x| !x))
    .with_inputs(&[Arg::fixed("x", DType::Bool)])
    .with_outputs(BOOL_Y);

const fn connective(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::fixed("x", DType::Bool), Arg::fixed("y", DType::Bool)];
    OpDef::new(name, broadcast_shape, kernel).with_inputs(INPUTS).with_outputs(BOOL_Z)
}

pub(super) static BITWISE_AND: OpDef =
    binary!("BitwiseAnd", DType::INTEGERS, formula!(CHEAP; i32, i64, u64 => |x, y| x & y));
pub(super) static BITWISE_OR: OpDef =
    binary!("BitwiseOr", DType::INTEGERS, formula!(CHEAP; i32, i64, u64 => |x, y| x | y));
pub(super) static BITWISE_XOR: OpDef =
    binary!("BitwiseXor", DType::INTEGERS, formula!(CHEAP; i32, i64, u64 => |x, y| x ^ y));
pub(super) static INVERT: OpDef = unary!("Invert", DType::INTEGERS, formula!(CHEAP; i32, i64, u64 => |x| !x));
pub(super) static LEFT_SHIFT: OpDef = binary!("LeftShift", DType::INTEGERS, shift::<true>);
pub(super) static RIGHT_SHIFT: OpDef = binary!("RightShift", DType::INTEGERS, shift::<false>);

/// Shifts are not widened, because the distance is clamped to the width of the type.
fn shift<const LEFT: bool>(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    #[inline(always)]
    fn shifted<T: PrimInt>(x: T, by: T, left: bool) -> T {
        let by = by.max(T::zero()).to_usize().unwrap_or(usize::MAX).min(8 * size_of::<T>() - 1);
        if left { x << by } else { x >> by }
    }
    let z = dispatch!(integer inputs[0].dtype(), T => {
        zip::<T, T>(inputs, CHEAP, |out, x, y| zip_run(out, x, y, |&x, &y| shifted(x, y, LEFT)))
    });
    Ok([z?].into())
}
