//! Every kernel against plain loops, for each instruction set of this processor, on one thread and on several.

mod attention;
mod conv;
mod product;
mod program;
mod threads;

use crate::program::{Binary, Program, Step, Unary};
use crate::{Cpu, Epilogue};

/// Runs `test` in each setting, with the same random numbers.
fn in_every_setting(test: impl Fn(Cpu, &mut fastrand::Rng) + Sync) {
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        for cpu in Cpu::all() {
            pool.install(|| test(cpu, &mut fastrand::Rng::with_seed(threads as u64)));
        }
    }
}

/// Small whole numbers, whose sums are exact in any order.
fn random(rng: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| f32::from(rng.i8(-3..4))).collect()
}

/// A buffer in which an element that is not written shows.
fn poisoned(count: usize) -> Vec<f32> {
    vec![f32::NAN; count]
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f32], tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len(), "{case:?}");
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let is_close = got == want || (got - want).abs() <= tolerance || got.is_nan() && want.is_nan();
        assert!(is_close, "element {index} is {got}, not {want}: {case:?}");
    }
}

/// The operands of an epilogue, each of which may be missing.
struct Ending {
    bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
    clamp: Option<[f32; 2]>,
    /// `|x| + x / 2`.
    activation: Option<Program>,
}

impl Ending {
    fn random(rng: &mut fastrand::Rng, [rows, channels]: [usize; 2]) -> Self {
        let steps = [
            Step::Unary(Unary::Abs, 0),
            Step::Constant(2.0),
            Step::Binary(Binary::Div, 0, 2),
            Step::Binary(Binary::Add, 1, 3),
        ];
        Self {
            bias: rng.bool().then(|| random(rng, channels)),
            residual: rng.bool().then(|| random(rng, rows * channels)),
            clamp: rng.bool().then_some([-20.0, 30.0]),
            activation: Program::new(1, steps.into()).filter(|_| rng.bool()),
        }
    }

    fn epilogue(&self) -> Epilogue<'_> {
        let (bias, residual) = (self.bias.as_deref(), self.residual.as_deref());
        Epilogue { bias, residual, clamp: self.clamp, activation: self.activation.as_ref() }
    }

    fn apply(&self, mut values: Vec<f32>) -> Vec<f32> {
        for (index, x) in values.iter_mut().enumerate() {
            *x += [&self.bias, &self.residual]
                .into_iter()
                .flatten()
                .map(|terms| terms[index % terms.len()])
                .sum::<f32>();
            *x = self.clamp.map_or(*x, |[low, high]| x.clamp(low, high));
            *x = if self.activation.is_some() { x.abs() + *x / 2.0 } else { *x };
        }
        values
    }
}
