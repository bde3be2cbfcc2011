//! Making complex numbers from their parts, and taking them apart.

use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::ops::array::TRANSPOSE;
use crate::ops::array::known::ANY;
use crate::ops::math::{CHEAP, COSTLY, broadcast_shape, map, map_run, zip, zip_run};
use crate::tensor::dispatch;
use crate::{Complex, DType, Result, Tensor};

pub(super) const fn real_type(name: &'static str) -> AttrDef {
    AttrDef::dtype(name, &[DType::F32, DType::F64]).or(|| DType::F32.into())
}

pub(super) const fn complex_type(name: &'static str) -> AttrDef {
    AttrDef::dtype(name, DType::COMPLEX).or(|| DType::C64.into())
}

/// Fails unless the types in these two attributes have the same precision.
pub(super) fn same_precision(attrs: &Attrs, real: &str, complex: &str) -> Result<()> {
    let (part, whole) = (attrs.dtype(real)?, attrs.dtype(complex)?);
    if whole.part() != Some(part) {
        return Err(invalid!("`{real}` is {part} and `{complex}` is {whole}, which differ in precision"));
    }
    Ok(())
}

pub(super) static COMPLEX: OpDef = OpDef::new("Complex", broadcast_shape, join)
    .with_inputs(&[Arg::typed("real", "T"), Arg::typed("imag", "T")])
    .with_outputs(&[Arg::typed("out", "Tout")])
    .with_attrs(&[real_type("T"), complex_type("Tout")]);

fn join(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    same_precision(attrs, "T", "Tout")?;
    let joined = dispatch!(real inputs[0].dtype(), T => {
        zip::<T, _>(inputs, CHEAP, |out, re, im| zip_run(out, re, im, |&re, &im| Complex::new(re, im)))
    });
    Ok([joined?].into())
}

/// An op that gives a float for each complex number.
macro_rules! measure {
    ($name:literal, $cost:expr, |$z:ident| $formula:expr) => {
        OpDef::new($name, same_shape, |attrs, inputs| {
            same_precision(attrs, "Tout", "T")?;
            let measured = dispatch!(complex inputs[0].dtype(), T => {
                map::<Complex<T>, T>(inputs[0], $cost, &|out, x| map_run(out, x, |$z| $formula))
            });
            Ok([measured?].into())
        })
        .with_inputs(&[Arg::typed("input", "T")])
        .with_outputs(&[Arg::typed("output", "Tout")])
        .with_attrs(&[complex_type("T"), real_type("Tout")])
    };
}

pub(super) static REAL: OpDef = measure!("Real", CHEAP, |z| z.re);
pub(super) static IMAG: OpDef = measure!("Imag", CHEAP, |z| z.im);
pub(super) static ANGLE: OpDef = measure!("Angle", COSTLY, |z| z.arg());
pub(super) static COMPLEX_ABS: OpDef = measure!("ComplexAbs", COSTLY, |z| z.norm())
    .with_inputs(&[Arg::typed("x", "T")])
    .with_outputs(&[Arg::typed("y", "Tout")]);

pub(super) static CONJ: OpDef = OpDef::new("Conj", same_shape, |_, inputs| conjugate(inputs[0]))
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[complex_type("T")]);

pub(super) static CONJUGATE_TRANSPOSE: OpDef = OpDef::new(
    "ConjugateTranspose",
    |attrs, inputs| TRANSPOSE.shapes(attrs, inputs),
    |attrs, inputs| conjugate(&TRANSPOSE.compute(attrs, inputs)?[0]),
)
.with_inputs(&[Arg::typed("x", "T"), Arg::typed("perm", "Tperm")])
.with_outputs(&[Arg::typed("y", "T")])
.with_attrs(&[ANY, AttrDef::index("Tperm")]);

fn conjugate(x: &Tensor) -> Result<Outputs<Tensor>> {
    if !x.dtype().is_complex() {
        return Ok([x.clone()].into());
    }
    let conjugated = dispatch!(complex x.dtype(), T => {
        map::<Complex<T>, _>(x, CHEAP, &|out, x| map_run(out, x, Complex::conj))
    });
    Ok([conjugated?].into())
}
