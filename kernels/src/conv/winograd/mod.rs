//! Winograd's convolution, for filters of 3 by 3 with a stride of 1.
//!
//! The images are cut into overlapping tiles. Transformed, each position in a tile is a plain matrix product over the
//! channels. Tiles of 4 by 4 results take a quarter of the multiplications, and weights four times as large.

mod tiles;
mod transform;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use self::tiles::Tiles;
use self::transform::{Four, Transform, Two};
use super::Geometry;
use crate::product::ROWS;
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, Packed, threads};

/// A transformed filter.
#[derive(Debug)]
pub struct Winograd {
    /// The length of a tile of inputs.
    side: usize,
    /// For each position in a tile, a row for each input channel.
    weights: Packed,
}

impl Winograd {
    /// `None` if it would not pay. `filter` has a row for each channel of each of the 9 taps.
    pub fn new(cpu: Cpu, filter: Matrix<'_>) -> Option<Self> {
        let (inputs, outputs) = (filter.dims()[0] / 9, filter.dims()[1]);
        match inputs * outputs {
            // The transforms would cost more than they save.
            _ if inputs.min(outputs) < 32 => None,
            size if size <= 256 * 256 => Some(Self::transformed::<6, Four>(cpu, filter)),
            // Wide layers have small images, so reading the weights is what takes the time.
            size if size <= 512 * 512 => Some(Self::transformed::<4, Two>(cpu, filter)),
            _ => None,
        }
    }

    fn transformed<const SIDE: usize, T: Transform<SIDE>>(cpu: Cpu, filter: Matrix<'_>) -> Self {
        let ([rows, outputs], [stride, 1]) = (filter.dims(), filter.strides()) else {
            unreachable!("a filter's rows are whole")
        };
        let inputs = rows / 9;
        let weights = Packed::from_panels(cpu, [SIDE * SIDE * inputs, outputs], |columns, panel, width| {
            cpu.vectorize(
                #[inline(always)]
                || {
                    // Along the window's rows first, and then down its columns.
                    let mut halfway = vec![0.0; 3 * SIDE * width];
                    for input in 0..inputs {
                        let tap =
                            |tap: usize| &filter.values()[(tap * inputs + input) * stride..][columns.clone()];
                        for (at, sums) in halfway.chunks_exact_mut(width).enumerate() {
                            combine(
                                T::FILTER[at / 3],
                                [0, 1, 2].map(|column| tap(at % 3 * 3 + column)),
                                sums,
                            );
                        }
                        for position in 0..SIDE * SIDE {
                            let rows = [0, 1, 2]
                                .map(|row| &halfway[(position % SIDE * 3 + row) * width..][..columns.len()]);
                            combine(
                                T::FILTER[position / SIDE],
                                rows,
                                &mut panel[(position * inputs + input) * width..],
                            );
                        }
                    }
                },
            );
        });
        Self { side: SIDE, weights }
    }

    /// Makes `out` the convolution of `images`, or says that it has not, and the direct one must.
    ///
    /// That is so for tiny images, and where a value is not finite or dwarfs the others, since it or its rounding
    /// error would spread through its whole tile.
    #[must_use]
    pub fn convolve(
        &self,
        cpu: Cpu,
        geometry: &Geometry,
        images: &[f32],
        epilogue: Epilogue<'_>,
        out: &mut Vec<f32>,
    ) -> bool {
        let Geometry { batch, channels, down, across } = *geometry;
        assert!([down, across].iter().all(|axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1)));
        assert_eq!(self.weights.dims()[0], self.side * self.side * channels);
        let (dims, width) = ([geometry.pixels(), self.weights.dims()[1]], self.weights.width);
        let count = batch * down.output.div_ceil(self.side - 2) * across.output.div_ceil(self.side - 2);
        if count < ROWS || count * self.side * self.side > 6 * dims[0] || has_outlier(cpu, images) {
            return false;
        }
        epilogue.check(dims);
        let is_finite = AtomicBool::new(true);
        let write = |out: &Target<'_>| {
            // The transformed inputs of a block of tiles stay in the cache while all the weights pass them.
            // If the weights fit there too, a small block leaves them room.
            let most =
                if self.weights.dims().iter().product::<usize>() <= 160 << 10 { 2 * ROWS } else { 5 * ROWS };
            let (blocks, threads, panels) = (count.div_ceil(most), threads::count(), dims[1].div_ceil(width));
            // With few tiles, threads share the weights out instead, and each transforms the inputs for itself.
            let strips = if blocks < threads { threads.div_ceil(blocks).min(panels) } else { 1 };
            let blocks = if strips == 1 { blocks.next_multiple_of(threads).min(count) } else { blocks };
            threads::for_each(blocks * strips, &|part| {
                let (block, strip) = (part / strips, part % strips);
                let range = block * count / blocks..(block + 1) * count / blocks;
                let columns =
                    strip * panels / strips * width..dims[1].min((strip + 1) * panels / strips * width);
                let tiles = Tiles { geometry, images, weights: &self.weights, epilogue, range, out };
                // SAFETY: no two parts have the same tiles and channels.
                let is_good = unsafe {
                    if self.side == 6 {
                        tiles.compute::<6, Four>(cpu, columns)
                    } else {
                        tiles.compute::<4, Two>(cpu, columns)
                    }
                };
                is_finite.fetch_and(is_good, Relaxed);
            });
        };
        // SAFETY: the parts cover all tiles and channels, and the tiles cover the results.
        unsafe { Target::fill(out, dims, write) };
        if let Some(activation) = epilogue.activation {
            activation.map(cpu, out);
        }
        is_finite.into_inner()
    }
}

/// Whether a value is some 4,000 times the usual size, as a marker for missing data is.
///
/// The usual size is the mean exponent of the values that are not zero, which an outlier hardly moves.
fn has_outlier(cpu: Cpu, values: &[f32]) -> bool {
    const PART: usize = 1 << 15;
    let [largest, total, count] = [0; 3].map(AtomicU64::new);
    threads::for_each(values.len().div_ceil(PART), &|part| {
        let exponents = values[part * PART..].iter().take(PART).map(|value| value.to_bits() << 1 >> 24);
        let (max, sum, nonzero) = cpu.vectorize(
            #[inline(always)]
            || exponents.fold((0, 0, 0), |(max, sum, nonzero), e| (e.max(max), sum + e, nonzero + e.min(1))),
        );
        largest.fetch_max(max.into(), Relaxed);
        total.fetch_add(sum.into(), Relaxed);
        count.fetch_add(nonzero.into(), Relaxed);
    });
    total.into_inner().checked_div(count.into_inner()).is_some_and(|usual| largest.into_inner() > usual + 12)
}

#[inline(always)]
fn combine(factors: [f32; 3], [a, b, c]: [&[f32]; 3], sums: &mut [f32]) {
    for (sum, ((a, b), c)) in sums.iter_mut().zip(a.iter().zip(b).zip(c)) {
        *sum = factors[0] * a + factors[1] * b + factors[2] * c;
    }
}
