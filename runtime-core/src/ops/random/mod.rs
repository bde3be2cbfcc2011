//! Seeded random ops.

mod generator;
mod philox;
mod stateless;

pub use generator::Generator;
pub(crate) use generator::Seeds;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &stateless::STATELESS_RANDOM_UNIFORM,
    &stateless::STATELESS_RANDOM_UNIFORM_INT,
    &stateless::STATELESS_RANDOM_NORMAL,
    &stateless::STATELESS_TRUNCATED_NORMAL,
];
