//! Matrix products.

mod einsum;
mod matmul;
mod matrix;
mod versions;

pub(crate) use matrix::{Write, multiply, product};

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] =
    &[&einsum::EINSUM, &matmul::MAT_MUL, &matmul::BATCH_MAT_MUL, &versions::V1, &versions::V3];
