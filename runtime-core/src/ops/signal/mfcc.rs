//! `Mfcc`: mel-frequency cepstral coefficients of a spectrogram of squared magnitudes.

use std::f64::consts::PI;

use super::spectrogram::at_least;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::{allocate, filled};
use crate::{DType, PartialShape, Result, Tensor};

/// Keeps the logarithm of a silent band finite.
const FLOOR: f64 = 1e-12;

pub(super) static MFCC: OpDef = OpDef::new("Mfcc", shape, kernel)
    .with_inputs(&[Arg::fixed("spectrogram", DType::F32), Arg::fixed("sample_rate", DType::I32)])
    .with_outputs(&[Arg::fixed("output", DType::F32)])
    .with_attrs(&[
        AttrDef::float("upper_frequency_limit").or(|| 4000_f32.into()),
        AttrDef::float("lower_frequency_limit").or(|| 20_f32.into()),
        AttrDef::int("filterbank_channel_count").or(|| 40_i64.into()),
        AttrDef::int("dct_coefficient_count").or(|| 13_i64.into()),
    ]);

fn bands_and_coefficients(attrs: &Attrs) -> Result<(usize, usize)> {
    let coefficients = at_least(attrs, "dct_coefficient_count", 1)?;
    Ok((at_least(attrs, "filterbank_channel_count", coefficients as i64)?, coefficients))
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "sample_rate")?;
    let dims = inputs[0].shape.with_rank(3)?;
    Ok(vec![PartialShape::new([dims[0], dims[1], Some(bands_and_coefficients(attrs)?.1)])])
}

/// A frequency bin that lies between two neighbouring points of the mel scale.
struct Tap {
    bin: usize,
    /// The point below it. The first and last points are the limits, and the others the centres of the bands.
    point: usize,
    /// The share that goes to the point above.
    upper_share: f64,
}

fn taps(attrs: &Attrs, bins: usize, rate: i32, bands: usize) -> Result<Vec<Tap>> {
    let low = f64::from(attrs.float("lower_frequency_limit")?);
    let high = f64::from(attrs.float("upper_frequency_limit")?);
    if bins < 2 || rate < 1 {
        return Err(invalid!(
            "there must be 2 or more frequencies and a positive rate, not {bins} and {rate}"
        ));
    }
    let hertz_per_bin = 0.5 * f64::from(rate) / (bins - 1) as f64;
    // As in HTK, the bin nearest to the lower limit is left out.
    let (first, last) = ((1.5 + low / hertz_per_bin) as usize, (high / hertz_per_bin) as usize);
    if !(0.0 <= low && low < high && last < bins) {
        return Err(invalid!(
            "the limits {low} and {high} Hz must rise from 0 to half the sample rate, {rate}"
        ));
    }
    let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let spacing = (mel(high) - mel(low)) / (bands + 1) as f64;
    let tap = |bin: usize| {
        let position = (mel(bin as f64 * hertz_per_bin) - mel(low)) / spacing;
        let point = (position as usize).min(bands);
        Tap { bin, point, upper_share: position - point as f64 }
    };
    Ok((first..=last).map(tap).collect())
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, (bands, coefficients)) = (planned(shape, attrs, inputs)?, bands_and_coefficients(attrs)?);
    if shape.elements()? == 0 {
        return Ok([Tensor::zeros(DType::F32, shape)?].into());
    }
    let bins = inputs[0].shape().dims()[2];
    let taps = taps(attrs, bins, inputs[1].to_scalar()?, bands)?;
    // The first rows of the matrix of a DCT-II.
    let (mut cosines, count) = (allocate::<f64>(&[coefficients, bands].into())?, bands as f64);
    for row in 0..coefficients {
        let cosine = |band| (PI / count * row as f64 * (band as f64 + 0.5)).cos() * (2.0 / count).sqrt();
        cosines.extend((0..bands).map(cosine));
    }
    let (mut points, mut out) = (filled(&[bands + 2].into(), 0.0)?, allocate::<f32>(&shape)?);
    for frame in inputs[0].as_slice::<f32>()?.chunks_exact(bins) {
        points.fill(0.0);
        for tap in &taps {
            let magnitude = f64::from(frame[tap.bin]).sqrt();
            points[tap.point] += magnitude * (1.0 - tap.upper_share);
            points[tap.point + 1] += magnitude * tap.upper_share;
        }
        let energies = &mut points[1..=bands];
        // Not `max`, which would hide a NaN.
        energies.iter_mut().for_each(|energy| *energy = energy.clamp(FLOOR, f64::INFINITY).ln());
        let project = |row: &[f64]| row.iter().zip(&*energies).map(|(a, b)| a * b).sum::<f64>() as f32;
        out.extend(cosines.chunks_exact(bands).map(project));
    }
    Ok([Tensor::new(shape, out)?].into())
}
