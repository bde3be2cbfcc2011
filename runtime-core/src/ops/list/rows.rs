//! Cutting a tensor into items along its first axis and joining them again, for lists and tensor arrays.

use crate::error::invalid;
use crate::tensor::{allocate, dispatch};
use crate::{DType, PartialShape, Result, Shape, Tensor};

/// Items that are empty or unset cost nothing to ask for, so their number is held to the size limit.
pub(in crate::ops) fn check_room(items: usize) -> Result<()> {
    allocate::<u8>(&[items, size_of::<Tensor>()].into()).map(drop)
}

fn first_axis(tensor: &Tensor) -> Result<(usize, &[usize])> {
    let (&rows, rest) =
        tensor.shape().dims().split_first().ok_or_else(|| invalid!("a scalar has no rows"))?;
    Ok((rows, rest))
}

/// Each row, without the first axis.
pub(in crate::ops) fn unstack(tensor: &Tensor) -> Result<Vec<Tensor>> {
    let (count, dims) = first_axis(tensor)?;
    check_room(count)?;
    (0..count).map(|row| tensor.slice(row..row + 1)?.reshape(dims)).collect()
}

/// Each row, with the index that it goes to.
pub(in crate::ops) fn scatter(tensor: &Tensor, indices: &Tensor) -> Result<Vec<(i32, Tensor)>> {
    let (count, _) = first_axis(tensor)?;
    if indices.shape().dims() != [count] {
        return Err(invalid!(
            "`indices` must have one value for each of {count} rows, not shape {}",
            indices.shape()
        ));
    }
    Ok(indices.as_slice::<i32>()?.iter().copied().zip(unstack(tensor)?).collect())
}

/// Parts with these numbers of rows.
pub(in crate::ops) fn split(tensor: &Tensor, lengths: &Tensor) -> Result<Vec<Tensor>> {
    let (count, _) = first_axis(tensor)?;
    let misfit = || invalid!("`lengths` must be a vector of lengths that add up to the {count} rows");
    let (mut parts, mut start) = (Vec::new(), 0);
    for &length in lengths.as_slice::<i64>()? {
        let length =
            usize::try_from(length).ok().filter(|&length| length <= count - start).ok_or_else(misfit)?;
        parts.push(tensor.slice(start..start + length)?);
        start += length;
    }
    if start == count && lengths.shape().rank() == 1 { Ok(parts) } else { Err(misfit()) }
}

/// The parts end to end, and how many rows each has. `row` is what is known of the shape of a row.
pub(in crate::ops) fn concat(dtype: DType, parts: &[Tensor], row: &PartialShape) -> Result<[Tensor; 2]> {
    let (mut row, mut lengths) = (row.clone(), Vec::with_capacity(parts.len()));
    for part in parts {
        let (length, dims) = first_axis(part)?;
        let misfit = |_| invalid!("an item of shape {} cannot be joined to rows of {row}", part.shape());
        row = row.merge(&(&Shape::from(dims)).into()).map_err(misfit)?;
        lengths.push(length);
    }
    let row = row
        .to_shape()
        .ok_or_else(|| invalid!("there are no items, and a row's shape is only known as {row}"))?;
    let total = lengths.iter().fold(0_usize, |total, &length| total.saturating_add(length));
    let shape = Shape::from([total]).concat(row.dims());
    let joined = dispatch!(any dtype, T => {
        let mut values = allocate::<T>(&shape)?;
        for part in parts {
            values.extend_from_slice(part.as_slice()?);
        }
        Tensor::new(shape, values)
    })?;
    Ok([joined, Tensor::indices(lengths)])
}
