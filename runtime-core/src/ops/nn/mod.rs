//! The layers and losses of neural networks.

mod batch_norm;
mod bias;
mod conv;
mod layout;
mod loss;
mod pool;
mod softmax;
mod window;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &bias::BIAS_ADD,
    &bias::BIAS_ADD_GRAD,
    &softmax::SOFTMAX,
    &softmax::LOG_SOFTMAX,
    &loss::CROSS_ENTROPY,
    &loss::SPARSE_CROSS_ENTROPY,
    &conv::CONV,
    &conv::CONV_INPUT,
    &conv::CONV_FILTER,
    &conv::DEPTHWISE,
    &conv::DEPTHWISE_INPUT,
    &conv::DEPTHWISE_FILTER,
    &pool::MAX_POOL,
    &pool::MAX_POOL_GRAD,
    &pool::MAX_POOL_GRAD_GRAD,
    &pool::AVG_POOL,
    &pool::AVG_POOL_GRAD,
    &batch_norm::BATCH_NORM,
];
