//! The inner loop: a few rows of results by one panel of columns, with all sums in registers.

use pulp::Simd;

use crate::simd::{clamp, load, prefetch, store};

/// The most rows of a tile. With more, their addresses would not fit the general registers.
pub(crate) const ROWS: usize = 6;

/// The operands of one tile. A row of the left factor is in `segments` pieces, each of `length` values.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The start of each segment of the first row. Those of the next row are `starts_stride` further.
    pub(super) starts: *const *const f32,
    pub(super) starts_stride: usize,
    pub(super) segments: usize,
    /// The values of each segment that are passed over.
    pub(super) skipped: usize,
    pub(super) length: usize,
    /// A row of whole vectors for each value, `weights_stride` apart.
    pub(super) weights: *const f32,
    pub(super) weights_stride: usize,
    /// What a later tile needs. One address is asked for with each row of weights, so its wait is hidden.
    pub(super) ahead: *const f32,
    pub(super) ahead_stride: usize,
    pub(super) out: *mut f32,
    pub(super) out_stride: usize,
    /// What the sums start from, or null. With a stride of 0 it is a bias.
    pub(super) initial: *const f32,
    pub(super) initial_stride: usize,
    /// Is added at the end, or null. It has the stride of `out`.
    pub(super) residual: *const f32,
    pub(super) clamp: Option<[f32; 2]>,
}

impl Tile {
    /// Goes on to the rows below its own.
    #[inline(always)]
    pub(super) fn move_down(&mut self) {
        self.starts = self.starts.wrapping_add(self.rows * self.starts_stride);
        self.out = self.out.wrapping_add(self.rows * self.out_stride);
        self.initial = self.initial.wrapping_add(self.rows * self.initial_stride);
        if !self.residual.is_null() {
            self.residual = self.residual.wrapping_add(self.rows * self.out_stride);
        }
    }

    /// # Safety
    /// Every address that the fields describe can be read, and the caller alone may write those of `out`. There are
    /// from 1 to [`ROWS`] rows, and from 1 column to a panel's.
    #[inline(always)]
    pub(super) unsafe fn compute<S: Simd>(&self, simd: S) {
        macro_rules! of_height {
            ($($rows:literal)*) => {
                match (self.rows, self.columns.div_ceil(S::F32_LANES)) {
                    $(($rows, 1) => self.sized::<S, $rows, 1>(simd),
                    ($rows, 2) => self.sized::<S, $rows, 2>(simd),
                    ($rows, 3) if S::REGISTER_COUNT >= 32 => self.sized::<S, $rows, 3>(simd),
                    ($rows, 4) if S::REGISTER_COUNT >= 32 => self.sized::<S, $rows, 4>(simd),)*
                    _ => unreachable!("a tile is larger than the registers"),
                }
            };
        }
        // SAFETY: the caller vouches for the fields, and the sizes are theirs.
        unsafe { of_height!(1 2 3 4 5 6) }
    }

    /// A function of its own for each size, so that each has all registers to itself.
    #[inline(never)]
    unsafe fn sized<S: Simd, const HEIGHT: usize, const VECTORS: usize>(&self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: as for `compute`.
            || unsafe { self.sum::<S, HEIGHT, VECTORS>(simd) },
        );
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn sum<S: Simd, const HEIGHT: usize, const VECTORS: usize>(&self, simd: S) {
        let lanes = S::F32_LANES;
        // Only the last vector of a row can be cut short.
        let count = |vector: usize| if vector + 1 < VECTORS { lanes } else { self.columns - vector * lanes };
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; HEIGHT];
        // SAFETY: as for `compute`.
        unsafe {
            if !self.initial.is_null() {
                for row in 0..HEIGHT {
                    for vector in 0..VECTORS {
                        let from = self.initial.add(row * self.initial_stride + vector * lanes);
                        sums[row][vector] = load(simd, from, count(vector));
                    }
                }
            }
            // The results' lines arrive while the sums are computed.
            for row in 0..HEIGHT {
                for vector in (0..VECTORS).step_by(16_usize.div_ceil(lanes)) {
                    prefetch(self.out.wrapping_add(row * self.out_stride + vector * lanes));
                    if !self.residual.is_null() {
                        prefetch(self.residual.wrapping_add(row * self.out_stride + vector * lanes));
                    }
                }
            }
            let (mut weights, mut ahead) = (self.weights, self.ahead);
            for segment in 0..self.segments {
                let mut starts = [std::ptr::null(); HEIGHT];
                for row in 0..HEIGHT {
                    starts[row] = (*self.starts.add(row * self.starts_stride + segment)).add(self.skipped);
                }
                for at in 0..self.length {
                    let mut right = [simd.splat_f32s(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        right[vector] = load(simd, weights.add(vector * lanes), lanes);
                    }
                    prefetch(ahead);
                    for row in 0..HEIGHT {
                        let left = simd.splat_f32s(*starts[row].add(at));
                        for vector in 0..VECTORS {
                            sums[row][vector] = simd.mul_add_e_f32s(left, right[vector], sums[row][vector]);
                        }
                    }
                    weights = weights.wrapping_add(self.weights_stride);
                    ahead = ahead.wrapping_add(self.ahead_stride);
                }
            }
            if !self.residual.is_null() {
                for row in 0..HEIGHT {
                    for vector in 0..VECTORS {
                        let from = self.residual.add(row * self.out_stride + vector * lanes);
                        sums[row][vector] = simd.add_f32s(sums[row][vector], load(simd, from, count(vector)));
                    }
                }
            }
            if let Some(bounds) = self.clamp {
                for row in 0..HEIGHT {
                    for vector in 0..VECTORS {
                        sums[row][vector] = clamp(simd, sums[row][vector], bounds);
                    }
                }
            }
            let (out, stride) = (self.out, self.out_stride);
            for row in 0..HEIGHT {
                for vector in 0..VECTORS {
                    store(simd, out.add(row * stride + vector * lanes), count(vector), sums[row][vector]);
                }
            }
        }
    }
}
