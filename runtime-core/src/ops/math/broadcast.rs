//! Walking several operands that are broadcast to one shape, and `BroadcastGradientArgs`.

use std::array;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::ops::cast::cast;
use crate::{PartialShape, Result, Shape, Tensor};

/// The length of an axis counted from the innermost, which is 1 beyond the rank.
fn length_from_end(shape: &Shape, back: usize) -> usize {
    shape.dims().iter().rev().nth(back).copied().unwrap_or(1)
}

/// The output cut into the longest runs over which each operand is contiguous or constant.
pub(super) struct Runs<const N: usize> {
    /// Merged axes, innermost first and never none: the length, and each operand's stride.
    axes: SmallVec<[(usize, [usize; N]); 4]>,
}

impl<const N: usize> Runs<N> {
    /// Each of `operands` must broadcast to `output`.
    pub(super) fn new(output: &Shape, operands: [&Shape; N]) -> Self {
        let mut axes = SmallVec::<[(usize, [usize; N]); 4]>::new();
        let mut sizes = [1; N];
        for (back, &length) in output.dims().iter().rev().enumerate().filter(|(_, length)| **length != 1) {
            let lengths = operands.map(|shape| length_from_end(shape, back));
            let strides = array::from_fn(|i| if lengths[i] == 1 { 0 } else { sizes[i] });
            sizes = array::from_fn(|i| sizes[i] * lengths[i]);
            match axes.last_mut() {
                Some((inner, steps)) if steps.map(|step| step * *inner) == strides => *inner *= length,
                _ => axes.push((length, strides)),
            }
        }
        if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Self { axes }
    }

    /// Covers `count` outputs from `offset` on. `visit` gets a run's place among those outputs and
    /// in each operand, where it is either as long or one element.
    pub(super) fn each(
        &self,
        offset: usize,
        count: usize,
        mut visit: impl FnMut(Range<usize>, [Range<usize>; N]),
    ) {
        if count == 0 {
            return;
        }
        let ((width, steps), outer) = (self.axes[0], &self.axes[1..]);
        let mut position: SmallVec<[usize; 4]> = smallvec![0; outer.len()];
        let (mut row, mut column, mut starts) = (offset / width, offset % width, [0; N]);
        for (index, (length, strides)) in position.iter_mut().zip(outer) {
            (*index, row) = (row % length, row / length);
            starts = array::from_fn(|i| starts[i] + *index * strides[i]);
        }
        let mut done = 0;
        while done < count {
            let run = (width - column).min(count - done);
            let part =
                |i: usize| starts[i] + column * steps[i]..starts[i] + (column + run - 1) * steps[i] + 1;
            visit(done..done + run, array::from_fn(part));
            (done, column) = (done + run, 0);
            for (index, (length, strides)) in position.iter_mut().zip(outer) {
                if *index + 1 < *length {
                    *index += 1;
                    starts = array::from_fn(|i| starts[i] + strides[i]);
                    break;
                }
                starts = array::from_fn(|i| starts[i] - *index * strides[i]);
                *index = 0;
            }
        }
    }
}

pub(super) static BROADCAST_GRADIENT_ARGS: OpDef =
    OpDef::new("BroadcastGradientArgs", |_, _| Ok(vec![PartialShape::of_rank(1); 2]), summed_axes)
        .with_inputs(&[Arg::typed("s0", "T"), Arg::typed("s1", "T")])
        .with_outputs(&[Arg::typed("r0", "T"), Arg::typed("r1", "T")])
        .with_attrs(&[AttrDef::index("T")]);

/// For each of two shapes, the axes of their broadcast over which its gradient is summed.
fn summed_axes(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shapes = [inputs[0].to_shape()?, inputs[1].to_shape()?];
    let rank = if shapes[0] == shapes[1] { 0 } else { shapes[0].broadcast(&shapes[1])?.rank() };
    let axes = |shape| (0..rank).filter(move |axis| length_from_end(shape, rank - 1 - axis) == 1);
    shapes
        .iter()
        .map(|shape| cast(&Tensor::vector(axes(shape).map(|axis| axis as i64)), inputs[0].dtype()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_from_any_offset_agree_with_index_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let full: Vec<usize> = (0..random.usize(..6)).map(|_| random.usize(1..4)).collect();
            let shapes: [Shape; 2] = array::from_fn(|_| {
                full[random.usize(..=full.len())..]
                    .iter()
                    .map(|&dim| if random.bool() { dim } else { 1 })
                    .collect()
            });
            let output = shapes[0].broadcast(&shapes[1]).unwrap();
            let source = |shape: &Shape, mut at: usize| {
                let (mut index, mut stride) = (0, 1);
                for (dim, length) in shape.dims().iter().rev().zip(output.dims().iter().rev()) {
                    (index, stride, at) = (index + at % length % dim * stride, stride * dim, at / length);
                }
                index
            };
            let end = random.usize(..=output.elements().unwrap());
            let (start, mut seen) = (random.usize(..=end), Vec::new());
            Runs::new(&output, shapes.each_ref()).each(start, end - start, |run, parts| {
                assert_eq!(run.start, seen.len());
                seen.extend((0..run.len()).map(|i| parts.each_ref().map(|part| part.start + i % part.len())));
            });
            let expected = (start..end).map(|at| shapes.each_ref().map(|shape| source(shape, at)));
            assert_eq!(seen, Vec::from_iter(expected), "{shapes:?}");
        }
    }
}
