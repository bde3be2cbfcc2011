//! Sparse tensors: indices, values and a dense shape. No op here has a gradient.

mod arithmetic;
mod bincount;
mod coo;
mod count;
mod cross;
mod cross_inputs;
mod dense;
mod fill;
mod rearrange;
mod reduce;
mod segment;
mod set;
mod split;

use crate::DType;
use crate::op::{AttrDef, OpDef};
use crate::tensor::{Number, Primitive, Wide};

pub(super) static OPS: &[&OpDef] = &[
    &arithmetic::ADD,
    &arithmetic::CWISE_ADD,
    &arithmetic::CWISE_DIV,
    &arithmetic::CWISE_MUL,
    &bincount::RAGGED,
    &bincount::SPARSE,
    &count::DENSE,
    &count::RAGGED,
    &count::SPARSE,
    &cross::CROSS,
    &cross::CROSS_HASHED,
    &cross::CROSS_V2,
    &cross::RAGGED_CROSS,
    &dense::DENSE_ADD,
    &dense::MATMUL,
    &dense::TO_DENSE,
    &fill::RAGGED,
    &fill::SPARSE,
    &rearrange::CONCAT,
    &rearrange::REORDER,
    &rearrange::RESHAPE,
    &rearrange::SLICE,
    &reduce::MAX,
    &reduce::MAX_SPARSE,
    &reduce::SOFTMAX,
    &reduce::SUM,
    &reduce::SUM_SPARSE,
    &segment::MEAN,
    &segment::MEAN_COUNTED,
    &segment::SQRT_N,
    &segment::SQRT_N_COUNTED,
    &segment::SUM,
    &segment::SUM_COUNTED,
    &set::DENSE_TO_DENSE,
    &set::DENSE_TO_SPARSE,
    &set::SIZE,
    &set::SPARSE_TO_SPARSE,
    &split::SPLIT,
];

const NUMBER: AttrDef = AttrDef::dtype("T", DType::NUMBERS);
const FLOAT: AttrDef = AttrDef::dtype("T", DType::FLOATS);

/// Integers wrap, as in TensorFlow.
#[inline(always)]
fn plus<T: Number>(a: T, b: T) -> T {
    a.cast::<T::Wide>().plus(b.cast()).cast()
}

/// Integers wrap, which gives the same bits whether or not they are signed.
#[inline(always)]
fn times<T: Number>(a: T, b: T) -> T {
    if T::DTYPE.is_float() {
        T::from_f64(a.cast::<f64>() * b.cast::<f64>())
    } else {
        T::from_u64(a.cast::<u64>().wrapping_mul(b.cast()))
    }
}
