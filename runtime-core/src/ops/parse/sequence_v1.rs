//! `ParseSequenceExample` and `ParseSingleSequenceExample`. They differ from V2 in where the keys are, and
//! have no ragged features.

use foldhash::HashSet;

use super::VALUE_TYPES;
use super::example_v1::{keys_in_attr, keys_in_inputs, vector_of_records};
use super::request::AttrNames;
use super::sequence::{CONTEXT, DENSE_LIST_COUNT, LISTS, count, parse, requests, shapes, types};
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::scalar;
use crate::ops::string::scalar_string;
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const NAMES: [AttrNames; 2] =
    [AttrNames { ragged_types: None, ..CONTEXT }, AttrNames { ragged_types: None, ..LISTS }];
const DENSE_CONTEXT_COUNT: &str = "Ncontext_dense";
const OPTIONAL: &str = "feature_list_dense_missing_assumed_empty";
const KEYS: [&str; 4] =
    ["context_sparse_keys", "context_dense_keys", "feature_list_sparse_keys", "feature_list_dense_keys"];
const COUNTS: [&str; 4] = [CONTEXT.sparse_count, DENSE_CONTEXT_COUNT, LISTS.sparse_count, DENSE_LIST_COUNT];

/// The op for a single record lacks the last.
const OUTPUTS: &[Arg] = &[
    Arg::repeated("context_sparse_indices", CONTEXT.sparse_count, DType::I64),
    Arg::list("context_sparse_values", CONTEXT.sparse_types),
    Arg::repeated("context_sparse_shapes", CONTEXT.sparse_count, DType::I64),
    Arg::list("context_dense_values", CONTEXT.dense_types),
    Arg::repeated("feature_list_sparse_indices", LISTS.sparse_count, DType::I64),
    Arg::list("feature_list_sparse_values", LISTS.sparse_types),
    Arg::repeated("feature_list_sparse_shapes", LISTS.sparse_count, DType::I64),
    Arg::list("feature_list_dense_values", LISTS.dense_types),
    Arg::repeated("feature_list_dense_lengths", DENSE_LIST_COUNT, DType::I64),
];

/// The op for a single record has the first five as inputs.
const ATTRS: &[AttrDef] = &[
    AttrDef::new(OPTIONAL, AttrKind::Strings),
    AttrDef::new(KEYS[0], AttrKind::Strings),
    AttrDef::new(KEYS[1], AttrKind::Strings),
    AttrDef::new(KEYS[2], AttrKind::Strings),
    AttrDef::new(KEYS[3], AttrKind::Strings),
    count(COUNTS[0]),
    count(COUNTS[1]),
    count(COUNTS[2]),
    count(COUNTS[3]),
    types(CONTEXT.sparse_types, VALUE_TYPES),
    types(CONTEXT.dense_types, VALUE_TYPES),
    types(LISTS.sparse_types, VALUE_TYPES),
    types(LISTS.dense_types, VALUE_TYPES),
    shapes(CONTEXT.dense_shapes),
    shapes(LISTS.dense_shapes),
];

pub(super) static PARSE_BATCH: OpDef = OpDef::new("ParseSequenceExample", batch_shape, parse_batch)
    .with_inputs(&[
        Arg::fixed("serialized", DType::String),
        Arg::fixed("debug_name", DType::String),
        Arg::list("context_dense_defaults", CONTEXT.dense_types),
    ])
    .with_outputs(OUTPUTS)
    .with_attrs(ATTRS);

pub(super) static PARSE_SINGLE: OpDef = OpDef::new("ParseSingleSequenceExample", single_shape, parse_single)
    .with_inputs(&[
        Arg::fixed("serialized", DType::String),
        Arg::fixed(OPTIONAL, DType::String),
        Arg::repeated(KEYS[0], COUNTS[0], DType::String),
        Arg::repeated(KEYS[1], COUNTS[1], DType::String),
        Arg::repeated(KEYS[2], COUNTS[2], DType::String),
        Arg::repeated(KEYS[3], COUNTS[3], DType::String),
        Arg::list("context_dense_defaults", CONTEXT.dense_types),
        Arg::fixed("debug_name", DType::String),
    ])
    .with_outputs(OUTPUTS.split_at(OUTPUTS.len() - 1).0)
    .with_attrs(ATTRS.split_at(5).1);

fn batch_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let batch = vector_of_records(&inputs[0].shape)?;
    Ok(requests(attrs, &NAMES)?.iter().flat_map(|request| request.shapes(&batch)).collect())
}

fn parse_batch(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    vector_of_records(&inputs[0].shape().into())?;
    let keys = KEYS.iter().map(|name| keys_in_attr(attrs, name)).collect::<Result<Vec<_>>>()?;
    parse_with_keys(attrs, inputs[0], &keys, &keys_in_attr(attrs, OPTIONAL)?, &inputs[2..])
}

fn single_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[0], "serialized")?;
    let requests = requests(attrs, &NAMES)?;
    let mut shapes: Vec<_> =
        requests.iter().flat_map(|request| request.shapes(&PartialShape::scalar())).collect();
    shapes.truncate(shapes.len() - requests[1].dense_shapes.len());
    Ok(shapes)
}

fn parse_single(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    scalar_string(inputs[0], "serialized")?;
    let mut rest = &inputs[2..inputs.len() - 1];
    let keys =
        COUNTS.iter().map(|count| keys_in_inputs(attrs, count, &mut rest)).collect::<Result<Vec<_>>>()?;
    let mut outputs = parse_with_keys(attrs, inputs[0], &keys, inputs[1], rest)?;
    outputs.truncate(outputs.len() - keys[3].len());
    Ok(outputs)
}

/// `keys` are in the order of [`KEYS`], and `optional` names the dense lists that a record may lack.
fn parse_with_keys(
    attrs: &Attrs,
    serialized: &Tensor,
    keys: &[Tensor],
    optional: &Tensor,
    defaults: &[&Tensor],
) -> Result<Outputs<Tensor>> {
    let optional: HashSet<_> = optional.as_slice::<Bytes>()?.iter().collect();
    let optional: Vec<_> = keys[3].as_slice::<Bytes>()?.iter().map(|key| optional.contains(key)).collect();
    let keys: Vec<_> = keys.iter().collect();
    parse(&requests(attrs, &NAMES)?, serialized, [&keys[..2], &keys[2..]], &optional, defaults)
}
