//! The layers and losses of neural networks.

mod batch_norm;
mod bias;
mod channel_pool;
mod conv;
mod layout;
mod loss;
mod maxima;
mod older_norms;
mod patches;
mod pool;
mod softmax;
mod squares;
mod volume;
mod window;

pub(super) use conv::{CONV, DEPTHWISE, Kind as ConvKind, Plan as ConvPlan};
pub(super) use window::Sliding;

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
    &maxima::MAX_POOL_V2,
    &maxima::WITH_ARGMAX,
    &maxima::DILATION,
    &pool::AVG_POOL,
    &pool::AVG_POOL_GRAD,
    &batch_norm::BATCH_NORM,
    &older_norms::V1,
    &older_norms::V2,
    &patches::PATCHES,
    &squares::LRN,
    &squares::L2_LOSS,
    &volume::CONV_3D,
    &volume::MAX_POOL_3D,
    &volume::AVG_POOL_3D,
];
