//! Ops that move the entries of sparse tensors.

use super::coo::{self, Coo, OUTPUT_INDICES, OUTPUT_SHAPE, OUTPUTS, matrix};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{ANY, COUNT, sizes};
use crate::ops::ragged::take_rows;
use crate::tensor::{allocate, axis, dispatch};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static REORDER: OpDef = OpDef::new(
    "SparseReorder",
    |_, inputs| Ok(vec![inputs[0].shape.clone(), inputs[1].shape.clone()]),
    |_, inputs| Coo::of(inputs).and_then(|sparse| sparse.take(&sparse.sorted_entries())).map(Outputs::from),
)
.with_inputs(&coo::args(["input_indices", "input_values", "input_shape"]))
.with_outputs(OUTPUTS.split_at(2).0)
.with_attrs(&[ANY]);

pub(super) static RESHAPE: OpDef = OpDef::new("SparseReshape", reshaped_shape, reshape)
    .with_inputs(&[
        Arg::fixed("input_indices", DType::I64),
        Arg::fixed("input_shape", DType::I64),
        Arg::fixed("new_shape", DType::I64),
    ])
    .with_outputs(&[OUTPUT_INDICES, OUTPUT_SHAPE]);

pub(super) static SLICE: OpDef =
    OpDef::new("SparseSlice", |_, inputs| Ok(coo::shapes(coo::rank(inputs))), slice)
        .with_inputs(&[
            Arg::fixed("indices", DType::I64),
            Arg::typed("values", "T"),
            Arg::fixed("shape", DType::I64),
            Arg::fixed("start", DType::I64),
            Arg::fixed("size", DType::I64),
        ])
        .with_outputs(OUTPUTS)
        .with_attrs(&[ANY]);

pub(super) static CONCAT: OpDef =
    OpDef::new("SparseConcat", |_, inputs| Ok(coo::shapes(inputs[0].shape.dim(1))), concat)
        .with_inputs(&[
            Arg::repeated("indices", "N", DType::I64),
            Arg::several("values", "N", "T"),
            Arg::repeated("shapes", "N", DType::I64),
        ])
        .with_outputs(OUTPUTS)
        .with_attrs(&[AttrDef::int("concat_dim"), COUNT, ANY]);

fn reshaped_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (count, rank) = (inputs[0].shape.with_rank(2)?[0], inputs[2].shape.with_rank(1)?[0]);
    Ok(vec![PartialShape::new([count, rank]), PartialShape::new([rank])])
}

/// The lengths of `wanted`, with its -1 filled in so that they hold as many elements as `from`.
fn resolve(from: &Shape, wanted: &Tensor) -> Result<Shape> {
    let (total, mut dims) = (from.elements()?, wanted.to_indices()?);
    let misfit = || invalid!("cannot reshape {from} to {wanted:?}");
    if let Some(open) = dims.iter().position(|&dim| dim == -1) {
        dims[open] = 1;
        let known = Tensor::vector(dims.clone()).to_shape().map_err(|_| misfit())?.elements()?;
        dims[open] = total.checked_div(known).ok_or_else(misfit)? as i64;
    }
    let shape = Tensor::vector(dims).to_shape()?;
    if wanted.shape().rank() == 1 && shape.elements()? == total { Ok(shape) } else { Err(misfit()) }
}

fn reshape(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (from, indices) = (inputs[1].to_shape()?, inputs[0].as_slice::<i64>()?);
    let (to, count) = (resolve(&from, inputs[2])?, inputs[0].shape().dims().first().copied().unwrap_or(0));
    if inputs[0].shape().dims() != [count, from.rank()] || (count > 0 && from.dims().contains(&0)) {
        return Err(invalid!("indices of shape {} do not fit shape {from}", inputs[0].shape()));
    }
    let dense_shape = Tensor::indices(to.dims().iter().copied());
    if from == to {
        return Ok(vec![inputs[0].clone(), dense_shape].into());
    }
    let shape = Shape::from([count, to.rank()]);
    let mut out = allocate::<i64>(&shape)?;
    for entry in (0..count).take_while(|_| to.rank() > 0) {
        // TensorFlow checks no bounds here, and leaves that to the op that uses the result.
        let index = indices[entry * from.rank()..].iter().zip(from.dims());
        let mut offset =
            index.fold(0_i64, |offset, (&at, &dim)| offset.wrapping_mul(dim as i64).wrapping_add(at));
        let mut stride = to.elements()? as i64;
        for &dim in to.dims() {
            stride /= dim as i64;
            out.push(offset / stride);
            offset %= stride;
        }
    }
    Ok(vec![Tensor::new(shape, out)?, dense_shape].into())
}

fn slice(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (sparse, starts, lengths) = (Coo::of(inputs)?, sizes(inputs[3], "start")?, sizes(inputs[4], "size")?);
    if inputs[3..].iter().any(|input| input.shape().dims() != [sparse.rank()]) {
        return Err(invalid!("`start` and `size` must be vectors of {}", sparse.rank()));
    }
    let range = |axis: usize| starts[axis] as i64..(starts[axis] as i64).saturating_add(lengths[axis] as i64);
    let ranges: Vec<_> = (0..sparse.rank()).map(range).collect();
    let is_kept =
        |&entry: &usize| ranges.iter().zip(sparse.index(entry)).all(|(range, at)| range.contains(at));
    let kept: Vec<_> = (0..sparse.len()).filter(is_kept).collect();
    let moved = kept
        .iter()
        .flat_map(|&entry| sparse.index(entry).iter().zip(&ranges))
        .map(|(at, range)| at - range.start);
    let dims = ranges.iter().zip(&sparse.dims).map(|(range, &dim)| (range.end.min(dim) - range.start).max(0));
    Ok(vec![
        matrix(kept.len(), sparse.rank(), moved)?,
        take_rows(sparse.values, &kept)?,
        Tensor::vector(dims),
    ]
    .into())
}

fn concat(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let count = inputs.len() / 3;
    let part = |at: usize| Coo::new(inputs[at], inputs[count + at], inputs[2 * count + at]);
    let parts = (0..count).map(part).collect::<Result<Vec<_>>>()?;
    let (mut dims, rank) = (parts[0].dims.clone(), parts[0].rank());
    let (axis, total) = (axis(attrs.int("concat_dim")?, rank)?, parts.iter().map(Coo::len).sum());
    let mut indices = allocate::<i64>(&[total, rank].into())?;
    dims[axis] = 0;
    for part in &parts {
        if part.rank() != rank || (0..rank).any(|other| other != axis && part.dims[other] != dims[other]) {
            return Err(invalid!("cannot join {:?} with {:?} along axis {axis}", parts[0].dims, part.dims));
        }
        for index in part.indices() {
            indices
                .extend((0..rank).map(|at| index[at].wrapping_add(if at == axis { dims[axis] } else { 0 })));
        }
        dims[axis] = dims[axis]
            .checked_add(part.dims[axis])
            .ok_or_else(|| invalid!("the joined length overflows int64"))?;
    }
    let values = dispatch!(any parts[0].values.dtype(), T => {
        let mut values = allocate::<T>(&[total].into())?;
        for part in &parts {
            values.extend_from_slice(part.values.as_slice()?);
        }
        Tensor::new([total], values)?
    });
    let dense_shape = Tensor::vector(dims);
    let joined = Coo::new(&Tensor::new([total, rank], indices)?, &values, &dense_shape)?;
    Ok(joined.take(&joined.sorted_entries())?.into_iter().chain([dense_shape]).collect())
}
