//! `ParseExampleV2`.

use super::request::{AttrNames, Request, expect_batch};
use super::{Parsed, Schema, VALUE_TYPES};
use crate::example::Section;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) const NAMES: AttrNames = AttrNames {
    section: Section::Features,
    sparse_count: "num_sparse",
    sparse_types: "sparse_types",
    dense_types: "Tdense",
    dense_shapes: "dense_shapes",
    ragged_types: Some(["ragged_value_types", "ragged_split_types"]),
};

pub(super) static PARSE_EXAMPLE: OpDef = OpDef::new("ParseExampleV2", shape, kernel)
    .with_inputs(&[
        Arg::fixed("serialized", DType::String),
        Arg::fixed("names", DType::String),
        Arg::fixed("sparse_keys", DType::String),
        Arg::fixed("dense_keys", DType::String),
        Arg::fixed("ragged_keys", DType::String),
        Arg::list("dense_defaults", NAMES.dense_types),
    ])
    .with_outputs(&[
        Arg::repeated("sparse_indices", NAMES.sparse_count, DType::I64),
        Arg::list("sparse_values", NAMES.sparse_types),
        Arg::repeated("sparse_shapes", NAMES.sparse_count, DType::I64),
        Arg::list("dense_values", NAMES.dense_types),
        Arg::list("ragged_values", "ragged_value_types"),
        Arg::list("ragged_row_splits", "ragged_split_types"),
    ])
    .with_attrs(&[
        AttrDef::new(NAMES.dense_types, AttrKind::Types(VALUE_TYPES)),
        AttrDef::new(NAMES.sparse_count, AttrKind::Int),
        AttrDef::new(NAMES.sparse_types, AttrKind::Types(VALUE_TYPES)),
        AttrDef::new("ragged_value_types", AttrKind::Types(VALUE_TYPES)),
        AttrDef::new("ragged_split_types", AttrKind::Types(DType::INDICES)),
        AttrDef::new(NAMES.dense_shapes, AttrKind::Shapes),
    ]);

impl Context {
    /// Parses a vector of serialized `Example`s, or a single one, as `tf.io.parse_example` does.
    ///
    /// An error names the feature and the example's index in the batch.
    /// For a single record, a ragged feature has the splits `[0, n]`, where TensorFlow leaves them empty.
    pub fn parse_example(&self, serialized: &Handle, schema: &Schema) -> Result<Parsed> {
        let (no_names, keys, defaults) =
            (Tensor::zeros(DType::String, [0])?.into(), schema.keys(), schema.defaults()?);
        let inputs: Vec<_> = [serialized, &no_names].into_iter().chain(&keys).chain(&defaults).collect();
        let outputs = self.execute(PARSE_EXAMPLE.name(), &inputs, schema.describe(&NAMES, Attrs::new()))?;
        Ok(Parsed::take(schema, NAMES.section, &mut outputs.into_iter()))
    }
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    expect_batch(&inputs[0].shape)?;
    Ok(Request::new(attrs, &NAMES)?.shapes(&inputs[0].shape))
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Request::new(attrs, &NAMES)?.run_features(inputs[0], &inputs[2..5], &inputs[5..])
}
