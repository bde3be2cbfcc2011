//! The inner loop of the usual windows.

use std::ops::Range;

use pulp::Simd;

use crate::Epilogue;
use crate::simd::{clamp, load, prefetch, store};

/// How many results side by side are summed at once. Their windows overlap, so each input is loaded once for several.
pub(super) const RUN: usize = 8;

/// Up to [`RUN`] results of one row.
pub(super) struct Run<'a> {
    /// The first input under their windows, in the first row that is inside the image.
    pub(super) values: *const f32,
    /// Between the rows of the window, and between columns.
    pub(super) strides: [usize; 2],
    pub(super) rows: usize,
    /// Which of the columns under their windows are inside the image.
    pub(super) inside: Range<usize>,
    /// The first tap of that first row.
    pub(super) weights: *const f32,
    pub(super) weights_stride: usize,
    pub(super) epilogue: Epilogue<'a>,
    pub(super) out: *mut f32,
    pub(super) out_stride: usize,
    pub(super) results: usize,
}

impl Run<'_> {
    /// # Safety
    /// That many channels, which fill whole vectors, can be read at each address that the fields describe, and written
    /// at those of `out`. With `IS_WHOLE`, all columns are inside and there are [`RUN`] results.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    pub(super) unsafe fn sum<S: Simd, const SIZE: usize, const STRIDE: usize, const IS_WHOLE: bool>(
        &self,
        simd: S,
        channels: usize,
    ) {
        let (lanes, zero) = (S::F32_LANES, simd.splat_f32s(0.0));
        let bounds = self.epilogue.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let inside = (1_u32 << self.inside.end) - (1 << self.inside.start);
        for channel in (0..channels).step_by(lanes) {
            // SAFETY: the caller vouches for every address.
            unsafe {
                let mut sums = [match self.epilogue.bias {
                    Some(bias) => load(simd, bias[channel..][..lanes].as_ptr(), lanes),
                    None => zero,
                }; RUN];
                // The lines of the next run's results arrive while this one's are computed.
                for result in RUN..2 * RUN {
                    prefetch(self.out.wrapping_add(result * self.out_stride + channel));
                }
                for row in 0..self.rows {
                    let mut weights = [zero; SIZE];
                    for tap in 0..SIZE {
                        weights[tap] = load(
                            simd,
                            self.weights.add((row * SIZE + tap) * self.weights_stride + channel),
                            lanes,
                        );
                    }
                    let mut values = self.values.wrapping_add(row * self.strides[0] + channel);
                    // Written out, since the compiler would not unroll a loop of this size.
                    macro_rules! columns {
                        ($($column:literal)*) => {$(
                            if $column < (RUN - 1) * STRIDE + SIZE && (IS_WHOLE || inside >> $column & 1 == 1) {
                                let value = load(simd, values, lanes);
                                for result in 0..RUN {
                                    let tap = usize::wrapping_sub($column, result * STRIDE);
                                    if tap < SIZE {
                                        sums[result] = simd.mul_add_e_f32s(value, weights[tap], sums[result]);
                                    }
                                }
                            }
                            values = values.wrapping_add(self.strides[1]);
                        )*};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                    let _ = values;
                }
                for result in 0..RUN {
                    if IS_WHOLE || result < self.results {
                        store(
                            simd,
                            self.out.add(result * self.out_stride + channel),
                            lanes,
                            clamp(simd, sums[result], bounds),
                        );
                    }
                }
            }
        }
    }
}
