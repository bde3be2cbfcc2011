//! Relatives of `MaxPool`: `MaxPoolV2`, `MaxPoolWithArgmax` and `Dilation2D`. They have no gradients.

use super::layout::DATA_FORMAT;
use super::pool::MAX_POOL;
use super::window::{PADDING, STRIDES, Sliding, spatial};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{integers, planned};
use crate::tensor::{Number, Primitive, Wide, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUT: Arg = Arg::typed("input", "T");
const OUTPUT: Arg = Arg::typed("output", "T");
const T: AttrDef = AttrDef::dtype("T", DType::NUMBERS);

pub(super) static MAX_POOL_V2: OpDef = OpDef::new("MaxPoolV2", v2_shape, |attrs, inputs| {
    planned(v2_shape, attrs, inputs)?;
    MAX_POOL.compute(&with_window(attrs, &inputs[1].to_indices()?, &inputs[2].to_indices()?), &inputs[..1])
})
.with_inputs(&[INPUT, Arg::fixed("ksize", DType::I32), Arg::fixed("strides", DType::I32)])
.with_outputs(&[OUTPUT])
.with_attrs(&[T, PADDING, DATA_FORMAT]);

pub(super) static WITH_ARGMAX: OpDef = OpDef::new("MaxPoolWithArgmax", argmax_shape, |attrs, inputs| {
    let shape = planned(argmax_shape, attrs, inputs)?;
    dispatch!(number inputs[0].dtype(), T => with_argmax::<T>(attrs, inputs[0], shape))
})
.with_inputs(&[INPUT])
.with_outputs(&[OUTPUT, Arg::typed("argmax", "Targmax")])
.with_attrs(&[
    AttrDef::ints("ksize"),
    STRIDES,
    AttrDef::dtype("Targmax", DType::INDICES).or(|| DType::I64.into()),
    PADDING,
    AttrDef::flag("include_batch_in_index"),
    T,
]);

pub(super) static DILATION: OpDef = OpDef::new("Dilation2D", dilation_shape, |attrs, inputs| {
    let shape = planned(dilation_shape, attrs, inputs)?;
    Ok([dispatch!(number inputs[0].dtype(), T => dilate::<T>(attrs, inputs, shape))?].into())
})
.with_inputs(&[INPUT, Arg::typed("filter", "T")])
.with_outputs(&[OUTPUT])
.with_attrs(&[T, STRIDES, AttrDef::ints("rates"), PADDING]);

fn with_window(attrs: &Attrs, ksize: &[i64], strides: &[i64]) -> Attrs {
    attrs.clone().with("ksize", ksize.to_vec()).with("strides", strides.to_vec())
}

fn v2_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    match (integers(&inputs[1], "ksize")?, integers(&inputs[2], "strides")?) {
        (Some(ksize), Some(strides)) => MAX_POOL.shapes(&with_window(attrs, &ksize, &strides), &inputs[..1]),
        _ => Ok(vec![PartialShape::new([inputs[0].shape.with_rank(4)?[0], None, None, None])]),
    }
}

/// The window of `MaxPoolWithArgmax`, whose channels are always last.
fn argmax_window(attrs: &Attrs) -> Result<(Sliding, [usize; 2])> {
    let attrs = attrs.clone().with("data_format", "NHWC");
    Ok((Sliding::of(&attrs)?, spatial(&attrs, "ksize")?))
}

fn argmax_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let ((sliding, size), images) = (argmax_window(attrs)?, &inputs[0].shape);
    Ok(vec![sliding.output(images, size.map(Some), sliding.dims(images)?[3])?; 2])
}

fn with_argmax<T: Number>(attrs: &Attrs, images: &Tensor, shape: Shape) -> Result<Outputs<Tensor>> {
    let (sliding, size) = argmax_window(attrs)?;
    let (geometry, values) = (sliding.over(images.shape(), size)?, images.as_slice::<T>()?);
    let (channels, mut positions) = (geometry.channels, filled(&shape, 0_i64)?);
    let mut maxima = filled(&shape, T::default())?;
    // Unless the batch counts, positions start again with each image.
    let images = if attrs.bool("include_batch_in_index")? { 1 } else { geometry.batch.max(1) };
    for (first, patch) in (0..maxima.len()).step_by(channels.max(1)).zip(geometry.patches(0)) {
        for channel in 0..channels {
            let mut best = patch.origin * channels + channel;
            geometry.taps(&patch, |_, pixel| {
                let at = pixel * channels + channel;
                best = if values[at] > values[best] { at } else { best };
            });
            maxima[first + channel] = values[best];
            positions[first + channel] = (best % (values.len() / images)) as i64;
        }
    }
    let positions = match attrs.dtype("Targmax")? {
        DType::I64 => Tensor::new(shape.clone(), positions)?,
        _ => Tensor::new(shape.clone(), positions.into_iter().map(|at| at as i32).collect())?,
    };
    Ok(Outputs::from_vec(vec![Tensor::new(shape, maxima)?, positions]))
}

fn dilation_window(attrs: &Attrs) -> Result<Sliding> {
    Sliding::of(&attrs.clone().with("data_format", "NHWC").with("dilations", attrs.ints("rates")?.to_vec()))
}

fn dilation_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (sliding, images, filter) = (dilation_window(attrs)?, &inputs[0].shape, &inputs[1].shape);
    let fitted = filter.merge(&PartialShape::new([None, None, sliding.dims(images)?[3]]));
    let fitted =
        fitted.map_err(|_| invalid!("a filter of shape {filter} does not fit images of {images}"))?;
    Ok(vec![sliding.output(images, [fitted.dim(0), fitted.dim(1)], fitted.dim(2))?])
}

/// The greatest sum of a sample and the weight over it, in each window.
fn dilate<T: Number>(attrs: &Attrs, inputs: &[&Tensor], shape: Shape) -> Result<Tensor> {
    let (values, weights, size) =
        (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?, inputs[1].shape().dims());
    let geometry = dilation_window(attrs)?.over(inputs[0].shape(), [size[0], size[1]])?;
    let (channels, mut out) = (geometry.channels, filled(&shape, T::LOWEST)?);
    for (maxima, patch) in out.chunks_exact_mut(channels.max(1)).zip(geometry.patches(0)) {
        geometry.taps(&patch, |tap, pixel| {
            let pairs = values[pixel * channels..].iter().zip(&weights[tap * channels..]);
            for (max, (x, weight)) in maxima.iter_mut().zip(pairs) {
                let sum: T = x.cast::<T::Wide>().plus(weight.cast()).cast();
                *max = if sum > *max { sum } else { *max };
            }
        });
    }
    Tensor::new(shape, out)
}
