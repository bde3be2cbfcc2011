//! The built-in ops. A file holds an op's definition, shape function, kernel, gradient and typed method.

mod cast;
mod decode_raw;
mod parse;
mod reduce;

pub use parse::{Parsed, Ragged, Schema, Sparse};
pub use reduce::Axes;

use crate::op::OpDef;

pub(crate) static BUILTIN: &[&OpDef] = &[
    &cast::CAST,
    &decode_raw::DECODE_RAW,
    &parse::PARSE_EXAMPLE,
    &parse::PARSE_SEQUENCE_EXAMPLE,
    &reduce::MAX,
    &reduce::MEAN,
    &reduce::MIN,
    &reduce::SUM,
];
