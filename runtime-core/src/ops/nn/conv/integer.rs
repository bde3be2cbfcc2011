//! `Conv2D` of `int32`, whose sums wrap.

use super::Plan;
use crate::kernel::in_parallel;
use crate::ops::nn::window::Sliding;
use crate::tensor::filled;
use crate::{Result, Tensor};

pub(super) fn forward(sliding: &Sliding, images: &Tensor, filter: &Tensor) -> Result<Tensor> {
    let Plan { geometry, outputs, .. } =
        Plan::new(super::Kind::Dense, sliding, images.shape(), filter.shape())?;
    let images = sliding.layout.import::<i32>(images)?;
    let (values, weights) = (images.as_slice::<i32>()?, filter.as_slice::<i32>()?);
    let (channels, group_inputs) = (geometry.channels, filter.shape().dims()[2]);
    let group_outputs = outputs / (channels / group_inputs);
    let mut out = filled(&geometry.output(outputs).into(), 0_i32)?;
    in_parallel(&mut out, outputs, geometry.area() * group_inputs, |offset, part| {
        for (sums, patch) in part.chunks_exact_mut(outputs).zip(geometry.patches(offset / outputs)) {
            geometry.taps(&patch, |tap, pixel| {
                for (channel, &x) in values[pixel * channels..][..channels].iter().enumerate() {
                    let first = channel / group_inputs * group_outputs;
                    let row = &weights[(tap * group_inputs + channel % group_inputs) * outputs + first..];
                    for (sum, &weight) in sums[first..][..group_outputs].iter_mut().zip(row) {
                        *sum = sum.wrapping_add(x.wrapping_mul(weight));
                    }
                }
            });
        }
    });
    sliding.layout.export(geometry.output(outputs), out)
}
