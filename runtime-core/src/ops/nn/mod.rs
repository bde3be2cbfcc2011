//! The layers and losses of neural networks.

mod bias;
mod layout;
mod loss;
mod softmax;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &bias::BIAS_ADD,
    &bias::BIAS_ADD_GRAD,
    &softmax::SOFTMAX,
    &softmax::LOG_SOFTMAX,
    &loss::CROSS_ENTROPY,
    &loss::SPARSE_CROSS_ENTROPY,
];
