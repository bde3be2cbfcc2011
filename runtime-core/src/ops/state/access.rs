//! Making, reading and assigning variables.

use std::iter;

use super::{Storage, declared_shape, no_outputs, resource};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, AttrKind, AttrValue, Attrs, KernelFn, OpDef, Outputs};
use crate::tensor::{Number, Primitive, Wide, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

/// The `shared_name` with which TensorFlow asks for a variable that is not shared.
pub(crate) const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

const fn text(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::String).or(|| "".into())
}

pub(super) static VAR_HANDLE: OpDef =
    OpDef::new("VarHandleOp", |_, _| Ok(vec![PartialShape::scalar()]), var_handle)
        .with_outputs(&[resource("resource")])
        .with_attrs(&[
            text("container"),
            text("shared_name"),
            text("debug_name"),
            AttrDef::dtype("dtype", DType::ALL),
            AttrDef::new("shape", AttrKind::Shape),
            AttrDef::new("allowed_devices", AttrKind::Strings).or(|| AttrValue::Strings(Vec::new())),
        ])
        .stateful();

fn var_handle(attrs: &Attrs, _: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (dtype, shape) = (attrs.dtype("dtype")?, attrs.shape("shape")?.clone());
    if dtype == DType::Resource {
        return Err(invalid!("a variable cannot hold a resource"));
    }
    let storage = match attrs.string("shared_name")? {
        "" | ANONYMOUS => Storage::new(dtype, shape),
        name => Storage::shared(attrs.string("container")?, name, dtype, shape)?,
    };
    Ok([storage.into_handle()].into())
}

pub(super) static READ: OpDef = OpDef::new(
    "ReadVariableOp",
    |_, inputs| Ok(vec![declared_shape(&inputs[0])]),
    |attrs, inputs| Ok([Storage::of(inputs[0])?.lock(attrs.dtype("dtype")?)?.clone()].into()),
)
.with_inputs(&[resource("resource")])
.with_outputs(&[Arg::typed("value", "dtype")])
.with_attrs(&[AttrDef::dtype("dtype", DType::ALL)])
.with_gradient(|_, op| Ok(op.gradients.to_vec()))
.stateful();

pub(super) static IS_INITIALIZED: OpDef = OpDef::new(
    "VarIsInitializedOp",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, inputs| Ok([Tensor::scalar(Storage::of(inputs[0])?.is_initialized())].into()),
)
.with_inputs(&[resource("resource")])
.with_outputs(&[Arg::fixed("is_initialized", DType::Bool)])
.stateful();

pub(super) static VARIABLE_SHAPE: OpDef = OpDef::new(
    "VariableShape",
    |_, inputs| Ok(vec![PartialShape::new([declared_shape(&inputs[0]).rank()])]),
    variable_shape,
)
.with_inputs(&[resource("input")])
.with_outputs(&[Arg::typed("output", "out_type")])
.with_attrs(&[AttrDef::index("out_type")])
.stateful();

fn variable_shape(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let storage = Storage::of(inputs[0])?;
    let shape = storage.lock(storage.dtype())?.shape().clone();
    if attrs.dtype("out_type")? == DType::I64 {
        return Ok([Tensor::indices(shape.dims().iter().copied())].into());
    }
    let dims: Result<Vec<i32>, _> = shape.dims().iter().map(|&dim| dim.try_into()).collect();
    Ok([Tensor::vector(dims.map_err(|_| invalid!("shape {shape} does not fit int32"))?)].into())
}

const ASSIGN_INPUTS: &[Arg] = &[resource("resource"), Arg::typed("value", "dtype")];

pub(super) static ASSIGN: OpDef = OpDef::new("AssignVariableOp", no_outputs, |attrs, inputs| {
    Storage::of(inputs[0])?.assign(inputs[1], attrs.bool("validate_shape")?).map(|()| Outputs::new())
})
.with_inputs(ASSIGN_INPUTS)
.with_attrs(&[AttrDef::dtype("dtype", DType::ALL), AttrDef::flag("validate_shape")])
.stateful();

pub(super) static ASSIGN_ADD: OpDef =
    arithmetic("AssignAddVariableOp", |_, inputs| accumulate(inputs, false));
pub(super) static ASSIGN_SUB: OpDef = arithmetic("AssignSubVariableOp", |_, inputs| accumulate(inputs, true));

const fn arithmetic(name: &'static str, kernel: KernelFn) -> OpDef {
    const ATTRS: &[AttrDef] = &[AttrDef::dtype("dtype", DType::NUMBERS)];
    OpDef::new(name, no_outputs, kernel).with_inputs(ASSIGN_INPUTS).with_attrs(ATTRS).stateful()
}

fn accumulate(inputs: &[&Tensor], subtract: bool) -> Result<Outputs<Tensor>> {
    let change = inputs[1];
    let mut value = Storage::of(inputs[0])?.lock(change.dtype())?;
    if value.shape() != change.shape() {
        return Err(invalid!(
            "cannot update a variable of shape {} with shape {}",
            value.shape(),
            change.shape()
        ));
    }
    dispatch!(number change.dtype(), T => add_in_place::<T>(&mut value, change, subtract))?;
    Ok(Outputs::new())
}

fn add_in_place<T: Number>(value: &mut Tensor, change: &Tensor, subtract: bool) -> Result<()> {
    let change = change.as_slice::<T>()?;
    let negate = |x: T| {
        if T::DTYPE.is_float() {
            T::Wide::from_f64(-x.cast::<f64>())
        } else {
            T::Wide::from_i64(x.cast::<i64>().wrapping_neg())
        }
    };
    in_parallel(
        value.make_mut::<T>()?,
        1,
        1,
        #[inline(always)]
        |offset, part| {
            for (x, &change) in iter::zip(part, &change[offset..]) {
                *x = x.cast::<T::Wide>().plus(if subtract { negate(change) } else { change.cast() }).cast();
            }
        },
    );
    Ok(())
}
