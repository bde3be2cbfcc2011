//! Ops that combine the elements along axes.

mod arg;
mod fold;
mod gradient;
mod plan;
mod scan;

use crate::error::invalid;
use crate::op::OpDef;
use crate::tensor::axis;
use crate::{Result, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &arg::ARG_MAX,
    &arg::ARG_MIN,
    &fold::ALL,
    &fold::ANY,
    &fold::MAX,
    &fold::MEAN,
    &fold::MIN,
    &fold::PROD,
    &fold::SUM,
    &scan::CUMPROD,
    &scan::CUMSUM,
];

/// The one axis that `index` names.
fn single_axis(index: &Tensor, rank: usize) -> Result<usize> {
    if index.shape().rank() > 0 {
        return Err(invalid!("the axis must be a scalar, not of shape {}", index.shape()));
    }
    axis(index.to_index()?, rank)
}
