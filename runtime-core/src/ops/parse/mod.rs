//! `ParseExampleV2` and `ParseSequenceExampleV2`. They have no gradients.
//!
//! Both read a batch into one [`column::Column`] for each wanted feature, then lay each column out as
//! dense, sparse or ragged tensors.

mod column;
mod example;
mod layout;
mod parsed;
mod request;
mod schema;
mod sequence;

pub(super) use example::PARSE_EXAMPLE;
pub use parsed::{Parsed, Ragged, Sparse};
pub use schema::Schema;
pub(super) use sequence::PARSE_SEQUENCE_EXAMPLE;

use crate::DType;

const VALUE_TYPES: &[DType] = &[DType::F32, DType::I64, DType::String];

pub(super) static OPS: &[&crate::op::OpDef] = &[&PARSE_EXAMPLE, &PARSE_SEQUENCE_EXAMPLE];
