//! `ParseExample` and `ParseSingleExample`. They differ from V2 in where the keys are, and have no ragged
//! features.

use super::request::{AttrNames, Request};
use super::{VALUE_TYPES, example};
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::scalar;
use crate::ops::string::scalar_string;
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const SINGLE: AttrNames = AttrNames { ragged_types: None, ..example::NAMES };
const BATCH: AttrNames = AttrNames { sparse_count: "Nsparse", ..SINGLE };

const SPARSE_TYPES: AttrDef = AttrDef::new(SINGLE.sparse_types, AttrKind::Types(VALUE_TYPES));
const DENSE_TYPES: AttrDef = AttrDef::new(SINGLE.dense_types, AttrKind::Types(VALUE_TYPES));
const DENSE_SHAPES: AttrDef = AttrDef::new(SINGLE.dense_shapes, AttrKind::Shapes);

pub(super) static PARSE_BATCH: OpDef = OpDef::new("ParseExample", batch_shape, parse_batch)
    .with_inputs(&[
        Arg::fixed("serialized", DType::String),
        Arg::fixed("names", DType::String),
        Arg::repeated("sparse_keys", BATCH.sparse_count, DType::String),
        Arg::repeated("dense_keys", "Ndense", DType::String),
        Arg::list("dense_defaults", BATCH.dense_types),
    ])
    .with_outputs(&outputs(&BATCH))
    .with_attrs(&[
        AttrDef::int(BATCH.sparse_count),
        AttrDef::int("Ndense"),
        SPARSE_TYPES,
        DENSE_TYPES,
        DENSE_SHAPES,
    ]);

pub(super) static PARSE_SINGLE: OpDef = OpDef::new("ParseSingleExample", single_shape, parse_single)
    .with_inputs(&[Arg::fixed("serialized", DType::String), Arg::list("dense_defaults", SINGLE.dense_types)])
    .with_outputs(&outputs(&SINGLE))
    .with_attrs(&[
        AttrDef::int(SINGLE.sparse_count),
        AttrDef::new("sparse_keys", AttrKind::Strings),
        AttrDef::new("dense_keys", AttrKind::Strings),
        SPARSE_TYPES,
        DENSE_TYPES,
        DENSE_SHAPES,
    ]);

const fn outputs(names: &AttrNames) -> [Arg; 4] {
    [
        Arg::repeated("sparse_indices", names.sparse_count, DType::I64),
        Arg::list("sparse_values", names.sparse_types),
        Arg::repeated("sparse_shapes", names.sparse_count, DType::I64),
        Arg::list("dense_values", names.dense_types),
    ]
}

/// Keys as V2 takes them, from an attribute.
pub(super) fn keys_in_attr(attrs: &Attrs, name: &str) -> Result<Tensor> {
    Ok(Tensor::vector(attrs.strings(name)?.iter().cloned().map(Bytes::from)))
}

/// Keys as V2 takes them, from as many of `inputs` as the attribute `count` says. Those are taken off.
pub(super) fn keys_in_inputs(attrs: &Attrs, count: &str, inputs: &mut &[&Tensor]) -> Result<Tensor> {
    // Binding has checked the count against the inputs.
    let keys = inputs.split_off(..attrs.int(count)? as usize).unwrap_or_default();
    Ok(Tensor::vector(keys.iter().map(|key| scalar_string(key, "key")).collect::<Result<Vec<_>>>()?))
}

/// The shape of records that must be a vector.
pub(super) fn vector_of_records(shape: &PartialShape) -> Result<PartialShape> {
    shape.with_rank(1).map(PartialShape::new).map_err(|error| error.context("`serialized`"))
}

fn batch_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(Request::new(attrs, &BATCH)?.shapes(&vector_of_records(&inputs[0].shape)?))
}

fn parse_batch(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    vector_of_records(&inputs[0].shape().into())?;
    let mut rest = &inputs[2..];
    let sparse = keys_in_inputs(attrs, BATCH.sparse_count, &mut rest)?;
    let dense = keys_in_inputs(attrs, "Ndense", &mut rest)?;
    Request::new(attrs, &BATCH)?.run_features(inputs[0], &[&sparse, &dense], rest)
}

fn single_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[0], "serialized")?;
    Ok(Request::new(attrs, &SINGLE)?.shapes(&PartialShape::scalar()))
}

fn parse_single(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    scalar_string(inputs[0], "serialized")?;
    let (sparse, dense) = (keys_in_attr(attrs, "sparse_keys")?, keys_in_attr(attrs, "dense_keys")?);
    Request::new(attrs, &SINGLE)?.run_features(inputs[0], &[&sparse, &dense], &inputs[1..])
}
