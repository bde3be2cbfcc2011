//! One thread's part of a product, walked in an order that keeps its operands in the caches.

use std::ptr::null;

use pulp::Simd;

use super::packed::pack;
use super::tile::{ROWS, Tile};
use super::{Rows, Weights};
use crate::scratch::with_scratch;
use crate::simd::{panel_vectors, with_simd};
use crate::target::Target;
use crate::{Cpu, Epilogue};

/// The most rows of a panel that all tiles pass over before the next are read.
const DEPTH: usize = 512;

/// The same for weights that are read in place, across all panels. Few enough that memory is read nearly in order.
const DEPTH_IN_PLACE: usize = 16;

/// A product of `left` with the rectangle of `right` that starts at `corner`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub(crate) left: &'a Rows<'a>,
    pub(crate) right: Weights<'a>,
    /// A row, and the first column of a panel.
    pub(crate) corner: [usize; 2],
    /// That of this block alone. Its residual has the stride of the results.
    pub(crate) epilogue: Epilogue<'a>,
}

/// Some consecutive values of every left row: whole segments, or a piece of one.
#[derive(Clone, Copy)]
struct Span {
    segment: usize,
    segments: usize,
    skipped: usize,
    length: usize,
}

impl Block<'_> {
    /// Writes all of `out`, whose size says how many columns there are.
    pub(crate) fn compute(self, cpu: Cpu, out: &mut Target<'_>) {
        let ([rows, columns], [depth, all_columns]) = (out.dims(), self.right.dims());
        assert!(rows == self.left.count() && self.corner[0] + self.left.depth() <= depth);
        assert!(self.corner[1] + columns <= all_columns);
        assert!(self.epilogue.bias.is_none_or(|bias| bias.len() >= columns));
        let extent = crate::matrix::extent([rows, columns], [out.stride(), 1]);
        assert!(self.epilogue.residual.is_none_or(|residual| residual.len() >= extent));
        let room = if matches!(self.right, Weights::Plain(_)) { DEPTH * cpu.panel_width() } else { 0 };
        with_scratch(room, |room| {
            let work = (self, &*out, room);
            with_simd!(cpu, |simd, work: (Block<'a>, &'a Target<'a>, &'a mut [f32])| -> () {
                work.0.walk(simd, work.1, work.2)
            });
        });
        // SAFETY: the tiles have covered it.
        unsafe { self.epilogue.activate(cpu, out) };
    }

    #[inline(always)]
    fn walk<S: Simd>(&self, simd: S, out: &Target<'_>, room: &mut [f32]) {
        let ([rows, columns], width) = (out.dims(), panel_vectors::<S>() * S::F32_LANES);
        // Weights that only one tile reads are not worth a copy.
        let is_in_place =
            rows <= ROWS && matches!(self.right, Weights::Plain(matrix) if matrix.strides()[1] == 1);
        if is_in_place {
            for span in self.spans(DEPTH_IN_PLACE) {
                for column in (0..columns).step_by(width) {
                    self.panel(simd, out, column, span, true, room);
                }
            }
        } else {
            for column in (0..columns).step_by(width) {
                for span in self.spans(DEPTH) {
                    self.panel(simd, out, column, span, false, room);
                }
            }
        }
    }

    /// Spans of about equal size, none over `limit`. There is always one, which writes the results of an empty sum.
    #[inline(always)]
    fn spans(&self, limit: usize) -> impl Iterator<Item = Span> + use<> {
        let Rows { segments, length, .. } = *self.left;
        let evenly = |count: usize, most: usize| count.div_ceil(count.div_ceil(most.max(1)).max(1)).max(1);
        let (joined, piece) = (evenly(segments, limit / length.max(1)), evenly(length, limit));
        (0..segments).step_by(joined).flat_map(move |segment| {
            (0..length.max(1)).step_by(piece).map(move |skipped| Span {
                segment,
                segments: joined.min(segments - segment),
                skipped,
                length: piece.min(length - skipped),
            })
        })
    }

    /// Adds one span's terms to every row of the panel that starts at `column`.
    #[inline(always)]
    fn panel<S: Simd>(
        &self,
        simd: S,
        out: &Target<'_>,
        column: usize,
        span: Span,
        is_in_place: bool,
        room: &mut [f32],
    ) {
        let (left, width, rows) = (self.left, panel_vectors::<S>() * S::F32_LANES, out.dims()[0]);
        let columns = width.min(out.dims()[1] - column);
        let (done, depth) = (span.segment * left.length + span.skipped, span.segments * span.length);
        let is_last = done + depth == left.depth();
        let (top, first) = (self.corner[0] + done, self.corner[1] + column);
        let ((weights, weights_stride), (ahead, ahead_stride)) = match self.right {
            Weights::Packed(packed) => {
                assert_eq!(packed.width, width, "the weights were packed for other instructions");
                let weights = packed.panel(top, first).as_ptr();
                // Panels lie end to end, so what follows in memory is what is needed next.
                ((weights, width), (weights.wrapping_add(depth * width), width))
            }
            Weights::Plain(matrix) => {
                let (piece, stride) =
                    (matrix.rows(top..top + depth).columns(first..first + columns), matrix.strides()[0]);
                let start = piece.values().as_ptr();
                let next = if is_last {
                    start.wrapping_add(width).wrapping_sub(done * stride)
                } else {
                    start.wrapping_add(depth * stride)
                };
                if is_in_place && columns == width {
                    ((start, stride), (next, stride))
                } else {
                    pack(piece, room, width);
                    ((room.as_ptr(), width), (next, stride))
                }
            }
        };
        let (tiles, mut row) = (rows.div_ceil(ROWS), 0);
        for index in 0..tiles {
            // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
            let height =
                if rows - row >= ROWS * (tiles - index) { ROWS } else { (rows - row) / (tiles - index) };
            let residual = self.epilogue.residual.filter(|_| is_last);
            let (initial, initial_stride) = match self.epilogue.bias {
                _ if done > 0 => (out.at(row, column).cast_const(), out.stride()),
                Some(bias) => (bias[column..].as_ptr(), 0),
                None => (null(), 0),
            };
            // Each of the first tiles asks for one line of every row ahead. The later ones have nothing left to ask.
            let (ahead, ahead_stride) = if index * 16 < width {
                (ahead.wrapping_add(index * 16), ahead_stride)
            } else {
                (weights, 0)
            };
            let tile = Tile {
                rows: height,
                columns,
                starts: left.starts[row * left.segments + span.segment..].as_ptr(),
                starts_stride: left.segments,
                segments: span.segments,
                skipped: span.skipped,
                length: span.length,
                step: left.step,
                weights,
                weights_stride,
                ahead,
                ahead_stride,
                out: out.at(row, column),
                out_stride: out.stride(),
                initial,
                initial_stride,
                residual: residual
                    .map_or(null(), |residual| residual[row * out.stride() + column..].as_ptr()),
                clamp: self.epilogue.clamp.filter(|_| is_last),
            };
            // SAFETY: `compute` has checked the sizes of all operands, a `Rows` lies within its slices, and the
            // weights have whole vectors: in a panel, in `room`, or in place where the panel is full. `out` is ours
            // alone, and is read only after the first span has written it.
            unsafe { tile.compute(simd) };
            row += height;
        }
    }
}
