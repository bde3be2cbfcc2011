//! `Cast`: converts each element to another type.

use crate::op::{Arg, AttrDef, AttrKind, Attrs, Backward, OpDef, Outputs};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{Context, DType, Handle, Result, Tensor};

pub(super) static CAST: OpDef = OpDef::new("Cast", |_, inputs| Ok(vec![inputs[0].shape.clone()]), kernel)
    .with_inputs(&[Arg::typed("x", "SrcT")])
    .with_outputs(&[Arg::typed("y", "DstT")])
    .with_attrs(&[
        AttrDef::new("SrcT", AttrKind::Type(DType::ALL)),
        AttrDef::new("DstT", AttrKind::Type(DType::ALL)),
        AttrDef::new("Truncate", AttrKind::Bool).or(|| false.into()),
    ])
    .with_gradient(gradient);

impl Context {
    /// Converts to `dtype`. Integers wrap, and floats round to the nearest float or towards zero.
    ///
    /// A float outside an integer type's range saturates and NaN gives 0; TensorFlow leaves both undefined.
    pub fn cast(&self, x: &Handle, dtype: DType) -> Result<Handle> {
        self.execute_one(CAST.name(), &[x], Attrs::new().with("DstT", dtype))
    }
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, target) = (inputs[0], attrs.dtype("DstT")?);
    if x.dtype() == target {
        return Ok([x.clone()].into());
    }
    let truncate = attrs.bool("Truncate")? && x.dtype().is_float();
    let digits = target.mantissa_digits().filter(|_| truncate);
    let y = dispatch!(primitive x.dtype(), T => dispatch!(primitive target, U => convert::<T, U>(x, digits)));
    Ok([y?].into())
}

/// With `digits`, the mantissa is cut to that many instead of being rounded.
fn convert<T: Primitive, U: Primitive>(x: &Tensor, digits: Option<u32>) -> Result<Tensor> {
    let (values, mut out) = (x.as_slice::<T>()?.iter(), allocate::<U>(x.shape())?);
    match digits {
        None => out.extend(values.map(|value| value.cast::<U>())),
        Some(digits) => {
            let kept = u64::MAX << (f64::MANTISSA_DIGITS - digits);
            let cut = |x: f64| if x.is_nan() { x } else { f64::from_bits(x.to_bits() & kept) };
            out.extend(values.map(|value| U::from_f64(cut(value.cast()))));
        }
    }
    Tensor::new(x.shape().clone(), out)
}

fn gradient(context: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let source = op.attrs.dtype("SrcT")?;
    Ok(vec![match op.gradients {
        [Some(dy)] if source.is_float() && dy.dtype().is_float() => Some(context.cast(dy, source)?),
        _ => None,
    }])
}
