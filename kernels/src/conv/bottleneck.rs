//! A pointwise convolution and the depthwise one after it, as in the blocks of MobileNet and EfficientNet.
//!
//! What lies between the two is the largest tensor of such a network. Here it is made a piece at a time, and never
//! leaves the cache.

use super::Geometry;
use super::depthwise::Band;
use crate::product::Block;
use crate::scratch::with_scratch;
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, Weights, threads};

/// The values of one piece. They fit the second-level cache beside its inputs and results.
const PIECE: usize = 32 << 10;

/// The two layers.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck<'a> {
    /// The weights of the pointwise convolution.
    pub expansion: Weights<'a>,
    /// What follows that. It has no residual.
    pub between: Epilogue<'a>,
    /// The path of the depthwise convolution, over the expanded channels.
    pub geometry: &'a Geometry,
    /// Its weights: all channels of each tap in turn.
    pub filter: &'a [f32],
    /// What follows that.
    pub epilogue: Epilogue<'a>,
}

impl Bottleneck<'_> {
    /// Makes `out` the result of both layers.
    pub fn compute(&self, cpu: Cpu, images: &[f32], out: &mut Vec<f32>) {
        let (Geometry { batch, channels, down, across }, width) = (*self.geometry, self.expansion.width(cpu));
        let (filter, dims) =
            (Matrix::new(self.filter, [self.geometry.area(), channels]), [self.geometry.pixels(), channels]);
        let images = Matrix::new(images, [batch * down.input * across.input, self.expansion.dims()[0]]);
        assert!(self.expansion.dims()[1] == channels && self.between.residual.is_none());
        self.between.check(dims);
        self.epilogue.check(dims);
        let write = |out: &Target<'_>| {
            // Narrow panels go side by side, so that a piece has whole cache lines of each pixel.
            let width = 32_usize.next_multiple_of(width);
            // Neighbouring bands both compute the rows that they share, so a band is as high as the cache allows.
            let span = (down.size - 1) * down.dilation + 1;
            let most = ((PIECE / width / across.input.max(1)).saturating_sub(span) / down.stride + 1).max(4);
            let (bands, panels) = (down.output.div_ceil(most), channels.div_ceil(width));
            // Each thread gets bands of its own, unless they would be so low that the shared rows cost too much.
            let bands = if bands > 1 || down.output >= 14 * threads::count() {
                bands.next_multiple_of(threads::count().div_ceil(batch))
            } else {
                1
            };
            threads::for_each(batch * bands * panels, &|part| {
                let (image, band, panel) = (part / panels / bands, part / panels % bands, part % panels);
                let rows = band * down.output / bands..(band + 1) * down.output / bands;
                if rows.is_empty() {
                    return;
                }
                let own = panel * width..channels.min((panel + 1) * width);
                let inside = |row: usize| row.saturating_sub(down.before).min(down.input);
                let (top, bottom) =
                    (inside(rows.start * down.stride), inside((rows.end - 1) * down.stride + span));
                let pixel = |row: usize| (image * down.input + row) * across.input;
                let (size, stride) =
                    ([(bottom - top) * across.input, own.len()], own.len().next_multiple_of(16));
                with_scratch(size[0] * stride, |piece| {
                    let (left, epilogue) = (
                        &images.rows(pixel(top)..pixel(bottom)).into(),
                        self.between.part(0, &own, channels),
                    );
                    Block { left, right: self.expansion, corner: [0, own.start], epilogue }
                        .compute(cpu, &mut Target::new(piece, size, stride));

                    let first = (image * down.output + rows.start) * across.output;
                    // SAFETY: no two parts have the same rows and channels.
                    let mut out =
                        unsafe { out.share(first..first + rows.len() * across.output, own.clone()) };
                    let (pixels, epilogue) = (
                        Matrix::strided(piece, size, [stride, 1]),
                        self.epilogue.part(first, &own, channels),
                    );
                    Band { down, across, pixels, top, rows, filter: filter.columns(own), epilogue }
                        .compute(cpu, &mut out);
                });
            });
        };
        // SAFETY: the parts cover the results, and each writes all of its own.
        unsafe { Target::fill(out, dims, write) };
    }
}
