//! The tensor arrays of TensorFlow 1, which loops read from and collect into. They have no gradients.
//!
//! The ops change an array in place. The `flow` that they pass on carries nothing, and only puts them in order.

mod array;

use self::array::TensorArray;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::ops::array::known::scalar;
use crate::ops::list::rows;
use crate::{DType, Error, ErrorKind, PartialShape, Result, Shape, Tensor};

pub(super) static OPS: &[&OpDef] = &[&NEW, &READ, &WRITE, &GATHER, &SCATTER, &CONCAT, &SPLIT, &SIZE, &CLOSE];

const HANDLE: Arg = Arg::fixed("handle", DType::Resource);
const FLOW: Arg = Arg::fixed("flow_in", DType::F32);
const INDEX: Arg = Arg::fixed("index", DType::I32);
const INDICES: Arg = Arg::fixed("indices", DType::I32);
const LENGTHS: Arg = Arg::fixed("lengths", DType::I64);
const WRITTEN: Arg = Arg::typed("value", "T");
const VALUE: Arg = Arg::typed("value", "dtype");
const DTYPE: AttrDef = AttrDef::dtype("dtype", DType::ALL);

const fn any_shape(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Shape).or(|| PartialShape::unknown().into())
}

static NEW: OpDef = OpDef::new("TensorArrayV3", new_shape, new)
    .with_inputs(&[Arg::fixed("size", DType::I32)])
    .with_outputs(&[HANDLE, Arg::fixed("flow", DType::F32)])
    .with_attrs(&[
        DTYPE,
        any_shape("element_shape"),
        AttrDef::flag("dynamic_size"),
        AttrDef::flag("clear_after_read").or(|| true.into()),
        AttrDef::flag("identical_element_shapes"),
        AttrDef::new("tensor_array_name", AttrKind::String).or(|| "".into()),
    ])
    .stateful();

static READ: OpDef = OpDef::new(
    "TensorArrayReadV3",
    |_, inputs| scalar(&inputs[1], "index").map(|()| vec![PartialShape::unknown()]),
    |attrs, inputs| Ok([TensorArray::of(attrs, inputs[0])?.read(inputs[1].to_index()?)?].into()),
)
.with_inputs(&[HANDLE, INDEX, FLOW])
.with_outputs(&[VALUE])
.with_attrs(&[DTYPE])
.stateful();

static GATHER: OpDef = OpDef::new("TensorArrayGatherV3", gather_shape, gather)
    .with_inputs(&[HANDLE, INDICES, FLOW])
    .with_outputs(&[VALUE])
    .with_attrs(&[DTYPE, any_shape("element_shape")])
    .stateful();

static CONCAT: OpDef = OpDef::new("TensorArrayConcatV3", concat_shape, concat)
    .with_inputs(&[HANDLE, FLOW])
    .with_outputs(&[VALUE, LENGTHS])
    .with_attrs(&[DTYPE, any_shape("element_shape_except0")])
    .stateful();

static WRITE: OpDef = writer("TensorArrayWriteV3", &[HANDLE, INDEX, WRITTEN, FLOW], |attrs, inputs| {
    TensorArray::of(attrs, inputs[0])?.write(inputs[1].to_index()?, inputs[2].clone())?;
    Ok([inputs[3].clone()].into())
});

static SCATTER: OpDef = writer("TensorArrayScatterV3", &[HANDLE, INDICES, WRITTEN, FLOW], |attrs, inputs| {
    let mut array = TensorArray::of(attrs, inputs[0])?;
    for (index, row) in rows::scatter(inputs[2], inputs[1])? {
        array.write(index.into(), row)?;
    }
    Ok([inputs[3].clone()].into())
});

static SPLIT: OpDef = writer("TensorArraySplitV3", &[HANDLE, WRITTEN, LENGTHS, FLOW], |attrs, inputs| {
    let (mut array, parts) = (TensorArray::of(attrs, inputs[0])?, rows::split(inputs[1], inputs[2])?);
    if parts.len() < array.size() {
        return Err(invalid!("{} parts do not fill a tensor array of {} items", parts.len(), array.size()));
    }
    (0..).zip(parts).try_for_each(|(index, part)| array.write(index, part))?;
    Ok([inputs[3].clone()].into())
});

static SIZE: OpDef = OpDef::new("TensorArraySizeV3", scalar_shape, |attrs, inputs| {
    Ok([Tensor::scalar(TensorArray::of(attrs, inputs[0])?.size() as i32)].into())
})
.with_inputs(&[HANDLE, FLOW])
.with_outputs(&[Arg::fixed("size", DType::I32)])
.stateful();

static CLOSE: OpDef = OpDef::new(
    "TensorArrayCloseV3",
    |_, _| Ok(Vec::new()),
    |attrs, inputs| {
        TensorArray::of(attrs, inputs[0])?.close();
        Ok(Outputs::new())
    },
)
.with_inputs(&[HANDLE])
.stateful();

const fn writer(name: &'static str, inputs: &'static [Arg], kernel: KernelFn) -> OpDef {
    OpDef::new(name, scalar_shape, kernel)
        .with_inputs(inputs)
        .with_outputs(const { &[Arg::fixed("flow_out", DType::F32)] })
        .with_attrs(const { &[AttrDef::dtype("T", DType::ALL)] })
        .stateful()
}

fn scalar_shape(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::scalar()])
}

fn new_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    // Such an array could come to hold its own handle, and would then never be freed.
    if let dtype @ (DType::Resource | DType::Variant) = attrs.dtype("dtype")? {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("a tensor array of {dtype} is not supported"),
        ));
    }
    scalar(&inputs[0], "size")?;
    Ok(vec![PartialShape::new([Some(2)]), PartialShape::scalar()])
}

fn new(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    new_shape(attrs, &[inputs[0].clone().into()])?;
    let size = inputs[0].to_index()?;
    let size = size.try_into().map_err(|_| invalid!("`size` cannot be {size}"))?;
    Ok(Outputs::from_vec(vec![TensorArray::create(attrs, size)?, Tensor::scalar(0_f32)]))
}

fn gather_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new(inputs[1].shape.with_rank(1)?).concat(attrs.shape("element_shape")?)])
}

fn gather(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    if inputs[1].shape().rank() != 1 {
        return Err(invalid!("`indices` must be a vector, but has shape {}", inputs[1].shape()));
    }
    let mut array = TensorArray::of(attrs, inputs[0])?;
    let element = array.refine(attrs.shape("element_shape")?)?;
    if inputs[1].is_empty() {
        let unknown = || invalid!("there are no items, and their shape is only known as {element}");
        let shape = Shape::from([0]).concat(element.to_shape().ok_or_else(unknown)?.dims());
        return Ok([Tensor::zeros(attrs.dtype("dtype")?, shape)?].into());
    }
    rows::check_room(inputs[1].len())?;
    let items = inputs[1].as_slice::<i32>()?.iter().map(|&index| array.read(index.into()));
    Ok([Tensor::stack(&items.collect::<Result<Vec<_>>>()?)?].into())
}

fn concat_shape(attrs: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![
        PartialShape::new([None]).concat(attrs.shape("element_shape_except0")?),
        PartialShape::of_rank(1),
    ])
}

fn concat(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let mut array = TensorArray::of(attrs, inputs[0])?;
    rows::check_room(array.size())?;
    let parts = (0..array.size() as i64).map(|index| array.read(index)).collect::<Result<Vec<_>>>()?;
    Ok(rows::concat(attrs.dtype("dtype")?, &parts, attrs.shape("element_shape_except0")?)?
        .into_iter()
        .collect())
}
