//! `AudioSpectrogram`: the magnitudes of overlapping frames under a Hann window.

use std::f64::consts::TAU;

use super::transform;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::math::{COSTLY, map, map_run};
use crate::tensor::filled;
use crate::{Complex, DType, PartialShape, Result, Shape, Tensor};

pub(super) static AUDIO_SPECTROGRAM: OpDef = OpDef::new("AudioSpectrogram", shape, kernel)
    .with_inputs(&[Arg::fixed("input", DType::F32)])
    .with_outputs(&[Arg::fixed("spectrogram", DType::F32)])
    .with_attrs(&[AttrDef::int("window_size"), AttrDef::int("stride"), AttrDef::flag("magnitude_squared")]);

/// An attribute that TensorFlow holds in 32 bits.
pub(super) fn at_least(attrs: &Attrs, name: &str, least: i64) -> Result<usize> {
    match attrs.int(name)? {
        value if (least..=i32::MAX.into()).contains(&value) => Ok(value as usize),
        value => Err(invalid!("`{name}` must be from {least} to {}, not {value}", i32::MAX)),
    }
}

fn window_and_stride(attrs: &Attrs) -> Result<(usize, usize)> {
    Ok((at_least(attrs, "window_size", 2)?, at_least(attrs, "stride", 1)?))
}

/// From `[samples, channels]` to `[channels, frames, frequencies]`.
fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let ((window, stride), dims) = (window_and_stride(attrs)?, inputs[0].shape.with_rank(2)?);
    let frames = dims[0].map(|samples| samples.checked_sub(window).map_or(0, |rest| rest / stride + 1));
    Ok(vec![PartialShape::new([dims[1], frames, Some(window.next_power_of_two() / 2 + 1)])])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let ((window, stride), shape) = (window_and_stride(attrs)?, planned(shape, attrs, inputs)?);
    if shape.elements()? == 0 {
        return Ok([Tensor::zeros(DType::F32, shape)?].into());
    }
    let (channels, count, padded) = (shape.dims()[0], shape.dims()[1], window.next_power_of_two());
    let hann: Vec<_> = (0..window).map(|at| 0.5 - 0.5 * (TAU * at as f64 / window as f64).cos()).collect();
    // Double precision, as in TensorFlow: the logarithm in `Mfcc` would show the rounding of quiet frequencies.
    let frames_shape = Shape::from([channels, count, padded]);
    let (samples, mut frames) = (inputs[0].as_slice::<f32>()?, filled(&frames_shape, 0.0)?);
    for (index, frame) in frames.chunks_exact_mut(padded).enumerate() {
        let (channel, start) = (index / count, index % count * stride);
        let signal = samples[start * channels + channel..].iter().step_by(channels);
        for ((value, &sample), weight) in frame.iter_mut().zip(signal).zip(&hann) {
            *value = f64::from(sample) * weight;
        }
    }
    let spectra = transform::from_real::<f64>(&Tensor::new(frames_shape, frames)?)?;
    let is_squared = attrs.bool("magnitude_squared")?;
    let magnitude = |z: &Complex<f64>| if is_squared { z.norm_sqr() } else { z.norm_sqr().sqrt() } as f32;
    Ok([map(&spectra, COSTLY, &|out, spectra| map_run(out, spectra, magnitude))?].into())
}
