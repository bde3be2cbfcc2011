//! Resizing batches of images. Positions are worked out in f32, so that ties fall as in TensorFlow.

use super::{resized_shape, to_f32};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::array::take;
use crate::tensor::{allocate, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUTS: &[Arg] = &[Arg::typed("images", "T"), Arg::fixed("size", DType::I32)];
const FLOATS: &[Arg] = &[Arg::fixed("resized_images", DType::F32)];
const ATTRS: &[AttrDef] = &[
    AttrDef::dtype("T", DType::NUMBERS),
    AttrDef::flag("align_corners"),
    AttrDef::flag("half_pixel_centers"),
];

pub(super) static NEAREST: OpDef = OpDef::new("ResizeNearestNeighbor", shape, nearest)
    .with_inputs(INPUTS)
    .with_outputs(&[Arg::typed("resized_images", "T")])
    .with_attrs(ATTRS);

pub(super) static BILINEAR: OpDef =
    OpDef::new("ResizeBilinear", shape, |attrs, inputs| interpolate(attrs, inputs, Scale::linear))
        .with_inputs(INPUTS)
        .with_outputs(FLOATS)
        .with_attrs(ATTRS);

pub(super) static BICUBIC: OpDef =
    OpDef::new("ResizeBicubic", shape, |attrs, inputs| interpolate(attrs, inputs, Scale::cubic))
        .with_inputs(INPUTS)
        .with_outputs(FLOATS)
        .with_attrs(ATTRS);

/// Positions in the input, with their weights.
type Taps<const N: usize> = [(usize, f32); N];

/// Where the positions along one axis of the output fall in the input.
struct Scale {
    last: usize,
    ratio: f32,
    aligns_corners: bool,
    half_pixel: bool,
}

impl Scale {
    fn new(attrs: &Attrs, input: usize, output: usize) -> Result<Self> {
        let (aligns_corners, half_pixel) = (attrs.bool("align_corners")?, attrs.bool("half_pixel_centers")?);
        let ends = usize::from(aligns_corners && output > 1);
        let ratio = (input - ends) as f32 / (output - ends) as f32;
        Ok(Self { last: input - 1, ratio, aligns_corners, half_pixel })
    }

    fn source(&self, at: usize) -> f32 {
        if self.half_pixel { (at as f32 + 0.5) * self.ratio - 0.5 } else { at as f32 * self.ratio }
    }

    fn clamp(&self, position: f32) -> usize {
        (position as usize).min(self.last)
    }

    fn nearest(&self, at: usize) -> usize {
        let position = (at as f32 + if self.half_pixel { 0.5 } else { 0.0 }) * self.ratio;
        self.clamp(if self.aligns_corners { position.round() } else { position })
    }

    fn linear(&self, at: usize) -> Taps<2> {
        let position = self.source(at);
        let part = position - position.floor();
        [(self.clamp(position), 1.0 - part), (self.clamp(position.ceil()), part)]
    }

    /// Keys' kernel, at the 1024 steps between two pixels that TensorFlow tabulates.
    fn cubic(&self, at: usize) -> Taps<4> {
        let (position, a) = (self.source(at), if self.half_pixel { -0.5 } else { -0.75 });
        let part = ((position - position.floor()) * 1024.0).round_ties_even() / 1024.0;
        let taps = [-1.0, 0.0, 1.0, 2.0].map(|step: f32| {
            let (tap, x) = (position.floor() + step, (step - part).abs());
            let weight = match x {
                _ if self.half_pixel && !(0.0..=self.last as f32).contains(&tap) => 0.0,
                ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                _ => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            };
            (self.clamp(tap), weight)
        });
        let total: f32 = taps.iter().map(|tap| tap.1).sum();
        taps.map(|(tap, weight)| (tap, weight / total))
    }
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    if attrs.bool("align_corners")? && attrs.bool("half_pixel_centers")? {
        return Err(invalid!("`align_corners` and `half_pixel_centers` exclude each other"));
    }
    resized_shape(attrs, inputs)
}

/// What `each` makes of every position along one axis of the output.
fn along<R>(
    attrs: &Attrs,
    x: &Tensor,
    shape: &Shape,
    axis: usize,
    each: fn(&Scale, usize) -> R,
) -> Result<Vec<R>> {
    let length = shape.dims()[axis];
    allocate::<u8>(&[length, size_of::<R>()].into())?;
    let scale = Scale::new(attrs, x.shape().dims()[axis], length)?;
    Ok((0..length).map(|at| each(&scale, at)).collect())
}

fn nearest(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, mut x) = (planned(shape, attrs, inputs)?, inputs[0].clone());
    for axis in [2, 1] {
        let resized = [&x.shape().dims()[..axis], &shape.dims()[axis..]].concat();
        x = take(
            &x,
            axis..axis + 1,
            0,
            &along(attrs, &x, &shape, axis, Scale::nearest)?,
            resized[..].into(),
        )?;
    }
    Ok([x].into())
}

fn interpolate<const N: usize>(
    attrs: &Attrs,
    inputs: &[&Tensor],
    taps: fn(&Scale, usize) -> Taps<N>,
) -> Result<Outputs<Tensor>> {
    let (shape, x) = (planned(shape, attrs, inputs)?, to_f32(inputs[0])?);
    let mut out = filled(&shape, 0_f32)?;
    let (down, across) = (along(attrs, &x, &shape, 1, taps)?, along(attrs, &x, &shape, 2, taps)?);
    let (values, dims) = (x.as_slice::<f32>()?, x.shape().dims());
    let (channels, width) = (dims[3], across.len() * dims[3]);
    in_parallel(
        &mut out,
        width,
        N * N,
        #[inline(always)]
        |offset, rows| {
            for (number, row) in (offset / width..).zip(rows.chunks_exact_mut(width)) {
                for (y, y_weight) in down[number % down.len()] {
                    let line = &values[(number / down.len() * dims[1] + y) * dims[2] * channels..];
                    for (pixel, taps) in row.chunks_exact_mut(channels).zip(&across) {
                        for &(x, x_weight) in taps {
                            for (sum, value) in pixel.iter_mut().zip(&line[x * channels..]) {
                                *sum += y_weight * x_weight * value;
                            }
                        }
                    }
                }
            }
        },
    );
    Ok([Tensor::new(shape, out)?].into())
}
