//! Ops that do the work of several, for `float32` with the channels last.
//!
//! The optimizer makes these nodes. They have no gradients.

mod attention;
mod conv;
mod dense;
mod ending;
mod program;
mod weights;

pub(crate) use self::program::{binary_named, encode_program, unary_named};
use crate::DType;
use crate::op::{Arg, AttrDef, OpDef};

pub(super) static OPS: &[&OpDef] = &[
    &attention::ATTENTION,
    &conv::BOTTLENECK,
    &conv::CONV,
    &conv::DEPTHWISE,
    &dense::MAT_MUL,
    &program::ELEMENTWISE,
];

const FLOAT: AttrDef = AttrDef::dtype("T", &[DType::F32]);
const NUM_ARGS: AttrDef = AttrDef::int("num_args");
const ARGS: Arg = Arg::several("args", "num_args", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
