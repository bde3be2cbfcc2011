//! Feature crosses, as strings or as hashes.

use super::coo::{self, OUTPUT_INDICES, OUTPUT_SHAPE, matrix};
use super::cross_inputs::{Column, Cross};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs};
use crate::ops::array::known::COUNT;
use crate::ops::ragged::splits;
use crate::ops::string::{SipKey, fingerprint, scalar_string};
use crate::{DType, PartialShape, Result, Tensor};

const TYPES: &[DType] = &[DType::I64, DType::String];
const INDICES: Arg = Arg::repeated("indices", "N", DType::I64);
const VALUES: Arg = Arg::list("values", "sparse_types");
const SHAPES: Arg = Arg::repeated("shapes", "N", DType::I64);
const DENSE: Arg = Arg::list("dense_inputs", "dense_types");
const HASHED: AttrDef = AttrDef::new("hashed_output", AttrKind::Bool);

const fn types(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Types(TYPES))
}

pub(super) static CROSS: OpDef = OpDef::new(
    "SparseCross",
    |_, _| Ok(coo::shapes(Some(2))),
    |attrs, inputs| {
        let cross = sparse_and_dense(attrs, inputs)?;
        as_sparse(&cross, values(&cross, attrs, "out_type")?)
    },
)
.with_inputs(&[INDICES, VALUES, SHAPES, DENSE])
.with_outputs(&[OUTPUT_INDICES, Arg::typed("output_values", "out_type"), OUTPUT_SHAPE])
.with_attrs(&[
    COUNT,
    HASHED,
    AttrDef::int("num_buckets"),
    AttrDef::int("hash_key"),
    types("sparse_types"),
    types("dense_types"),
    AttrDef::dtype("out_type", TYPES),
    AttrDef::dtype("internal_type", TYPES),
]);

pub(super) static CROSS_V2: OpDef = OpDef::new(
    "SparseCrossV2",
    |_, _| Ok(coo::shapes(Some(2))),
    |attrs, inputs| {
        let (columns, separator) = inputs.split_at(inputs.len() - 1);
        let cross = sparse_and_dense(attrs, columns)?;
        as_sparse(&cross, cross.joined(&scalar_string(separator[0], "sep")?)?)
    },
)
.with_inputs(&[INDICES, VALUES, SHAPES, DENSE, Arg::fixed("sep", DType::String)])
.with_outputs(&[OUTPUT_INDICES, Arg::fixed("output_values", DType::String), OUTPUT_SHAPE])
.with_attrs(&[COUNT, types("sparse_types"), types("dense_types")]);

pub(super) static CROSS_HASHED: OpDef =
    OpDef::new("SparseCrossHashed", |_, _| Ok(coo::shapes(Some(2))), cross_hashed)
        .with_inputs(&[
            INDICES,
            VALUES,
            SHAPES,
            DENSE,
            Arg::fixed("num_buckets", DType::I64),
            Arg::fixed("strong_hash", DType::Bool),
            Arg::fixed("salt", DType::I64),
        ])
        .with_outputs(&[OUTPUT_INDICES, Arg::fixed("output_values", DType::I64), OUTPUT_SHAPE])
        .with_attrs(&[COUNT, types("sparse_types"), types("dense_types")]);

pub(super) static RAGGED_CROSS: OpDef =
    OpDef::new("RaggedCross", |_, _| Ok(vec![PartialShape::of_rank(1); 2]), ragged_cross)
        .with_inputs(&[
            Arg::list("ragged_values", "ragged_values_types"),
            Arg::list("ragged_row_splits", "ragged_splits_types"),
            Arg::repeated("sparse_indices", "Nsparse", DType::I64),
            Arg::list("sparse_values", "sparse_values_types"),
            Arg::repeated("sparse_shape", "Nsparse", DType::I64),
            DENSE,
        ])
        .with_outputs(&[
            Arg::typed("output_values", "out_values_type"),
            Arg::typed("output_row_splits", "out_row_splits_type"),
        ])
        .with_attrs(&[
            AttrDef::int("Nsparse"),
            AttrDef::new("input_order", AttrKind::String),
            HASHED,
            AttrDef::int("num_buckets"),
            AttrDef::int("hash_key"),
            types("ragged_values_types"),
            AttrDef::new("ragged_splits_types", AttrKind::Types(DType::INDICES)),
            types("sparse_values_types"),
            types("dense_types"),
            AttrDef::dtype("out_values_type", TYPES),
            AttrDef::dtype("out_row_splits_type", DType::INDICES),
        ]);

/// The number of inputs of one kind, which has a type each in `types` and must be `count`.
fn agreed_count(attrs: &Attrs, types: &str, count: i64) -> Result<usize> {
    match attrs.dtypes(types)?.len() {
        length if length as i64 == count => Ok(length),
        length => Err(invalid!("`{types}` has {length} types, not {count}")),
    }
}

/// The columns in `inputs`: the indices of `count` sparse tensors, their values, their shapes, and dense ones.
fn columns<'a>(inputs: &[&'a Tensor], count: usize) -> Result<[Vec<Column<'a>>; 2]> {
    let sparse = (0..count).map(|at| Column::sparse(inputs[at], inputs[count + at], inputs[2 * count + at]));
    let dense = inputs[3 * count..].iter().map(|input| Column::dense(input));
    Ok([sparse.collect::<Result<_>>()?, dense.collect::<Result<_>>()?])
}

fn sparse_and_dense<'a>(attrs: &Attrs, inputs: &[&'a Tensor]) -> Result<Cross<'a>> {
    let count = agreed_count(attrs, "sparse_types", attrs.int("N")?)?;
    Cross::new(columns(inputs, count)?.into_iter().flatten().collect())
}

/// As in TensorFlow, it is the type of the output that says whether to hash.
fn values(cross: &Cross<'_>, attrs: &Attrs, out_type: &str) -> Result<Tensor> {
    if attrs.dtype(out_type)? == DType::String {
        return cross.joined(b"_X_");
    }
    let (key, buckets) = (attrs.int("hash_key")? as u64, attrs.int("num_buckets")?);
    cross.hashed(Some(key), buckets, |column| column.hashes(fingerprint, |number| number as u64))
}

fn as_sparse(cross: &Cross<'_>, values: Tensor) -> Result<Outputs<Tensor>> {
    let rows = splits::ranges(&cross.splits).zip(0..);
    let indices = rows.flat_map(|(range, row)| (0..range.len() as i64).flat_map(move |column| [row, column]));
    let dense_shape = Tensor::indices([cross.splits.len() - 1, splits::longest(&cross.splits)]);
    Ok(vec![matrix(values.len(), 2, indices)?, values, dense_shape].into())
}

fn cross_hashed(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (columns, settings) = inputs.split_at(inputs.len() - 3);
    let (buckets, is_strong) = (settings[0].to_index()?, settings[1].to_scalar::<bool>()?);
    let (cross, key) = (sparse_and_dense(attrs, columns)?, SipKey::new(settings[2].as_slice()?, "salt")?);
    let hash = |bytes: &[u8]| if is_strong { key.hash(bytes) } else { fingerprint(bytes) };
    let values = cross.hashed(None, buckets, |column| {
        // TensorFlow hashes only the low half of an integer, and a dense one only for a strong hash.
        let is_plain = column.is_dense && !is_strong;
        column.hashes(
            hash,
            |number| if is_plain { number as u64 } else { hash(&(number as u32).to_le_bytes()) },
        )
    })?;
    as_sparse(&cross, values)
}

fn ragged_cross(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let count =
        agreed_count(attrs, "ragged_splits_types", attrs.dtypes("ragged_values_types")?.len() as i64)?;
    let mut ragged = (0..count).map(|at| Column::ragged(inputs[at], inputs[count + at]));
    let sparse_count = agreed_count(attrs, "sparse_values_types", attrs.int("Nsparse")?)?;
    let [mut sparse, mut dense] = columns(&inputs[2 * count..], sparse_count)?.map(Vec::into_iter);
    let order = attrs.string("input_order")?;
    let misfit = || invalid!("`input_order` {order:?} must have an R, S or D for each input");
    if order.len() != ragged.len() + sparse.len() + dense.len() {
        return Err(misfit());
    }
    let next = |kind| match kind {
        b'R' => ragged.next().ok_or_else(misfit)?,
        b'S' => sparse.next().ok_or_else(misfit),
        b'D' => dense.next().ok_or_else(misfit),
        _ => Err(misfit()),
    };
    let cross = Cross::new(order.bytes().map(next).collect::<Result<_>>()?)?;
    let values = values(&cross, attrs, "out_values_type")?;
    Ok(vec![values, splits::to_tensor(&cross.splits, attrs.dtype("out_row_splits_type")?)?].into())
}
