//! One thread's block of tiles: into the transformed domain, through the products, and back.

use std::marker::PhantomData;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::transform::Transform;
use crate::conv::Geometry;
use crate::product::Block;
use crate::scratch::with_scratch;
use crate::simd::{load, prefetch, store};
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, Packed};

/// Keeps the matrices of a tile's positions from falling into the same sets of the cache.
const GAP: usize = 16;

pub(super) struct Tiles<'a> {
    pub(super) geometry: &'a Geometry,
    pub(super) images: &'a [f32],
    pub(super) weights: &'a Packed,
    pub(super) epilogue: Epilogue<'a>,
    /// Tiles are numbered row by row, through the batch.
    pub(super) range: Range<usize>,
    /// All of the results.
    pub(super) out: &'a Target<'a>,
}

impl Tiles<'_> {
    /// Writes these `columns` of the tiles' results, but for the activation. Says whether all are finite.
    ///
    /// # Safety
    /// Nothing else touches those results meanwhile.
    pub(super) unsafe fn compute<const SIDE: usize, T: Transform<SIDE>>(
        &self,
        cpu: Cpu,
        columns: Range<usize>,
    ) -> bool {
        struct Work<'a, const SIDE: usize, T>(
            &'a Tiles<'a>,
            Cpu,
            Range<usize>,
            &'a mut [f32],
            PhantomData<T>,
        );
        impl<const SIDE: usize, T: Transform<SIDE>> WithSimd for Work<'_, SIDE, T> {
            type Output = bool;
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> bool {
                self.0.walk::<S, SIDE, T>(simd, self.1, self.2, self.3)
            }
        }
        let room =
            SIDE * SIDE * (self.matrix_size(self.geometry.channels) + self.matrix_size(self.weights.width));
        with_scratch(room, |room| cpu.0.dispatch(Work::<SIDE, T>(self, cpu, columns, room, PhantomData)))
    }

    /// The room of one position's matrix, which has a row of whole vectors for each tile.
    fn matrix_size(&self, channels: usize) -> usize {
        self.range.len() * channels.next_multiple_of(16) + GAP
    }

    /// The image of a tile, and the row and column of its first result.
    #[inline(always)]
    fn place<const SIDE: usize>(&self, tile: usize) -> [usize; 3] {
        let [down, across] =
            [self.geometry.down, self.geometry.across].map(|axis| axis.output.div_ceil(SIDE - 2));
        [tile / across / down, tile / across % down * (SIDE - 2), tile % across * (SIDE - 2)]
    }

    #[inline(always)]
    fn walk<S: Simd, const SIDE: usize, T: Transform<SIDE>>(
        &self,
        simd: S,
        cpu: Cpu,
        columns: Range<usize>,
        room: &mut [f32],
    ) -> bool {
        let (channels, count, width) = (self.geometry.channels, self.range.len(), self.weights.width);
        let (input_size, product_size) = (self.matrix_size(channels), self.matrix_size(width));
        let (inputs, products) = room.split_at_mut(SIDE * SIDE * input_size);
        let (input_stride, product_stride) = (channels.next_multiple_of(16), width.next_multiple_of(16));
        for (index, tile) in self.range.clone().enumerate() {
            self.transform_inputs::<S, SIDE, T>(simd, tile, &mut inputs[index * input_stride..], input_size);
        }
        let mut probe = simd.splat_f32s(0.0);
        for first in columns.clone().step_by(width) {
            let own = first..columns.end.min(first + width);
            for position in 0..SIDE * SIDE {
                let left =
                    &Matrix::strided(&inputs[position * input_size..], [count, channels], [input_stride, 1])
                        .into();
                let mut out =
                    Target::new(&mut products[position * product_size..], [count, own.len()], product_stride);
                let corner = [position * channels, first];
                Block { left, right: self.weights.into(), corner, epilogue: Epilogue::default() }
                    .compute(cpu, &mut out);
            }
            for (index, tile) in self.range.clone().enumerate() {
                let products = &products[index * product_stride..];
                let zeros = self.transform_outputs::<S, SIDE, T>(simd, tile, &own, products, product_size);
                probe = simd.add_f32s(probe, zeros);
            }
        }
        simd.reduce_sum_f32s(probe) == 0.0
    }

    /// Writes the channels of each position to `to`, `size` apart.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the values in registers")]
    fn transform_inputs<S: Simd, const SIDE: usize, T: Transform<SIDE>>(
        &self,
        simd: S,
        tile: usize,
        to: &mut [f32],
        size: usize,
    ) {
        let (Geometry { channels, down, across, .. }, [image, top, left]) =
            (*self.geometry, self.place::<SIDE>(tile));
        // Null stands for padding.
        let mut pixels = [[std::ptr::null::<f32>(); SIDE]; SIDE];
        for row in 0..SIDE {
            for column in 0..SIDE {
                let (y, x) =
                    ((top + row).wrapping_sub(down.before), (left + column).wrapping_sub(across.before));
                if y < down.input && x < across.input {
                    let pixel = (image * down.input + y) * across.input + x;
                    pixels[row][column] = self.images[pixel * channels..][..channels].as_ptr();
                    // The pixels that the next tile adds.
                    if column >= 2 {
                        for channel in (0..channels).step_by(16) {
                            prefetch(pixels[row][column].wrapping_add((SIDE - 2) * channels + channel));
                        }
                    }
                }
            }
        }
        let to = to[..(SIDE * SIDE - 1) * size + channels.next_multiple_of(S::F32_LANES)].as_mut_ptr();
        let zero = simd.splat_f32s(0.0);
        for channel in (0..channels).step_by(S::F32_LANES) {
            let mut halfway = [[zero; SIDE]; SIDE];
            for column in 0..SIDE {
                let mut values = [zero; SIDE];
                for row in 0..SIDE {
                    if !pixels[row][column].is_null() {
                        // SAFETY: each pixel was cut to `channels` values.
                        values[row] =
                            unsafe { load(simd, pixels[row][column].add(channel), channels - channel) };
                    }
                }
                let values = T::input(simd, values);
                for row in 0..SIDE {
                    halfway[row][column] = values[row];
                }
            }
            for row in 0..SIDE {
                let values = T::input(simd, halfway[row]);
                for column in 0..SIDE {
                    // SAFETY: `to` was cut to hold whole vectors of the last position.
                    unsafe {
                        store(
                            simd,
                            to.add((row * SIDE + column) * size + channel),
                            S::F32_LANES,
                            values[column],
                        )
                    };
                }
            }
        }
    }

    /// Writes a tile's results from the `products` of its positions, which are `size` apart. Gives zeros, unless a
    /// result is not finite.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the values in registers")]
    fn transform_outputs<S: Simd, const SIDE: usize, T: Transform<SIDE>>(
        &self,
        simd: S,
        tile: usize,
        columns: &Range<usize>,
        products: &[f32],
        size: usize,
    ) -> S::f32s {
        let (Geometry { down, across, .. }, [image, top, left]) = (*self.geometry, self.place::<SIDE>(tile));
        let products = products[..(SIDE * SIDE - 1) * size + columns.len()].as_ptr();
        let (zero, epilogue) = (simd.splat_f32s(0.0), self.epilogue);
        let mut probe = zero;
        for channel in columns.clone().step_by(S::F32_LANES) {
            let (count, mut halfway) = (columns.end - channel, [[zero; SIDE]; SIDE]);
            for column in 0..SIDE {
                let mut values = [zero; SIDE];
                for row in 0..SIDE {
                    // SAFETY: `products` was cut to hold the columns of the last position.
                    values[row] = unsafe {
                        load(
                            simd,
                            products.add((row * SIDE + column) * size + channel - columns.start),
                            count,
                        )
                    };
                }
                let values = T::output(simd, values);
                for row in 0..SIDE - 2 {
                    halfway[row][column] = values[row];
                }
            }
            for row in 0..(SIDE - 2).min(down.output - top) {
                let (values, first) =
                    (T::output(simd, halfway[row]), (image * down.output + top + row) * across.output + left);
                for column in 0..SIDE - 2 {
                    if left + column < across.output {
                        probe = simd.mul_add_e_f32s(values[column], zero, probe);
                        let offset = (first + column) * self.out.stride() + channel;
                        let results = epilogue.finish(simd, values[column], channel, offset, count);
                        // SAFETY: the pixel lies within the results, and the caller of `compute` has it to itself.
                        unsafe { store(simd, self.out.at(first + column, channel), count, results) };
                    }
                }
            }
        }
        probe
    }
}
