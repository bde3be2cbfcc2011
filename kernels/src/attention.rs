//! Attention: `softmax(scale * query * keyᵀ + mask) * value` for each head, a few queries at a time.
//!
//! The scores of those queries stay in the cache from the first product to the second, and no operand is transposed.

use crate::product::{Block, ROWS};
use crate::scratch::with_scratch;
use crate::simd::fold;
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, Packed, math, threads};

/// The scores that are held at once.
const SCORES: usize = 32 << 10;

/// A matrix for each head of each item of a batch. A stride of 0 repeats.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// All of its elements.
    pub values: &'a [f32],
    /// Along the batch, the heads, the rows and the columns.
    pub strides: [usize; 4],
}

impl<'a> Strided<'a> {
    fn matrix(&self, item: usize, head: usize, dims: [usize; 2]) -> Matrix<'a> {
        let [items, heads, rows, columns] = self.strides;
        Matrix::strided(
            self.values.get(item * items + head * heads..).unwrap_or_default(),
            dims,
            [rows, columns],
        )
    }
}

/// The operands and their sizes.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// `queries` by `depth`.
    pub query: Strided<'a>,
    /// `keys` by `depth`.
    pub key: Strided<'a>,
    /// `keys` by `width`.
    pub value: Strided<'a>,
    /// `queries` by `keys`.
    pub mask: Option<Strided<'a>>,
    /// The factor of the scores.
    pub scale: f32,
    /// `[batch, heads, queries, keys, depth, width]`.
    pub sizes: [usize; 6],
    /// Whether the results are `[batch, queries, heads, width]`, and not `[batch, heads, queries, width]`.
    pub joins_heads: bool,
}

impl Attention<'_> {
    /// Makes `out` the results.
    pub fn compute(&self, cpu: Cpu, out: &mut Vec<f32>) {
        let [batch, heads, queries, keys, depth, width] = self.sizes;
        let dims = if self.joins_heads {
            [batch * queries, heads * width]
        } else {
            [batch * heads * queries, width]
        };
        let write = |out: &Target<'_>| {
            // A head is shared among threads only if there are too few, since each then packs its keys again.
            let pieces = threads::count().div_ceil(batch * heads).min(queries);
            let (stride, epilogue) = (keys.next_multiple_of(16), Epilogue::default());
            let height = (SCORES / stride.max(1)).clamp(4 * ROWS, 32 * ROWS) / ROWS * ROWS;
            threads::for_each(batch * heads * pieces, &|part| {
                let (item, head, piece) = (part / pieces / heads, part / pieces % heads, part % pieces);
                let key = Packed::new(cpu, self.key.matrix(item, head, [keys, depth]).transposed());
                let value = Packed::new(cpu, self.value.matrix(item, head, [keys, width]));
                let (top, left) = if self.joins_heads {
                    (item * queries, head * width)
                } else {
                    ((item * heads + head) * queries, 0)
                };
                let end = (piece + 1) * queries / pieces;
                with_scratch(height * stride, |scores| {
                    for first in (piece * queries / pieces..end).step_by(height) {
                        let rows = first..end.min(first + height);
                        let (size, query) = (
                            [rows.len(), keys],
                            self.query.matrix(item, head, [queries, depth]).rows(rows.clone()),
                        );
                        let block =
                            Block { left: &query.into(), right: (&key).into(), corner: [0, 0], epilogue };
                        block.compute(cpu, &mut Target::new(scores, size, stride));
                        let mask =
                            self.mask.map(|mask| mask.matrix(item, head, [queries, keys]).rows(rows.clone()));
                        cpu.vectorize(
                            #[inline(always)]
                            || {
                                for row in 0..rows.len() {
                                    softmax(
                                        &mut scores[row * stride..][..keys],
                                        self.scale,
                                        mask.map(|mask| mask.rows(row..row + 1)),
                                    );
                                }
                            },
                        );
                        // SAFETY: no two parts have the same queries of the same head.
                        let mut out =
                            unsafe { out.share(top + rows.start..top + rows.end, left..left + width) };
                        let weights = &Matrix::strided(scores, size, [stride, 1]).into();
                        Block { left: weights, right: (&value).into(), corner: [0, 0], epilogue }
                            .compute(cpu, &mut out);
                    }
                });
            });
        };
        // SAFETY: the parts cover every query of every head.
        unsafe { Target::fill(out, dims, write) };
    }
}

#[inline(always)]
fn softmax(scores: &mut [f32], scale: f32, mask: Option<Matrix<'_>>) {
    match mask {
        None => scores.iter_mut().for_each(|score| *score *= scale),
        Some(mask) if mask.strides()[1] == 1 => {
            scores.iter_mut().zip(mask.values()).for_each(|(score, mask)| *score = *score * scale + mask);
        }
        Some(mask) => {
            scores.iter_mut().enumerate().for_each(|(key, score)| *score = *score * scale + mask.at(0, key))
        }
    }
    let greatest = fold(scores, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
    for score in scores.iter_mut() {
        *score = math::exp(*score - greatest);
    }
    let factor = fold(scores, 0.0, |a, b| a + b).recip();
    for score in scores {
        *score *= factor;
    }
}
