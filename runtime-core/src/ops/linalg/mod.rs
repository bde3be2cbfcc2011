//! Matrix products.

mod einsum;
mod epilogue;
mod matmul;
mod matrix;
mod versions;

pub(crate) use epilogue::Epilogue;
pub(super) use matmul::MAT_MUL;
pub(crate) use matrix::{Matrix, Write, multiply, product};

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] =
    &[&einsum::EINSUM, &matmul::MAT_MUL, &matmul::BATCH_MAT_MUL, &versions::V1, &versions::V3];
