//! Functions of `f32` without calls or branches, so that loops over them become vector instructions.
//!
//! Each is within a relative error of 5e-7, and passes NaN on. The polynomials are the minimax
//! ones of the Cephes library, and `erf` has XLA's ratio of two.

#![allow(clippy::excessive_precision)] // The coefficients keep their published digits.

use std::f32::consts::LOG2_E;

/// The coefficients run from the highest power down.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, *coefficient);
    }
    sum
}

/// `exp(x) - 1`, for `|x| <= ln(2) / 2`.
#[inline(always)]
fn expm1_near_zero(x: f32) -> f32 {
    let terms = [1.98756915e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 0.5];
    polynomial(x, terms).mul_add(x * x, x)
}

/// Below this, `exp` is too small to be normal. It is then 0, as in TensorFlow: subnormal arithmetic is very slow.
const LOWEST: f32 = -87.3365;

/// `exp(x)` as a factor near 1 and a power of two, for `x` from [`LOWEST`] to 89.
#[inline(always)]
fn split_exp(x: f32) -> (f32, i32) {
    /// Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    // ln(2) is split so that the first product is exact.
    let rest = n.mul_add(2.12194440e-4, n.mul_add(-0.693359375, x));
    (expm1_near_zero(rest) + 1.0, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

/// The exponential function.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (factor, n) = split_exp(x.clamp(LOWEST, 89.0));
    // 2^128 is no `f32`, so the power is applied in two halves.
    let y = factor * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1));
    if x < LOWEST { 0.0 } else { y }
}

/// The same for an `x` that is at most 0, as in a softmax. That takes fewer steps.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    let (factor, n) = split_exp(if x < LOWEST { LOWEST } else { x });
    if x < LOWEST { 0.0 } else { factor * power_of_two(n) }
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `exp(x) - 1`, which keeps its digits near 0.
#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    let (near, far) = (expm1_near_zero(x), exp(x) - 1.0);
    if x.abs() < 0.3465 { near } else { far }
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp_of_negative(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let terms = [-5.70498872745e-3, 2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -3.33332819422e-1];
    let near = polynomial(x * x, terms) * (x * x) * x + x;
    let far = 1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0);
    if x.abs() < 0.625 { near } else { far }.copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    const ABOVE: [f32; 5] = [2.2905065861e-4, 3.4082910107e-3, 5.0955695062e-2, 0.18520832240, 1.1283791435];
    const BELOW: [f32; 7] = [
        -1.1791602954e-7,
        2.3547966471e-5,
        1.0179625279e-3,
        1.4070470171e-2,
        0.11098505178,
        0.49746925110,
        1.0,
    ];
    /// From here on the result rounds to 1.
    const SATURATED: f32 = 3.8325069;
    let ratio = x * polynomial(x * x, ABOVE) / polynomial(x * x, BELOW);
    if x.abs() >= SATURATED { 1_f32.copysign(x) } else { ratio.clamp(-1.0, 1.0) }
}

/// With `t = 2 / (2 + |x|)`, `ln(erfc(|x|) / t) + x²` is nearly a polynomial in `t`. Rounding `x²` makes the
/// relative error grow to 1e-5 far out, where the result is below 1e-30.
#[inline(always)]
pub fn erfc(x: f32) -> f32 {
    const FIT: [f32; 9] = [
        0.000_260_180_07,
        -0.001_847_288_7,
        0.001_343_975_1,
        0.008_692_371,
        -0.009_748_519,
        -0.046_882_14,
        0.047_331_717,
        0.672_642_8,
        -0.671_793_94,
    ];
    let t = 2.0 / (2.0 + x.abs());
    let tail = t * exp_of_negative(x.mul_add(-x, polynomial(t.mul_add(2.0, -1.0), FIT)));
    if x < 0.0 { 2.0 - tail } else { tail }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, fast: fn(f32) -> f32, exact: fn(f64) -> f64) {
        let everywhere = (0..=u32::MAX).step_by(40_009).map(f32::from_bits);
        let closely = (-9000..9000).map(|step| step as f32 / 100.0);
        for x in everywhere.chain(closely).chain([f32::INFINITY, f32::NEG_INFINITY, f32::NAN]) {
            let (got, want) = (fast(x), exact(x.into()) as f32);
            let close = want.is_finite() && (got - want).abs() <= 5e-7 * want.abs() + f32::MIN_POSITIVE;
            assert!(
                close || got == want || (got.is_nan() && want.is_nan()),
                "{name}({x}) = {got}, not {want}"
            );
        }
    }

    #[test]
    fn each_agrees_with_double_precision() {
        check("exp", exp, f64::exp);
        check("exp_of_negative", |x| exp_of_negative(-x.abs()), |x| (-x.abs()).exp());
        check("expm1", expm1, f64::exp_m1);
        check("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()));
        check("tanh", tanh, f64::tanh);
        check("erf", erf, libm::erf);
    }

    #[test]
    fn erfc_is_close_far_into_its_tail() {
        for x in (-6000..9000).map(|step| step as f32 / 1000.0) {
            let error = (f64::from(erfc(x)) / libm::erfc(x.into()) - 1.0).abs();
            assert!(error < 2e-6 + 2e-7 * f64::from(x * x), "{x}: {error}");
        }
        assert!(erfc(f32::NAN).is_nan() && [f32::INFINITY, f32::NEG_INFINITY].map(erfc) == [0.0, 2.0]);
    }
}
