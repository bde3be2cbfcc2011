//! The loops of a reduction, which read the input once, in the order of its memory.

use smallvec::SmallVec;

use crate::kernel::{in_parallel, vectorized};
use crate::tensor::{Primitive, filled};
use crate::{Result, Shape};

/// Neighbouring axes with the same fate, merged: the length, and whether it is reduced.
type Groups = SmallVec<[(usize, bool); 4]>;

/// A reduction of the outermost axis is cut into parts of at least this many elements.
const PART: usize = 1 << 17;
/// It does not depend on the number of cores, so that rounding does not either.
const MAX_PARTS: usize = 16;

type Loop<'a, T, A> = &'a (dyn Fn(&[T], &mut [A]) + Sync);

/// How elements of type `T` are gathered into an `A`.
struct Fold<'a, T, A> {
    identity: A,
    combine: &'a (dyn Fn(A, A) -> A + Sync),
    /// Takes a matrix and a total for each of its rows.
    rows: Loop<'a, T, A>,
    /// Takes a matrix and a total for each of its columns.
    columns: Loop<'a, T, A>,
}

/// Reduces `x`, in the type `A`, over the axes that `reduced` marks.
pub(super) fn reduce<T: Primitive, A: Primitive>(
    (x, dims): (&[T], &[usize]),
    reduced: &[bool],
    output: &Shape,
    identity: A,
    combine: impl Fn(A, A) -> A + Copy + Sync,
) -> Result<Vec<A>> {
    let fold = Fold {
        identity,
        combine: &combine,
        rows: &|x, out| {
            vectorized(
                #[inline(always)]
                || fold_rows(x, out, identity, combine),
            )
        },
        columns: &|x, out| {
            vectorized(
                #[inline(always)]
                || {
                    for row in x.chunks_exact(out.len()) {
                        fold_each(row, out, combine);
                    }
                },
            );
        },
    };
    let mut out = filled(output, identity)?;
    if !x.is_empty() {
        fold.run(&merge(dims, reduced), x, &mut out);
    }
    Ok(out)
}

fn merge(dims: &[usize], reduced: &[bool]) -> Groups {
    let mut groups = Groups::new();
    for (&dim, &reduced) in dims.iter().zip(reduced).filter(|(dim, _)| **dim != 1) {
        match groups.last_mut() {
            Some((length, fate)) if *fate == reduced => *length *= dim,
            _ => groups.push((dim, reduced)),
        }
    }
    groups
}

#[inline(always)]
fn fold_each<T: Primitive, A: Primitive>(x: &[T], out: &mut [A], combine: impl Fn(A, A) -> A) {
    for (total, x) in out.iter_mut().zip(x) {
        *total = combine(*total, x.cast());
    }
}

#[inline(always)]
fn fold_rows<T: Primitive, A: Primitive>(
    x: &[T],
    out: &mut [A],
    identity: A,
    combine: impl Fn(A, A) -> A + Copy,
) {
    const LANES: usize = 16;
    for (row, total) in x.chunks_exact(x.len() / out.len()).zip(out) {
        // Independent lanes let the compiler use vector instructions, which it may not reorder floats for.
        let (chunks, rest) = row.as_chunks::<LANES>();
        if !chunks.is_empty() {
            let mut lanes = [identity; LANES];
            for chunk in chunks {
                fold_each(chunk, &mut lanes, combine);
            }
            *total = lanes.into_iter().fold(*total, combine);
        }
        *total = rest.iter().fold(*total, |total, x| combine(total, x.cast()));
    }
}

impl<T: Primitive, A: Primitive> Fold<'_, T, A> {
    /// Shares out the outermost group between cores.
    fn run(&self, groups: &[(usize, bool)], x: &[T], out: &mut [A]) {
        let Some((&(length, reduced), inner)) = groups.split_first() else { return (self.columns)(x, out) };
        let (row, outputs) = (x.len() / length, out.len());
        let cost = x.len() / outputs;
        if !reduced {
            return in_parallel(out, outputs / length, cost, |offset, out| {
                self.accumulate((row, false), inner, &x[offset * cost..][..out.len() * cost], out);
            });
        }
        // Each part has totals of its own, which must stay few beside its input.
        let parts = (x.len() / PART).min(length / 16).min(MAX_PARTS);
        if parts < 2 {
            return self.accumulate((row, true), inner, x, out);
        }
        let step = length.div_ceil(parts);
        let mut partial = vec![self.identity; length.div_ceil(step) * outputs];
        in_parallel(&mut partial, outputs, cost / parts, |offset, totals| {
            for (x, totals) in x.chunks(step * row).skip(offset / outputs).zip(totals.chunks_mut(outputs)) {
                self.accumulate((row, true), inner, x, totals);
            }
        });
        for totals in partial.chunks_exact(outputs) {
            out.iter_mut().zip(totals).for_each(|(out, &total)| *out = (self.combine)(*out, total));
        }
    }

    /// `x` is any number of rows of an outer group: their size, and whether they are reduced.
    ///
    /// Recurses once for each group; every group is at least 2 long, so there are fewer than 64.
    fn accumulate(&self, (row, reduced): (usize, bool), inner: &[(usize, bool)], x: &[T], out: &mut [A]) {
        match (reduced, inner) {
            (true, []) | (false, [_]) => (self.rows)(x, out),
            (false, []) | (true, [_]) => (self.columns)(x, out),
            (_, [(length, fate), rest @ ..]) => {
                let width = if reduced { out.len() } else { out.len() / (x.len() / row) };
                for (index, part) in x.chunks_exact(row).enumerate() {
                    let start = if reduced { 0 } else { index * width };
                    self.accumulate((row / length, *fate), rest, part, &mut out[start..start + width]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_that_are_shared_between_cores_agree_with_plain_loops() {
        let dims = [67, 3, 2003];
        let x: Vec<i64> = (0..67 * 3 * 2003).map(|i| i * i % 1009).collect();
        for mask in 0..8 {
            let reduced = [0, 1, 2].map(|axis| mask >> axis & 1 == 1);
            let kept = [0, 1, 2].map(|axis| if reduced[axis] { 1 } else { dims[axis] });
            let mut expected = vec![0; kept.iter().product()];
            for (i, value) in x.iter().enumerate() {
                let [a, b, c] = [i / (3 * 2003) % kept[0], i / 2003 % kept[1], i % kept[2]];
                expected[(a * kept[1] + b) * kept[2] + c] += value;
            }
            let sums = reduce((&x, &dims), &reduced, &kept.into(), 0_i64, |a, b| a + b).unwrap();
            assert!(sums == expected, "{reduced:?}");
        }
    }
}
