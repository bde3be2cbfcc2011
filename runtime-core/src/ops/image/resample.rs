//! `ScaleAndTranslate` and `ResizeArea`, which weigh more pixels the more they shrink an image.

use super::filters::Filter;
use super::{pair, resized_shape, to_f32};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::tensor::{allocate, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const IMAGES: Arg = Arg::typed("images", "T");
const SIZE: Arg = Arg::fixed("size", DType::I32);
const OUTPUT: &[Arg] = &[Arg::fixed("resized_images", DType::F32)];
const T: AttrDef = AttrDef::dtype("T", DType::NUMBERS);

pub(super) static SCALE_AND_TRANSLATE: OpDef =
    OpDef::new("ScaleAndTranslate", scaled_shape, scale_and_translate)
        .with_inputs(&[IMAGES, SIZE, Arg::fixed("scale", DType::F32), Arg::fixed("translation", DType::F32)])
        .with_outputs(OUTPUT)
        .with_attrs(&[
            T,
            AttrDef::new("kernel_type", AttrKind::String).or(|| "lanczos3".into()),
            AttrDef::flag("antialias").or(|| true.into()),
        ]);

pub(super) static AREA: OpDef = OpDef::new("ResizeArea", resized_shape, area)
    .with_inputs(&[IMAGES, SIZE])
    .with_outputs(OUTPUT)
    .with_attrs(&[T, AttrDef::flag("align_corners")]);

/// The pixels along one axis of the input that make one pixel of the output.
#[derive(Default)]
struct Span {
    first: usize,
    weights: Vec<f32>,
}

/// A span for each of `length` pixels of the output. None has over `widest` weights.
fn spans(length: usize, widest: usize, span: impl Fn(f32) -> Span) -> Result<Vec<Span>> {
    allocate::<u8>(&[length, size_of::<Span>() + widest * size_of::<f32>()].into())?;
    Ok((0..length).map(|at| span(at as f32)).collect())
}

fn scaled_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Filter::named(attrs.string("kernel_type")?)?;
    pair(&inputs[2], "scale")?;
    pair(&inputs[3], "translation")?;
    resized_shape(attrs, inputs)
}

fn scale_and_translate(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, filter) =
        (planned(scaled_shape, attrs, inputs)?, Filter::named(attrs.string("kernel_type")?)?);
    let (scales, shifts) = (inputs[2].as_slice::<f32>()?, inputs[3].as_slice::<f32>()?);
    if !scales.iter().all(|&scale| scale > 0.0) {
        return Err(invalid!("`scale` must be positive, not {scales:?}"));
    }
    let antialias = attrs.bool("antialias")?;
    resample(inputs[0], shape, |axis, input, output| {
        let inverse = 1.0 / scales[axis];
        // A filter as wide as a pixel of the output removes the detail that would alias.
        let stretch = if antialias { inverse.max(1.0) } else { 1.0 };
        let reach = filter.radius * stretch;
        spans(output, ((2.0 * reach + 2.0) as usize).min(input), |at| {
            let centre = (at + 0.5) * inverse - inverse * shifts[axis];
            if !(0.0..=input as f32).contains(&centre) {
                return Span::default();
            }
            let ends = [(centre - reach - 0.5).ceil(), (centre + reach - 0.5).floor()];
            let [first, last] = ends.map(|end| (end as usize).min(input - 1));
            let weight =
                |pixel: usize| (filter.weight)(((pixel as f32 + 0.5 - centre) * (1.0 / stretch)).abs());
            let mut weights: Vec<f32> = (first..=last).map(weight).collect();
            let total: f32 = weights.iter().sum();
            let norm = if total.abs() < 1000.0 * f32::MIN_POSITIVE { 0.0 } else { 1.0 / total };
            weights.iter_mut().for_each(|weight| *weight *= norm);
            Span { first, weights }
        })
    })
}

fn area(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let aligns_corners = attrs.bool("align_corners")?;
    resample(inputs[0], planned(resized_shape, attrs, inputs)?, |_, input, output| {
        let ends = usize::from(aligns_corners && output > 1 && input > 1);
        let ratio = (input - ends) as f32 / (output - ends) as f32;
        spans(output, ratio as usize + 2, |at| {
            let (from, to) = (at * ratio, (at + 1.0) * ratio);
            let (first, mut weights) = ((from as usize).min(input - 1), Vec::new());
            for pixel in from as usize..to.ceil() as usize {
                let covered = match pixel as f32 {
                    start if start < from && start + 1.0 > to => ratio,
                    start => to.min(start + 1.0) - from.max(start),
                };
                match weights.last_mut() {
                    // What lies past the edge counts as the last pixel.
                    Some(last) if pixel >= input => *last += covered / ratio,
                    _ => weights.push(covered / ratio),
                }
            }
            Span { first, weights }
        })
    })
}

/// Filters down the columns and then along the rows. `spans` is given 0 or 1 for the height or the width,
/// and that length in the input and in the output.
fn resample(
    images: &Tensor,
    shape: Shape,
    spans: impl Fn(usize, usize, usize) -> Result<Vec<Span>>,
) -> Result<Outputs<Tensor>> {
    let (images, mut out) = (to_f32(images)?, filled(&shape, 0_f32)?);
    if !out.is_empty() {
        let (from, to) = (images.shape().dims(), shape.dims());
        filter(&images, &spans(0, from[1], to[1])?, &spans(1, from[2], to[2])?, &mut out)?;
    }
    Ok([Tensor::new(shape, out)?].into())
}

fn filter(images: &Tensor, down: &[Span], across: &[Span], out: &mut [f32]) -> Result<()> {
    let (values, dims) = (images.as_slice::<f32>()?, images.shape().dims());
    let (height, channels) = (dims[1], dims[3]);
    let (input_row, output_row) = (dims[2] * channels, across.len() * channels);
    let cost = 8 * (values.len() / out.len()).max(1);
    in_parallel(
        out,
        output_row,
        cost,
        #[inline(always)]
        |offset, rows| {
            // One row at a time, so that the half-filtered image never leaves the cache.
            let mut line = vec![0_f32; input_row];
            for (number, row) in (offset / output_row..).zip(rows.chunks_exact_mut(output_row)) {
                let (image, span) = (number / down.len(), &down[number % down.len()]);
                line.fill(0.0);
                add_weighted(&mut line, &values[(image * height + span.first) * input_row..], &span.weights);
                for (pixel, span) in row.chunks_exact_mut(channels).zip(across) {
                    add_weighted(pixel, &line[span.first * channels..], &span.weights);
                }
            }
        },
    );
    Ok(())
}

/// Adds the first parts of `values` to `sums`, one for each weight.
#[inline(always)]
fn add_weighted(sums: &mut [f32], values: &[f32], weights: &[f32]) {
    for (part, weight) in values.chunks_exact(sums.len()).zip(weights) {
        sums.iter_mut().zip(part).for_each(|(sum, value)| *sum += weight * value);
    }
}
