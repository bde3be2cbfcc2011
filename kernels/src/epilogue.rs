//! What a product or a convolution does to its results while they are still in registers, or in the cache.

use std::ops::Range;

use pulp::Simd;

use crate::Cpu;
use crate::program::Program;
use crate::simd::{clamp, load};
use crate::target::Target;

/// Its steps, in order. Results have their channels last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// Is added to each channel.
    pub bias: Option<&'a [f32]>,
    /// Is added too. It is laid out as the results are.
    pub residual: Option<&'a [f32]>,
    /// The least and the greatest result. NaN stays NaN.
    pub clamp: Option<[f32; 2]>,
    /// Any other function of one value.
    pub activation: Option<&'a Program>,
}

impl Epilogue<'_> {
    /// Applies it in a pass of its own, to the results of a kernel that takes none.
    pub fn apply(&self, cpu: Cpu, values: &mut [f32], channels: usize) {
        let Some(rows) = values.len().checked_div(channels) else { return };
        self.check([rows, channels]);
        if let Self { bias: None, residual: None, clamp: None, activation: None } = self {
            return;
        }
        let [low, high] = self.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        for (row, values) in values.chunks_exact_mut(channels).enumerate() {
            for terms in [self.bias, self.residual.map(|all| &all[row * channels..])].into_iter().flatten() {
                values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
            }
            values.iter_mut().for_each(|value| *value = value.clamp(low, high));
        }
        // SAFETY: a slice is initialized.
        unsafe { self.activate(cpu, &mut Target::new(values, [rows, channels], channels)) };
    }

    pub(crate) fn check(&self, [rows, channels]: [usize; 2]) {
        assert!(self.bias.is_none_or(|bias| bias.len() == channels));
        assert!(self.residual.is_none_or(|residual| Some(residual.len()) == rows.checked_mul(channels)));
    }

    /// The epilogue of the rectangle that starts at `row` and has these `columns`, in results of `channels`.
    pub(crate) fn part(self, row: usize, columns: &Range<usize>, channels: usize) -> Self {
        Self {
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            residual: self.residual.map(|residual| &residual[row * channels + columns.start..]),
            ..self
        }
    }

    /// All steps but the last, for up to `count` channels from `channel` on, which are `offset` into the results.
    #[inline(always)]
    pub(crate) fn finish<S: Simd>(
        &self,
        simd: S,
        mut sums: S::f32s,
        channel: usize,
        offset: usize,
        count: usize,
    ) -> S::f32s {
        let count = count.min(S::F32_LANES);
        if let Some(bias) = self.bias {
            // SAFETY: the slice has `count` values.
            sums = simd.add_f32s(sums, unsafe { load(simd, bias[channel..][..count].as_ptr(), count) });
        }
        if let Some(residual) = self.residual {
            // SAFETY: the slice has `count` values.
            sums = simd.add_f32s(sums, unsafe { load(simd, residual[offset..][..count].as_ptr(), count) });
        }
        match self.clamp {
            Some(bounds) => clamp(simd, sums, bounds),
            None => sums,
        }
    }

    /// The last step.
    ///
    /// # Safety
    /// All of `results` has been written.
    pub(crate) unsafe fn activate(&self, cpu: Cpu, results: &mut Target<'_>) {
        if let Some(activation) = self.activation {
            // SAFETY: the caller vouches for it.
            unsafe { activation.run_in_place(cpu, results) };
        }
    }
}
