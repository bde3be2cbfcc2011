//! The filters that `ScaleAndTranslate` samples with.

use std::f32::consts::PI;

use crate::Result;
use crate::error::invalid;

/// A weight for each distance from a sample, in pixels.
#[derive(Clone, Copy)]
pub(super) struct Filter {
    /// No pixel further away has weight.
    pub(super) radius: f32,
    pub(super) weight: fn(f32) -> f32,
}

impl Filter {
    /// The filter that a `kernel_type` names, in any letter case.
    pub(super) fn named(name: &str) -> Result<Self> {
        let (radius, weight): (f32, fn(f32) -> f32) = match name.to_ascii_lowercase().as_str() {
            "lanczos1" => (1.0, |x| lanczos(1.0, x)),
            "lanczos3" => (3.0, |x| lanczos(3.0, x)),
            "lanczos5" => (5.0, |x| lanczos(5.0, x)),
            "gaussian" => (1.5, gaussian),
            "box" => (1.0, boxcar),
            "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
            "keyscubic" => (2.0, keys_cubic),
            "mitchellcubic" => (2.0, mitchell_cubic),
            _ => {
                return Err(invalid!(
                    "`kernel_type` cannot be {name:?}; it must be one of lanczos1, lanczos3, lanczos5, gaussian, box, triangle, keyscubic, mitchellcubic"
                ));
            }
        };
        Ok(Self { radius, weight })
    }
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        // The limit of sin(x) / x.
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

/// With a deviation of half a pixel, cut off at three deviations.
fn gaussian(x: f32) -> f32 {
    if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }
}

fn boxcar(x: f32) -> f32 {
    match x {
        ..0.5 => 1.0,
        0.5 => 0.5,
        _ => 0.0,
    }
}

/// Keys (1981), with a = -1/2.
fn keys_cubic(x: f32) -> f32 {
    match x {
        ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        1.0..2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}

/// Mitchell and Netravali (1988), with B = C = 1/3.
fn mitchell_cubic(x: f32) -> f32 {
    match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        1.0..2.0 => ((2.0 - 7.0 / 18.0 * x) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }
}
