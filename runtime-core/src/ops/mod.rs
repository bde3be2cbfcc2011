//! The built-in ops. A file holds an op's definition, shape function, kernel and gradient.

mod array;
mod bitcast;
mod cast;
mod control;
mod debug;
mod decode_raw;
mod detection;
pub(crate) mod fused;
mod image;
mod linalg;
mod list;
pub(crate) mod lookup;
pub(crate) mod math;
mod nn;
mod parse;
mod quantize;
mod ragged;
mod random;
mod reduce;
mod signal;
mod sparse;
pub(crate) mod state;
mod string;
mod tensor_array;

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
    debug::OPS,
    detection::OPS,
    lookup::OPS,
    parse::OPS,
    quantize::OPS,
    ragged::OPS,
    signal::OPS,
    sparse::OPS,
    string::OPS,
    tensor_array::OPS,
];

static BASIC: &[&OpDef] = &[&bitcast::BITCAST, &cast::CAST, &decode_raw::DECODE_RAW];
