//! Counts the values in each row of a sparse or ragged tensor.

use super::coo::Coo;
use super::{NUMBER, plus};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{Dim, planned, scalar, shape_in, sizes, unranked};
use crate::ops::ragged::splits;
use crate::tensor::{Primitive, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const VALUES: Arg = Arg::typed("values", "Tidx");
const SIZE: Arg = Arg::typed("size", "Tidx");
const WEIGHTS: Arg = Arg::typed("weights", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const ATTRS: &[AttrDef] = &[AttrDef::dtype("Tidx", DType::INDICES), NUMBER, AttrDef::flag("binary_output")];

pub(super) static SPARSE: OpDef = OpDef::new("SparseBincount", sparse_shape, count_sparse)
    .with_inputs(&[
        Arg::fixed("indices", DType::I64),
        VALUES,
        Arg::fixed("dense_shape", DType::I64),
        SIZE,
        WEIGHTS,
    ])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

pub(super) static RAGGED: OpDef = OpDef::new("RaggedBincount", ragged_shape, count_ragged)
    .with_inputs(&[Arg::fixed("splits", DType::I64), VALUES, SIZE, WEIGHTS])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

fn bins(size: &Spec) -> Result<Dim> {
    scalar(size, "size")?;
    size.value.as_ref().map(|size| Ok(sizes(size, "size")?[0])).transpose()
}

fn sparse_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    match (shape_in(&inputs[2])?.dims(), bins(&inputs[3])?) {
        (None, _) => unranked(),
        (Some([]), _) => Err(invalid!("the sparse tensor cannot be a scalar")),
        (Some([_]), bins) => Ok(vec![PartialShape::new([bins])]),
        (Some(&[rows, ..]), bins) => Ok(vec![PartialShape::new([rows, bins])]),
    }
}

fn count_sparse(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, sparse) = (planned(sparse_shape, attrs, inputs)?, Coo::of(inputs)?.in_bounds()?);
    let rows = sparse.indices().map(|index| if index.len() == 1 { 0 } else { index[0] as usize });
    count(attrs, rows, inputs[1], inputs[4], shape)
}

fn ragged_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([splits::row_count(&inputs[0])?, bins(&inputs[2])?])])
}

fn count_ragged(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let splits = splits::read(inputs[0], inputs[1].len())?;
    let rows = splits::ranges(&splits).enumerate().flat_map(|(row, values)| values.map(move |_| row));
    count(attrs, rows, inputs[1], inputs[3], planned(ragged_shape, attrs, inputs)?)
}

/// `rows` has the row of each value. Values past the last bin are left out, and empty weights count as ones.
fn count(
    attrs: &Attrs,
    rows: impl Iterator<Item = usize>,
    values: &Tensor,
    weights: &Tensor,
    shape: Shape,
) -> Result<Outputs<Tensor>> {
    if !weights.is_empty() && weights.shape() != values.shape() {
        return Err(invalid!("`weights` must be empty or {}, not {}", values.shape(), weights.shape()));
    }
    let (values, is_binary, bins) =
        (values.to_indices()?, attrs.bool("binary_output")?, shape.dims()[shape.rank() - 1]);
    if let Some(value) = values.iter().find(|&&value| value < 0) {
        return Err(invalid!("cannot count the negative value {value}"));
    }
    let counted = rows.zip(values).enumerate().filter(|&(_, (_, value))| (value as usize) < bins);
    dispatch!(number weights.dtype(), T => {
        let (mut out, weights, one) = (filled(&shape, T::default())?, weights.as_slice::<T>()?, T::from_i64(1));
        for (entry, (row, value)) in counted {
            let bin = &mut out[row * bins + value as usize];
            *bin = if is_binary { one } else { plus(*bin, weights.get(entry).copied().unwrap_or(one)) };
        }
        Ok([Tensor::new(shape, out)?].into())
    })
}
