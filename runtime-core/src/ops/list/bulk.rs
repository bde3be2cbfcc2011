//! The ops behind `scatter`, `unstack`, `split` and `concat` of a `tf.TensorArray`.

use super::value::List;
use super::{ELEMENT, INPUT, NEW, OUTPUT, SHAPE, element_shape, hint, rows, scalar};
use crate::error::invalid;
use crate::op::{Arg, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const TENSOR: Arg = Arg::typed("tensor", "element_dtype");
const INDICES: Arg = Arg::fixed("indices", DType::I32);
const LENGTHS: Arg = Arg::fixed("lengths", DType::I64);

pub(super) static SCATTER: OpDef = OpDef::new("TensorListScatterV2", scalar, |attrs, inputs| {
    let length = match inputs[3].to_index()? {
        // The indices decide.
        -1 => 0,
        length if length < 0 => return Err(invalid!("`num_elements` cannot be {length}")),
        length => match inputs[1].to_indices()?.iter().find(|&&index| index >= length) {
            Some(index) => return Err(invalid!("index {index} is outside a list of {length} items")),
            None => length as u32,
        },
    };
    scatter(List::new(attrs, element_shape(inputs[2])?, length, None)?, inputs[0], inputs[1])
})
.with_inputs(&[TENSOR, INDICES, SHAPE, Arg::fixed("num_elements", DType::I32)])
.with_outputs(OUTPUT)
.with_attrs(NEW);

pub(super) static SCATTER_INTO: OpDef =
    OpDef::new("TensorListScatterIntoExistingList", scalar, |attrs, inputs| {
        scatter(List::of(attrs, inputs[0])?.clone(), inputs[1], inputs[2])
    })
    .with_inputs(&[INPUT, TENSOR, INDICES])
    .with_outputs(OUTPUT)
    .with_attrs(&[ELEMENT]);

pub(super) static SPLIT: OpDef = OpDef::new("TensorListSplit", scalar, |attrs, inputs| {
    // The parts differ in length, whatever `element_shape` says.
    let element = PartialShape::new([None]).concat(&row_shape(&element_shape(inputs[1])?)?);
    let mut list = List::new(attrs, element, 0, None)?;
    for part in rows::split(inputs[0], inputs[2])? {
        list.set(list.len(), part)?;
    }
    Ok(list.into_outputs())
})
.with_inputs(&[TENSOR, SHAPE, LENGTHS])
.with_outputs(OUTPUT)
.with_attrs(NEW);

pub(super) static CONCAT: OpDef = OpDef::new("TensorListConcatV2", concat_shape, concat)
    .with_inputs(&[INPUT, SHAPE, Arg::fixed("leading_dims", DType::I64)])
    .with_outputs(&[TENSOR, LENGTHS])
    .with_attrs(NEW);

/// Sets the items, and grows the list to hold them.
fn scatter(mut list: List, tensor: &Tensor, indices: &Tensor) -> Result<Outputs<Tensor>> {
    for (index, row) in rows::scatter(tensor, indices)? {
        list.set(index.try_into().map_err(|_| invalid!("index {index} is negative"))?, row)?;
    }
    Ok(list.into_outputs())
}

fn row_shape(element: &PartialShape) -> Result<PartialShape> {
    match element.dims() {
        None => Ok(PartialShape::unknown()),
        Some([]) => Err(invalid!("the items cannot be scalars")),
        Some([_, rest @ ..]) => Ok(PartialShape::new(rest.iter().copied())),
    }
}

fn concat_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([None]).concat(&row_shape(&hint(&inputs[1])?)?), PartialShape::of_rank(1)])
}

fn concat(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (list, dtype) = (List::of(attrs, inputs[0])?, attrs.dtype("element_dtype")?);
    let (given, leading) = (element_shape(inputs[1])?, inputs[2].as_slice::<i64>()?);
    rows::check_room(list.len() as usize)?;
    let mut row = row_shape(&given)?.merge(&row_shape(list.element())?)?;
    if let Some(item) = (0..list.len()).find_map(|at| list.item(at)) {
        row = row.merge(&row_shape(&item.shape().into())?)?;
    }
    // An unset item counts as zeros, of the length that the list or else `leading_dims` states.
    let length = |at: u32| {
        let stated = || leading.get(at as usize).and_then(|&length| usize::try_from(length).ok());
        let length = given.dim(0).or(list.element().dim(0)).or_else(stated);
        length.ok_or_else(|| invalid!("item {at} is unset, and its length is not known"))
    };
    let unset = (0..list.len()).filter(|&at| list.item(at).is_none());
    // All are cut from one tensor, so that nothing large is made before the result's size is checked.
    let zeros = match unset.map(length).collect::<Result<Vec<_>>>()?.into_iter().max() {
        Some(longest) => {
            let known =
                row.to_shape().ok_or_else(|| invalid!("no item is set, and a row is only known as {row}"))?;
            Tensor::zeros(dtype, Shape::from([longest]).concat(known.dims()))?
        }
        None => Tensor::zeros(dtype, [0])?,
    };
    let part = |at: u32| list.item(at).map_or_else(|| zeros.slice(0..length(at)?), |item| Ok(item.clone()));
    let parts = (0..list.len()).map(part).collect::<Result<Vec<_>>>()?;
    Ok(rows::concat(dtype, &parts, &row)?.into_iter().collect())
}
