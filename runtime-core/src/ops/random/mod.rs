//! Random ops, all of which draw from Philox.

mod choice;
mod distribution;
mod generator;
mod keyed;
mod philox;
mod read_and_skip;
mod stateful;
mod stateless;

pub use generator::Generator;
pub(crate) use generator::Seeds;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &stateless::UNIFORM,
    &stateless::UNIFORM_INT,
    &stateless::UNIFORM_FULL_INT,
    &stateless::NORMAL,
    &stateless::TRUNCATED_NORMAL,
    &stateless::MULTINOMIAL,
    &keyed::UNIFORM,
    &keyed::UNIFORM_INT,
    &keyed::UNIFORM_FULL_INT,
    &keyed::NORMAL,
    &keyed::TRUNCATED_NORMAL,
    &keyed::SHUFFLE,
    &keyed::GET_KEY_COUNTER,
    &keyed::GET_KEY_COUNTER_ALG,
    &keyed::GET_ALG,
    &read_and_skip::READ_AND_SKIP,
    &stateful::UNIFORM,
    &stateful::UNIFORM_INT,
    &stateful::NORMAL,
    &stateful::TRUNCATED_NORMAL,
    &stateful::MULTINOMIAL,
    &stateful::SHUFFLE,
];
