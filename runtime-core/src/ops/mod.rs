//! The built-in ops. A file holds an op's definition, shape function, kernel and gradient.

mod array;
mod bitcast;
mod cast;
mod control;
mod decode_raw;
mod fused;
mod image;
mod linalg;
mod list;
pub(crate) mod math;
mod nn;
mod parse;
mod random;
mod reduce;
pub(crate) mod state;

pub(crate) use array::permuted;
pub use parse::{Parsed, Ragged, Schema, Sparse};
pub use random::Generator;
pub(crate) use random::Seeds;

use crate::op::OpDef;

pub(crate) static FAMILIES: &[&[&OpDef]] = &[
    array::OPS,
    random::OPS,
    BASIC,
    linalg::OPS,
    list::OPS,
    nn::OPS,
    fused::OPS,
    image::OPS,
    math::OPS,
    reduce::OPS,
    state::OPS,
    control::OPS,
];

static BASIC: &[&OpDef] = &[
    &bitcast::BITCAST,
    &cast::CAST,
    &decode_raw::DECODE_RAW,
    &parse::PARSE_EXAMPLE,
    &parse::PARSE_SEQUENCE_EXAMPLE,
];
