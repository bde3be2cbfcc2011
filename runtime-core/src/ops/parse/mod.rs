//! Ops that parse records: examples, lines of CSV and serialized tensors. They have no gradients.
//!
//! Those for examples read a batch into one [`column::Column`] for each wanted feature, then lay each column
//! out as dense, sparse or ragged tensors.

mod column;
mod csv;
mod example;
mod example_v1;
mod layout;
mod parsed;
mod request;
mod schema;
mod sequence;
mod sequence_v1;
mod tensor;

pub use parsed::{Parsed, Ragged, Sparse};
pub use schema::Schema;

use crate::DType;
use crate::op::OpDef;

const VALUE_TYPES: &[DType] = &[DType::F32, DType::I64, DType::String];

pub(super) static OPS: &[&OpDef] = &[
    &csv::DECODE_CSV,
    &example::PARSE_EXAMPLE,
    &example_v1::PARSE_BATCH,
    &example_v1::PARSE_SINGLE,
    &sequence::PARSE_SEQUENCE_EXAMPLE,
    &sequence_v1::PARSE_BATCH,
    &sequence_v1::PARSE_SINGLE,
    &super::decode_raw::DECODE_PADDED_RAW,
    &tensor::PARSE_TENSOR,
    &tensor::SERIALIZE_TENSOR,
];
