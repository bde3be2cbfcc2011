//! Matrix products.

mod epilogue;
mod matmul;
mod matrix;

pub(crate) use epilogue::Epilogue;
pub(crate) use matrix::{Matrix, Write, multiply, product};

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[&matmul::MAT_MUL, &matmul::BATCH_MAT_MUL];
