//! Convolution of each channel apart, with the channels in the lanes of vectors.

use std::ops::Range;

use pulp::Simd;

use super::{Axis, Geometry};
use crate::product::PART_PRODUCTS;
use crate::simd::{load, store, with_simd};
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, threads};

/// Makes `out` the convolution of `images`. `filter` has all channels of each tap in turn.
pub fn convolve_depthwise(
    cpu: Cpu,
    geometry: &Geometry,
    images: &[f32],
    filter: &[f32],
    epilogue: Epilogue<'_>,
    out: &mut Vec<f32>,
) {
    let Geometry { batch, channels, down, across } = *geometry;
    let (filter, dims) = (Matrix::new(filter, [geometry.area(), channels]), [geometry.pixels(), channels]);
    let images = Matrix::new(images, [batch * down.input * across.input, channels]);
    epilogue.check(dims);
    let write = |out: &Target<'_>| {
        // Bands of rows: two for each thread, unless that makes them too small, or too large for the cache.
        let row = across.output * channels;
        let least = PART_PRODUCTS.div_ceil(4 * row * geometry.area());
        let height =
            down.output.div_ceil((2 * threads::count()).div_ceil(batch)).min((32 << 10) / row).max(least);
        let bands = down.output.div_ceil(height);
        threads::for_each(batch * bands, &|part| {
            let (image, top) = (part / bands, part % bands * height);
            let (rows, size) = (top..down.output.min(top + height), down.input * across.input);
            let first = (image * down.output + top) * across.output;
            // SAFETY: bands do not overlap.
            let mut out = unsafe { out.share(first..first + rows.len() * across.output, 0..channels) };
            let (pixels, epilogue) = (
                images.rows(image * size..(image + 1) * size),
                epilogue.part(first, &(0..channels), channels),
            );
            Band { down, across, pixels, top: 0, rows, filter, epilogue }.compute(cpu, &mut out);
        });
    };
    // SAFETY: the bands cover the results, and each writes all of its own.
    unsafe { Target::fill(out, dims, write) };
}

/// Some rows and channels of one image's results.
pub(super) struct Band<'a> {
    pub(super) down: Axis,
    pub(super) across: Axis,
    /// A row of channels for each pixel of the input, from its row `top` on.
    pub(super) pixels: Matrix<'a>,
    pub(super) top: usize,
    /// The rows of the results.
    pub(super) rows: Range<usize>,
    /// A row of channels for each tap.
    pub(super) filter: Matrix<'a>,
    /// That of this band alone.
    pub(super) epilogue: Epilogue<'a>,
}

/// Neighbouring pixels of the results, whose windows have the same taps inside the image.
struct Run {
    rows: Range<usize>,
    columns: Range<usize>,
    /// The input pixel under the first of those taps.
    origin: usize,
    /// The first of the pixels, in the band.
    first: usize,
}

impl Band<'_> {
    /// Writes all of `out`.
    pub(super) fn compute(&self, cpu: Cpu, out: &mut Target<'_>) {
        let channels = self.pixels.dims()[1];
        assert_eq!(out.dims(), [self.rows.len() * self.across.output, channels]);
        assert_eq!(self.filter.dims(), [self.down.size * self.across.size, channels]);
        assert!(self.pixels.strides()[1] == 1 && self.filter.strides()[1] == 1);
        let work = (self, &*out);
        with_simd!(cpu, |simd, work: (&'a Band<'a>, &'a Target<'a>)| -> () { work.0.walk(simd, work.1) });
        // SAFETY: the runs have covered it.
        unsafe { self.epilogue.activate(cpu, out) };
    }

    #[inline(always)]
    fn walk<S: Simd>(&self, simd: S, out: &Target<'_>) {
        let across = self.across;
        for (index, y) in self.rows.clone().enumerate() {
            let (rows, top) = self.down.taps(y);
            let mut x = 0;
            while x < across.output {
                let (columns, left) = across.taps(x);
                // Pixels side by side share the loads of their weights.
                let is_whole = |count: usize| {
                    columns.len() == across.size
                        && x + count <= across.output
                        && across.taps(x + count - 1).0.len() == across.size
                };
                let count = if is_whole(4) {
                    4
                } else if is_whole(2) {
                    2
                } else {
                    1
                };
                let origin = top.wrapping_sub(self.top).wrapping_mul(across.input).wrapping_add(left);
                let run = Run { rows: rows.clone(), columns, origin, first: index * across.output + x };
                match count {
                    4 => self.run::<S, 4, 2>(simd, &run, out),
                    2 => self.run::<S, 2, 4>(simd, &run, out),
                    _ => self.run::<S, 1, 4>(simd, &run, out),
                }
                x += count;
            }
        }
    }

    #[inline(always)]
    fn run<S: Simd, const PIXELS: usize, const VECTORS: usize>(&self, simd: S, run: &Run, out: &Target<'_>) {
        let (channels, lanes, across) = (out.dims()[1], S::F32_LANES, self.across);
        if !run.rows.is_empty() && !run.columns.is_empty() {
            let reach = (run.rows.len() - 1) * self.down.dilation * across.input
                + (run.columns.len() - 1) * across.dilation;
            assert!(run.origin < self.pixels.dims()[0].saturating_sub(reach + (PIXELS - 1) * across.stride));
        }
        let mut channel = 0;
        // SAFETY: the last tap of the last pixel was just checked, and the channels are within the rows.
        unsafe {
            while channel + VECTORS * lanes <= channels {
                self.sum::<S, PIXELS, VECTORS>(simd, run, channel, lanes, out);
                channel += VECTORS * lanes;
            }
            while channel < channels {
                self.sum::<S, PIXELS, 1>(simd, run, channel, channels - channel, out);
                channel += lanes;
            }
        }
    }

    /// # Safety
    /// The run's taps lie within the pixels, and from `channel` on there are `VECTORS` vectors of up to `count` values.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn sum<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        run: &Run,
        channel: usize,
        count: usize,
        out: &Target<'_>,
    ) {
        let (lanes, across, stride) = (S::F32_LANES, self.across, self.pixels.strides()[0]);
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; PIXELS];
        for (down, row) in run.rows.clone().enumerate() {
            let pixel = run.origin.wrapping_add(down * self.down.dilation * across.input);
            let mut values =
                self.pixels.values().as_ptr().wrapping_add(pixel.wrapping_mul(stride).wrapping_add(channel));
            let tap = row * across.size + run.columns.start;
            let mut weights =
                self.filter.values().as_ptr().wrapping_add(tap * self.filter.strides()[0] + channel);
            for _ in run.columns.clone() {
                for vector in 0..VECTORS {
                    // SAFETY: the caller vouches for the taps and the channels.
                    let weight = unsafe { load(simd, weights.add(vector * lanes), count) };
                    for pixel in 0..PIXELS {
                        // SAFETY: as above.
                        let value = unsafe {
                            load(simd, values.add(pixel * across.stride * stride + vector * lanes), count)
                        };
                        sums[pixel][vector] = simd.mul_add_e_f32s(value, weight, sums[pixel][vector]);
                    }
                }
                values = values.wrapping_add(across.dilation * stride);
                weights = weights.wrapping_add(self.filter.strides()[0]);
            }
        }
        let epilogue = self.epilogue;
        for pixel in 0..PIXELS {
            for vector in 0..VECTORS {
                let (row, channel) = (run.first + pixel, channel + vector * lanes);
                let results =
                    epilogue.finish(simd, sums[pixel][vector], channel, row * out.stride() + channel, count);
                // SAFETY: the run lies within the band, which is ours alone.
                unsafe { store(simd, out.at(row, channel), count, results) };
            }
        }
    }
}
