//! Ops that fail, or else change nothing.

use super::identity::{backward, forward};
use super::known::ANY;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, same_shape};
use crate::tensor::{Primitive, dispatch};
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const INPUT: &[Arg] = &[Arg::typed("input", "T")];
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const MESSAGE: AttrDef = AttrDef::new("message", AttrKind::String);

/// The most elements of one tensor that a failed assertion shows.
const MAX_SHOWN: usize = 100;

pub(super) static ASSERT: OpDef = OpDef::new("Assert", |_, _| Ok(Vec::new()), assert)
    .with_inputs(&[Arg::fixed("condition", DType::Bool), Arg::list("data", "T")])
    .with_attrs(&[
        AttrDef::new("T", AttrKind::Types(DType::ALL)),
        AttrDef::int("summarize").or(|| 3_i64.into()),
    ])
    .stateful();

pub(super) static CHECK_NUMERICS: OpDef = OpDef::new("CheckNumerics", same_shape, check_numerics)
    .with_inputs(&[Arg::typed("tensor", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS), MESSAGE])
    .with_gradient(|cx, op| {
        op.each(|_| cx.execute_one("CheckNumerics", &[op.dy()?], op.attrs.clone()).map(Some))
    })
    .stateful();

pub(super) static ENSURE_SHAPE: OpDef = OpDef::new(
    "EnsureShape",
    |attrs, inputs| Ok(vec![ensured(attrs, &inputs[0].shape)?]),
    |attrs, inputs| ensured(attrs, &inputs[0].shape().into()).and_then(|_| forward(attrs, inputs)),
)
.with_inputs(INPUT)
.with_outputs(OUTPUT)
.with_attrs(&[AttrDef::new("shape", AttrKind::Shape), ANY])
.with_gradient(backward);

pub(super) static PREVENT_GRADIENT: OpDef = OpDef::new("PreventGradient", same_shape, forward)
    .with_inputs(INPUT)
    .with_outputs(OUTPUT)
    .with_attrs(&[ANY, MESSAGE.or(|| "".into())]);

pub(super) static SNAPSHOT: OpDef =
    OpDef::new("Snapshot", same_shape, forward).with_inputs(INPUT).with_outputs(OUTPUT).with_attrs(&[ANY]);

fn ensured(attrs: &Attrs, shape: &PartialShape) -> Result<PartialShape> {
    let wanted = attrs.shape("shape")?;
    wanted.merge(shape).map_err(|_| invalid!("expected shape {wanted}, but got {shape}"))
}

fn summary(x: &Tensor, count: usize) -> Result<String> {
    let items: Vec<_> = match x.as_slice::<Bytes>() {
        Ok(texts) => {
            texts.iter().take(count).map(|text| String::from_utf8_lossy(text).into_owned()).collect()
        }
        Err(_) => dispatch!(any x.dtype(), T => {
            x.as_slice::<T>()?.iter().take(count).map(|value| format!("{value:?}")).collect()
        }),
    };
    Ok(format!("[{}{}]", items.join(" "), if x.len() > count { "..." } else { "" }))
}

fn assert(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    if inputs[0].to_scalar::<bool>()? {
        return Ok(Outputs::new());
    }
    let count = usize::try_from(attrs.int("summarize")?).map_or(MAX_SHOWN, |count| count.min(MAX_SHOWN));
    let data = inputs[1..].iter().map(|x| summary(x, count)).collect::<Result<Vec<_>>>()?;
    Err(invalid!("assertion failed: {}", data.join(" ")))
}

fn check_numerics(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let odd = dispatch!(float inputs[0].dtype(), T => {
        Ok(inputs[0].as_slice::<T>()?.iter().map(|value| value.cast::<f64>()).find(|value| !value.is_finite()))
    })?;
    match odd {
        Some(value) => Err(invalid!("{}: the tensor holds {value}", attrs.string("message")?)),
        None => forward(attrs, inputs),
    }
}
