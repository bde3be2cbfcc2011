//! One thread's part of a product, walked in an order that keeps its operands in the caches.

use std::ops::Range;
use std::ptr::null;

use pulp::Simd;

use super::packed::pack;
use super::tile::{ROWS, Tile};
use super::{Rows, Weights};
use crate::scratch::with_scratch;
use crate::simd::with_simd;
use crate::target::Target;
use crate::{Cpu, Epilogue};

/// The most values of a panel that all tiles pass over before the next are read.
const PANEL_VALUES: usize = 32 << 10;

/// The most rows of weights that are read in place, across all panels. Few enough that memory is read nearly in order.
const DEPTH_IN_PLACE: usize = 16;

/// How far ahead the left rows are asked for.
const TILES_AHEAD: usize = 4;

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
        let width = self.right.width(cpu);
        assert!(width <= cpu.widest_panel(), "the weights were packed for other instructions");
        let room = if matches!(self.right, Weights::Plain(_)) { PANEL_VALUES } else { 0 };
        with_scratch(room, |room| {
            let work = (self, &*out, width, room);
            with_simd!(cpu, |simd, work: (Block<'a>, &'a Target<'a>, usize, &'a mut [f32])| -> () {
                work.0.walk(simd, work.1, work.2, work.3)
            });
        });
        // SAFETY: the tiles have covered it.
        unsafe { self.epilogue.activate(cpu, out) };
    }

    #[inline(always)]
    fn walk<S: Simd>(&self, simd: S, out: &Target<'_>, width: usize, room: &mut [f32]) {
        assert!(width.is_multiple_of(S::F32_LANES));
        let [rows, columns] = out.dims();
        // Weights that only one tile reads are not worth a copy.
        let is_in_place =
            rows <= ROWS && matches!(self.right, Weights::Plain(matrix) if matrix.strides()[1] == 1);
        if is_in_place {
            for span in self.spans(DEPTH_IN_PLACE) {
                for column in (0..columns).step_by(width) {
                    self.panel(simd, out, column..column + width, span, true, room);
                }
            }
        } else {
            for column in (0..columns).step_by(width) {
                for span in self.spans(PANEL_VALUES / width) {
                    self.panel(simd, out, column..column + width, span, false, room);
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

    /// Adds one span's terms to every row of a panel.
    #[inline(always)]
    fn panel<S: Simd>(
        &self,
        simd: S,
        out: &Target<'_>,
        panel: Range<usize>,
        span: Span,
        is_in_place: bool,
        room: &mut [f32],
    ) {
        let (left, column, width, rows) = (self.left, panel.start, panel.len(), out.dims()[0]);
        let columns = width.min(out.dims()[1] - column);
        let (done, depth) = (span.segment * left.length + span.skipped, span.segments * span.length);
        let is_last = done + depth == left.depth();
        let (top, first) = (self.corner[0] + done, self.corner[1] + column);
        let (weights, weights_stride, next) = match self.right {
            Weights::Packed(packed) => {
                let weights = packed.panel(top, first).as_ptr();
                // Panels lie end to end, so what follows in memory is what is needed next.
                (weights, width, weights.wrapping_add(depth * width))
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
                    (start, stride, next)
                } else {
                    pack(piece, room, width);
                    (room.as_ptr(), width, next)
                }
            }
        };
        let (tiles, epilogue) = (rows.div_ceil(ROWS), self.epilogue);
        // Each tile asks for an equal share of the next packed weights, since memory could not keep up with a burst.
        // Of plain ones, the first tiles each ask for one line of every row.
        let (share, ahead_stride, askers) = match self.right {
            Weights::Packed(_) => (depth * width / tiles.max(1), width.div_ceil(tiles.max(1)).min(16), tiles),
            Weights::Plain(matrix) => (16, matrix.strides()[0], width.div_ceil(16)),
        };
        let (initial, initial_stride) = match epilogue.bias {
            _ if done > 0 => (out.at(0, column).cast_const(), out.stride()),
            Some(bias) => (bias[column..].as_ptr(), 0),
            None => (null(), 0),
        };
        let residual = epilogue.residual.filter(|_| is_last && rows > 0);
        let mut tile = Tile {
            rows: 0,
            columns,
            starts: left.starts.as_ptr().wrapping_add(span.segment),
            starts_stride: left.segments,
            segments: span.segments,
            skipped: span.skipped,
            length: span.length,
            weights,
            weights_stride,
            ahead: next,
            ahead_stride,
            out: out.at(0, column),
            out_stride: out.stride(),
            initial,
            initial_stride,
            residual: residual.map_or(null(), |residual| residual[column..].as_ptr()),
            clamp: epilogue.clamp.filter(|_| is_last),
        };
        // Tiles of nearly equal height, since a low one cannot keep the multipliers busy.
        let (height, higher) = (rows / tiles.max(1), rows % tiles.max(1));
        // Weights that are small, or that many rows share, are in the cache already. What is slow to come then is the
        // left factor, at its first use.
        let are_weights_cached = self.right.dims().iter().product::<usize>() <= 64 << 10 || rows >= 24 * ROWS;
        let asks_left = are_weights_cached && column == 0 && depth == left.length && left.segments == 1;
        for index in 0..tiles {
            tile.rows = height + usize::from(index < higher);
            if asks_left && let Some(&start) = left.starts.get((index + TILES_AHEAD) * height) {
                (tile.ahead, tile.ahead_stride) = (start, ROWS);
            } else if index == askers {
                (tile.ahead, tile.ahead_stride) = (weights, 0);
            }
            // SAFETY: `compute` has checked the sizes of all operands, a `Rows` lies within its slices, and the
            // weights have whole vectors: in a panel, in `room`, or in place where the panel is full. `out` is ours
            // alone, and is read only after the first span has written it.
            unsafe { tile.compute(simd) };
            tile.move_down();
            tile.ahead = tile.ahead.wrapping_add(share);
        }
    }
}
