//! `ParseSequenceExampleV2`.

use super::column::Column;
use super::request::{AttrNames, Request, expect_batch, expect_count};
use super::{Parsed, Schema, VALUE_TYPES};
use crate::example::Section;
use crate::op::{Arg, AttrDef, AttrKind, AttrValue, Attrs, OpDef, Outputs, Spec};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) const CONTEXT: AttrNames = AttrNames {
    section: Section::Features,
    sparse_count: "Ncontext_sparse",
    sparse_types: "context_sparse_types",
    dense_types: "Tcontext_dense",
    dense_shapes: "context_dense_shapes",
    ragged_types: Some(["context_ragged_value_types", "context_ragged_split_types"]),
};

pub(super) const LISTS: AttrNames = AttrNames {
    section: Section::FeatureLists,
    sparse_count: "Nfeature_list_sparse",
    sparse_types: "feature_list_sparse_types",
    dense_types: "feature_list_dense_types",
    dense_shapes: "feature_list_dense_shapes",
    ragged_types: Some(["feature_list_ragged_value_types", "feature_list_ragged_split_types"]),
};

pub(super) const DENSE_LIST_COUNT: &str = "Nfeature_list_dense";

pub(super) static PARSE_SEQUENCE_EXAMPLE: OpDef = OpDef::new("ParseSequenceExampleV2", shape, kernel)
    .with_inputs(&[
        Arg::fixed("serialized", DType::String),
        Arg::fixed("debug_name", DType::String),
        Arg::fixed("context_sparse_keys", DType::String),
        Arg::fixed("context_dense_keys", DType::String),
        Arg::fixed("context_ragged_keys", DType::String),
        Arg::fixed("feature_list_sparse_keys", DType::String),
        Arg::fixed("feature_list_dense_keys", DType::String),
        Arg::fixed("feature_list_ragged_keys", DType::String),
        Arg::fixed("feature_list_dense_missing_assumed_empty", DType::Bool),
        Arg::list("context_dense_defaults", CONTEXT.dense_types),
    ])
    .with_outputs(&[
        Arg::repeated("context_sparse_indices", CONTEXT.sparse_count, DType::I64),
        Arg::list("context_sparse_values", CONTEXT.sparse_types),
        Arg::repeated("context_sparse_shapes", CONTEXT.sparse_count, DType::I64),
        Arg::list("context_dense_values", CONTEXT.dense_types),
        Arg::list("context_ragged_values", "context_ragged_value_types"),
        Arg::list("context_ragged_row_splits", "context_ragged_split_types"),
        Arg::repeated("feature_list_sparse_indices", LISTS.sparse_count, DType::I64),
        Arg::list("feature_list_sparse_values", LISTS.sparse_types),
        Arg::repeated("feature_list_sparse_shapes", LISTS.sparse_count, DType::I64),
        Arg::list("feature_list_dense_values", LISTS.dense_types),
        Arg::repeated("feature_list_dense_lengths", DENSE_LIST_COUNT, DType::I64),
        Arg::list("feature_list_ragged_values", "feature_list_ragged_value_types"),
        Arg::list("feature_list_ragged_outer_splits", "feature_list_ragged_split_types"),
        Arg::list("feature_list_ragged_inner_splits", "feature_list_ragged_split_types"),
    ])
    .with_attrs(&[
        count(CONTEXT.sparse_count),
        types(CONTEXT.dense_types, VALUE_TYPES),
        types(CONTEXT.sparse_types, VALUE_TYPES),
        types("context_ragged_value_types", VALUE_TYPES),
        types("context_ragged_split_types", DType::INDICES),
        shapes(CONTEXT.dense_shapes),
        count(LISTS.sparse_count),
        count(DENSE_LIST_COUNT),
        types(LISTS.dense_types, VALUE_TYPES),
        types(LISTS.sparse_types, VALUE_TYPES),
        types("feature_list_ragged_value_types", VALUE_TYPES),
        types("feature_list_ragged_split_types", DType::INDICES),
        shapes(LISTS.dense_shapes),
    ]);

pub(super) const fn count(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Int).or(|| AttrValue::Int(0))
}

pub(super) const fn types(name: &'static str, allowed: &'static [DType]) -> AttrDef {
    AttrDef::new(name, AttrKind::Types(allowed)).or(|| AttrValue::Types(Vec::new()))
}

pub(super) const fn shapes(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Shapes).or(|| AttrValue::Shapes(Vec::new()))
}

impl Context {
    /// Parses a vector of serialized `SequenceExample`s, or a single one, into its context features
    /// and its feature lists, as `tf.io.parse_sequence_example` does.
    ///
    /// In `lists`, a dense feature's shape is that of one step, and shorter lists are padded with
    /// zeros. A [`fixed`](Schema::fixed) list must be in every record; a [`padded`](Schema::padded) one need not.
    pub fn parse_sequence_example(
        &self,
        serialized: &Handle,
        features: &Schema,
        lists: &Schema,
    ) -> Result<(Parsed, Parsed)> {
        let (no_names, optional) = (Tensor::zeros(DType::String, [0])?.into(), lists.optional_lists()?);
        let (keys, defaults) = ([features.keys(), lists.keys()], features.defaults()?);
        let inputs = [serialized, &no_names].into_iter().chain(keys.as_flattened());
        let inputs: Vec<_> = inputs.chain([&optional]).chain(&defaults).collect();
        let attrs = Attrs::new().with(DENSE_LIST_COUNT, lists.dense.len() as i64);
        let attrs = lists.describe(&LISTS, features.describe(&CONTEXT, attrs));
        let outputs = &mut self.execute(PARSE_SEQUENCE_EXAMPLE.name(), &inputs, attrs)?.into_iter();
        Ok((Parsed::take(features, CONTEXT.section, outputs), Parsed::take(lists, LISTS.section, outputs)))
    }
}

pub(super) fn requests<'a>(attrs: &'a Attrs, [context, lists]: &[AttrNames; 2]) -> Result<[Request<'a>; 2]> {
    let lists = Request::new(attrs, lists)?;
    expect_count(DENSE_LIST_COUNT, attrs.int(DENSE_LIST_COUNT)?, lists.dense_shapes.len())?;
    Ok([Request::new(attrs, context)?, lists])
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    expect_batch(&inputs[0].shape)?;
    Ok(requests(attrs, &[CONTEXT, LISTS])?
        .iter()
        .flat_map(|request| request.shapes(&inputs[0].shape))
        .collect())
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    parse(
        &requests(attrs, &[CONTEXT, LISTS])?,
        inputs[0],
        [&inputs[2..5], &inputs[5..8]],
        inputs[8].as_slice()?,
        &inputs[9..],
    )
}

/// `requests` and `keys` are those of the context and of the lists. `optional` marks the dense lists that a
/// record may lack.
pub(super) fn parse(
    [features, lists]: &[Request<'_>; 2],
    serialized: &Tensor,
    keys: [&[&Tensor]; 2],
    optional: &[bool],
    defaults: &[&Tensor],
) -> Result<Outputs<Tensor>> {
    expect_count("feature_list_dense_missing_assumed_empty", optional.len(), lists.dense_shapes.len())?;
    let mut outputs = features.run_features(serialized, keys[0], defaults)?;
    let dense = |index: usize, column: &Column, batch: &Shape| {
        column.dense_list(batch, &lists.dense_shapes[index], !optional[index])
    };
    lists.run(serialized, keys[1], dense, &mut outputs)?;
    Ok(outputs)
}
