//! Lists of tensors, which loops read from and collect into. Each op leaves its input list as it was.

mod bulk;
pub(super) mod rows;
mod slots;
mod value;

use self::value::List;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &EMPTY,
    &RESERVE,
    &FROM_TENSOR,
    &LENGTH,
    &GET_ITEM,
    &SET_ITEM,
    &PUSH_BACK,
    &STACK,
    &GATHER,
    &bulk::CONCAT,
    &bulk::SPLIT,
    &bulk::SCATTER,
    &bulk::SCATTER_INTO,
];

const ELEMENT: AttrDef = AttrDef::dtype("element_dtype", DType::ALL);
const NEW: &[AttrDef] = &[ELEMENT, AttrDef::dtype("shape_type", DType::INDICES)];
const INPUT: Arg = Arg::fixed("input_handle", DType::Variant);
const OUTPUT: &[Arg] = &[Arg::fixed("output_handle", DType::Variant)];
const INDEX: Arg = Arg::fixed("index", DType::I32);
const SHAPE: Arg = Arg::typed("element_shape", "shape_type");
const HINT: Arg = Arg::fixed("element_shape", DType::I32);

static EMPTY: OpDef = OpDef::new("EmptyTensorList", scalar, |attrs, inputs| {
    let max_length = u32::try_from(inputs[1].to_index()?).ok();
    Ok(List::new(attrs, element_shape(inputs[0])?, 0, max_length)?.into_outputs())
})
.with_inputs(&[SHAPE, Arg::fixed("max_num_elements", DType::I32)])
.with_outputs(&[Arg::fixed("handle", DType::Variant)])
.with_attrs(NEW);

static RESERVE: OpDef = OpDef::new("TensorListReserve", scalar, |attrs, inputs| {
    let length = inputs[1].to_index()?;
    let length = u32::try_from(length).map_err(|_| invalid!("`num_elements` cannot be {length}"))?;
    Ok(List::new(attrs, element_shape(inputs[0])?, length, None)?.into_outputs())
})
.with_inputs(&[SHAPE, Arg::fixed("num_elements", DType::I32)])
.with_outputs(&[Arg::fixed("handle", DType::Variant)])
.with_attrs(NEW);

static FROM_TENSOR: OpDef = OpDef::new("TensorListFromTensor", scalar, from_tensor)
    .with_inputs(&[Arg::typed("tensor", "element_dtype"), SHAPE])
    .with_outputs(OUTPUT)
    .with_attrs(NEW);

static LENGTH: OpDef = OpDef::new("TensorListLength", scalar, |attrs, inputs| {
    Ok([Tensor::scalar(List::of(attrs, inputs[0])?.len() as i32)].into())
})
.with_inputs(&[INPUT])
.with_outputs(&[Arg::fixed("length", DType::I32)]);

static GET_ITEM: OpDef = OpDef::new("TensorListGetItem", |_, inputs| Ok(vec![hint(&inputs[2])?]), get_item)
    .with_inputs(&[INPUT, INDEX, Arg::typed("element_shape", "Tshape")])
    .with_outputs(&[Arg::typed("item", "element_dtype")])
    .with_attrs(&[ELEMENT, AttrDef::index("Tshape")]);

static SET_ITEM: OpDef = OpDef::new("TensorListSetItem", scalar, set_item)
    .with_inputs(&[INPUT, INDEX, Arg::typed("item", "element_dtype")])
    .with_outputs(OUTPUT)
    .with_attrs(&[ELEMENT, AttrDef::flag("resize_if_index_out_of_bounds")]);

static PUSH_BACK: OpDef = OpDef::new("TensorListPushBack", scalar, |attrs, inputs| {
    let mut list = List::of(attrs, inputs[0])?.clone();
    list.set(list.len(), inputs[1].clone())?;
    Ok(list.into_outputs())
})
.with_inputs(&[INPUT, Arg::typed("tensor", "element_dtype")])
.with_outputs(OUTPUT)
.with_attrs(&[ELEMENT]);

static STACK: OpDef = OpDef::new(
    "TensorListStack",
    |attrs, inputs| stacked(attrs.int("num_elements")?.try_into().ok(), &inputs[1]),
    stack,
)
.with_inputs(&[INPUT, HINT])
.with_outputs(&[Arg::typed("tensor", "element_dtype")])
.with_attrs(&[ELEMENT, AttrDef::int("num_elements").or(|| (-1_i64).into())]);

static GATHER: OpDef =
    OpDef::new("TensorListGather", |_, inputs| stacked(inputs[1].shape.with_rank(1)?[0], &inputs[2]), gather)
        .with_inputs(&[INPUT, Arg::fixed("indices", DType::I32), HINT])
        .with_outputs(&[Arg::typed("values", "element_dtype")])
        .with_attrs(&[ELEMENT]);

/// A scalar -1 stands for an unknown rank, and -1 in a vector for an unknown length.
fn element_shape(shape: &Tensor) -> Result<PartialShape> {
    let dims = shape.to_indices()?;
    match shape.shape().rank() {
        0 if dims[0] == -1 => Ok(PartialShape::unknown()),
        1 if dims.len() <= Shape::MAX_RANK && dims.iter().all(|&dim| dim >= -1) => {
            Ok(PartialShape::new(dims.iter().map(|&dim| dim.try_into().ok())))
        }
        _ => Err(invalid!("`element_shape` must be -1 or a vector of lengths, not {shape:?}")),
    }
}

fn hint(shape: &Spec) -> Result<PartialShape> {
    shape.value.as_ref().map_or(Ok(PartialShape::unknown()), element_shape)
}

fn scalar(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::scalar()])
}

fn stacked(count: Option<usize>, element: &Spec) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([count]).concat(&hint(element)?)])
}

fn from_tensor(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let mut list = List::new(attrs, element_shape(inputs[1])?, 0, None)?;
    for row in rows::unstack(inputs[0])? {
        list.set(list.len(), row)?;
    }
    Ok(list.into_outputs())
}

fn get_item(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let list = List::of(attrs, inputs[0])?;
    Ok([list.get(list.position(inputs[1].to_index()?)?, &element_shape(inputs[2])?)?].into())
}

fn set_item(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (mut list, index) = (List::of(attrs, inputs[0])?.clone(), inputs[1].to_index()?);
    let at = match u32::try_from(index) {
        Ok(at) if attrs.bool("resize_if_index_out_of_bounds")? => at,
        _ => list.position(index)?,
    };
    list.set(at, inputs[2].clone())?;
    Ok(list.into_outputs())
}

fn stack(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (list, wanted) = (List::of(attrs, inputs[0])?, attrs.int("num_elements")?);
    if wanted != -1 && wanted != i64::from(list.len()) {
        return Err(invalid!("expected {wanted} items, but the list has {}", list.len()));
    }
    Ok([list.stack(0..list.len(), &element_shape(inputs[1])?)?].into())
}

fn gather(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let list = List::of(attrs, inputs[0])?;
    let positions =
        inputs[1].to_indices()?.iter().map(|&at| list.position(at)).collect::<Result<Vec<_>>>()?;
    Ok([list.stack(positions.into_iter(), &element_shape(inputs[2])?)?].into())
}
