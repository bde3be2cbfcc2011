//! `Cast`: converts each element to another type.

use super::math::{map, map_run};
use crate::op::{Arg, AttrDef, AttrKind, Attrs, Backward, OpDef, Outputs};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{Complex, Context, DType, Element, Handle, Result, Tensor};

pub(super) static CAST: OpDef = OpDef::new("Cast", |_, inputs| Ok(vec![inputs[0].shape.clone()]), kernel)
    .with_inputs(&[Arg::typed("x", "SrcT")])
    .with_outputs(&[Arg::typed("y", "DstT")])
    .with_attrs(&[
        AttrDef::new("SrcT", AttrKind::Type(DType::ALL)),
        AttrDef::new("DstT", AttrKind::Type(DType::ALL)),
        AttrDef::new("Truncate", AttrKind::Bool).or(|| false.into()),
    ])
    .with_gradient(gradient);

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, target) = (inputs[0], attrs.dtype("DstT")?);
    let truncate = attrs.bool("Truncate")? && x.dtype().is_float();
    Ok([match target.mantissa_digits().filter(|_| truncate) {
        Some(digits) => cast(&truncated(x, digits)?, target)?,
        None => cast(x, target)?,
    }]
    .into())
}

/// Integers wrap, and floats round to the nearest float or towards zero.
pub(super) fn cast(x: &Tensor, target: DType) -> Result<Tensor> {
    if x.dtype() == target {
        return Ok(x.clone());
    }
    if x.dtype().is_complex() || target.is_complex() {
        return with_complex(x, target);
    }
    dispatch!(primitive x.dtype(), T => dispatch!(primitive target, U => convert::<T, U>(x)))
}

/// A real type takes the real part alone, even `bool`, as in TensorFlow.
fn with_complex(x: &Tensor, target: DType) -> Result<Tensor> {
    match (x.dtype(), target.part()) {
        (DType::C64, Some(_)) => each(x, |z: &Complex<f32>| Complex::new(f64::from(z.re), z.im.into())),
        (DType::C128, Some(_)) => each(x, |z: &Complex<f64>| Complex::new(z.re as f32, z.im as f32)),
        (_, Some(part)) => dispatch!(real part, T => each(&cast(x, part)?, |&re: &T| Complex::from(re))),
        (source, None) => cast(&dispatch!(complex source, T => each(x, |z: &Complex<T>| z.re))?, target),
    }
}

fn each<T: Element, U: Element>(x: &Tensor, convert: impl Fn(&T) -> U) -> Result<Tensor> {
    let mut out = allocate::<U>(x.shape())?;
    out.extend(x.as_slice::<T>()?.iter().map(convert));
    Tensor::new(x.shape().clone(), out)
}

/// Not [`map`], which would compile its loop several times over for each pair of types.
fn convert<T: Primitive, U: Primitive>(x: &Tensor) -> Result<Tensor> {
    let mut out = allocate::<U>(x.shape())?;
    out.extend(x.as_slice::<T>()?.iter().map(|value| value.cast::<U>()));
    Tensor::new(x.shape().clone(), out)
}

/// Cuts each mantissa to `digits`, so that a narrowing cast has nothing to round.
fn truncated(x: &Tensor, digits: u32) -> Result<Tensor> {
    let kept = u64::MAX << (f64::MANTISSA_DIGITS - digits);
    let cut = move |&x: &f64| if x.is_nan() { x } else { f64::from_bits(x.to_bits() & kept) };
    map(&cast(x, DType::F64)?, 1, &|out, x| map_run(out, x, cut))
}

fn gradient(context: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let source = op.attrs.dtype("SrcT")?;
    Ok(vec![match op.gradients {
        [Some(dy)] if source.is_float() && dy.dtype().is_float() => Some(context.cast(dy, source)?),
        _ => None,
    }])
}
