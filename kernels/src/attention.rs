//! Attention: `softmax(scale * query * keyᵀ + mask) * value` for each head, a few queries at a time.
//!
//! The scores of those queries stay in the cache from the first product to the second, and no operand is transposed.

use pulp::Simd;

use crate::product::{Block, ROWS, with_rows};
use crate::scratch::with_scratch;
use crate::simd::{sum, with_simd};
use crate::target::Target;
use crate::{Cpu, Epilogue, Matrix, Packed, math, threads};

/// The scores that are held at once.
const SCORES: usize = 8 << 10;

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
                        with_rows(query, &mut |left| {
                            Block { left, right: (&key).into(), corner: [0, 0], epilogue }
                                .compute(cpu, &mut Target::new(scores, size, stride));
                        });
                        let mask =
                            self.mask.map(|mask| mask.matrix(item, head, [queries, keys]).rows(rows.clone()));
                        let work = (&mut scores[..rows.len() * stride], [keys, stride], self.scale, mask);
                        with_simd!(cpu, |simd,
                                         work: (&'a mut [f32], [usize; 2], f32, Option<Matrix<'a>>)|
                         -> () {
                            softmax(simd, work.0, work.1, work.2, work.3)
                        });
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

/// Turns rows of `keys` scores, which start `stride` apart, into weights. The stride is of whole vectors.
///
/// Each pass takes all rows, so that one row's sums need not be waited for before the next is begun.
#[inline(always)]
fn softmax<S: Simd>(
    simd: S,
    scores: &mut [f32],
    [keys, stride]: [usize; 2],
    scale: f32,
    mask: Option<Matrix<'_>>,
) {
    for (index, row) in scores.chunks_exact_mut(stride.max(1)).enumerate() {
        let (scores, padding) = row.split_at_mut(keys);
        match mask.map(|mask| mask.rows(index..index + 1)) {
            None => scores.iter_mut().for_each(|score| *score *= scale),
            Some(mask) if mask.strides()[1] == 1 => {
                scores.iter_mut().zip(mask.values()).for_each(|(score, mask)| *score = *score * scale + mask);
            }
            Some(mask) => scores
                .iter_mut()
                .enumerate()
                .for_each(|(key, score)| *score = *score * scale + mask.at(0, key)),
        }
        // It gets no weight.
        padding.fill(f32::NEG_INFINITY);
        let (vectors, mut greatest) = (S::as_mut_simd_f32s(row).0, simd.splat_f32s(f32::NEG_INFINITY));
        for &vector in &*vectors {
            greatest = simd.max_f32s(greatest, vector);
        }
        let greatest = simd.splat_f32s(simd.reduce_max_f32s(greatest));
        for vector in vectors {
            *vector = simd.sub_f32s(*vector, greatest);
        }
    }
    for score in scores.iter_mut() {
        *score = math::exp_of_negative(*score);
    }
    for row in scores.chunks_exact_mut(stride.max(1)) {
        let factor = simd.splat_f32s(sum(simd, row).recip());
        for vector in S::as_mut_simd_f32s(row).0 {
            *vector = simd.mul_f32s(*vector, factor);
        }
    }
}
