//! Convolution of each channel apart, with the channels in the lanes of vectors.

mod run;

use std::ops::Range;

use pulp::Simd;

use self::run::{RUN, Run};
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
        let (Axis { size, stride, dilation, .. }, channels) = (self.across, out.dims()[1]);
        let whole = channels - channels % S::F32_LANES;
        let done = match (size, stride, dilation) {
            _ if self.epilogue.residual.is_some() => 0,
            (3, 1, 1) => self.in_runs::<S, 3, 1>(simd, whole, out),
            (3, 2, 1) => self.in_runs::<S, 3, 2>(simd, whole, out),
            (5, 1, 1) => self.in_runs::<S, 5, 1>(simd, whole, out),
            (5, 2, 1) => self.in_runs::<S, 5, 2>(simd, whole, out),
            (7, 1, 1) => self.in_runs::<S, 7, 1>(simd, whole, out),
            _ => 0,
        };
        if done < channels {
            self.pixel_by_pixel(simd, done..channels, out);
        }
    }

    /// For any window, and for the channels that fill no vector.
    #[inline(always)]
    fn pixel_by_pixel<S: Simd>(&self, simd: S, channels: Range<usize>, out: &Target<'_>) {
        let Self { down, across, pixels, filter, .. } = *self;
        for (index, y) in self.rows.clone().enumerate() {
            for x in 0..across.output {
                let ((rows, top), (columns, left), result) =
                    (down.taps(y), across.taps(x), index * across.output + x);
                for channel in channels.clone().step_by(S::F32_LANES) {
                    let (count, mut sums) =
                        ((channels.end - channel).min(S::F32_LANES), simd.splat_f32s(0.0));
                    for (below, row) in rows.clone().enumerate() {
                        for (beside, column) in columns.clone().enumerate() {
                            let pixel = (top + below * down.dilation - self.top) * across.input
                                + left
                                + beside * across.dilation;
                            let values = &pixels.values()[pixel * pixels.strides()[0] + channel..][..count];
                            let weights = &filter.values()
                                [(row * across.size + column) * filter.strides()[0] + channel..][..count];
                            // SAFETY: both slices have `count` values.
                            sums = unsafe {
                                simd.mul_add_e_f32s(
                                    load(simd, values.as_ptr(), count),
                                    load(simd, weights.as_ptr(), count),
                                    sums,
                                )
                            };
                        }
                    }
                    let results =
                        self.epilogue.finish(simd, sums, channel, result * out.stride() + channel, count);
                    // SAFETY: the pixel and the channels lie within the band, which is ours alone.
                    unsafe { store(simd, out.at(result, channel), count, results) };
                }
            }
        }
    }

    /// Computes the first `channels`, which fill whole vectors, and gives their number.
    #[inline(always)]
    fn in_runs<S: Simd, const SIZE: usize, const STRIDE: usize>(
        &self,
        simd: S,
        channels: usize,
        out: &Target<'_>,
    ) -> usize {
        let Self { down, across, pixels, filter, .. } = *self;
        let span = (RUN - 1) * STRIDE + SIZE;
        let (stride, row_stride) = (pixels.strides()[0], across.input * pixels.strides()[0]);
        for (index, y) in self.rows.clone().enumerate() {
            let (rows, top) = down.taps(y);
            let top = top.wrapping_sub(self.top);
            assert!(
                rows.is_empty()
                    || (top + (rows.len() - 1) * down.dilation + 1) * across.input <= pixels.dims()[0]
            );
            for x in (0..across.output).step_by(RUN) {
                // The run's first column may lie in the padding, left of the image.
                let left = (x * STRIDE).wrapping_sub(across.before);
                let column = |edge: usize| edge.saturating_sub(x * STRIDE).min(span);
                let run = Run {
                    values: pixels
                        .values()
                        .as_ptr()
                        .wrapping_add(top.wrapping_mul(row_stride).wrapping_add(left.wrapping_mul(stride))),
                    strides: [down.dilation * row_stride, stride],
                    rows: rows.len(),
                    inside: column(across.before)..column(across.before + across.input),
                    weights: filter.values().as_ptr().wrapping_add(rows.start * SIZE * filter.strides()[0]),
                    weights_stride: filter.strides()[0],
                    epilogue: self.epilogue,
                    out: out.at(index * across.output + x, 0),
                    out_stride: out.stride(),
                    results: RUN.min(across.output - x),
                };
                // SAFETY: the rows were just checked, the columns are cut to the image, and `compute` has checked the
                // filter and `out`, which is ours alone.
                unsafe {
                    if run.inside.len() == span && run.results == RUN {
                        run.sum::<S, SIZE, STRIDE, true>(simd, channels);
                    } else {
                        run.sum::<S, SIZE, STRIDE, false>(simd, channels);
                    }
                }
            }
        }
        channels
    }
}
