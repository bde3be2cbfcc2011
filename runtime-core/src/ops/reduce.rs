//! `Sum`, `Mean`, `Min` and `Max`, which share a signature and a loop. They have no gradients.

use std::ops::RangeFull;

use smallvec::{SmallVec, smallvec};

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::tensor::{Number, Primitive, Wide, allocate, dispatch, filled};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static SUM: OpDef = reduction("Sum", |attrs, inputs| kernel(Fold::Sum, attrs, inputs));
pub(super) static MEAN: OpDef = reduction("Mean", |attrs, inputs| kernel(Fold::Mean, attrs, inputs));
pub(super) static MIN: OpDef = reduction("Min", |attrs, inputs| kernel(Fold::Min, attrs, inputs));
pub(super) static MAX: OpDef = reduction("Max", |attrs, inputs| kernel(Fold::Max, attrs, inputs));

const fn reduction(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("input", "T"), Arg::typed("reduction_indices", "Tidx")];
    const OUTPUTS: &[Arg] = &[Arg::typed("output", "T")];
    const ATTRS: &[AttrDef] = &[
        AttrDef::new("keep_dims", AttrKind::Bool).or(|| false.into()),
        AttrDef::new("T", AttrKind::Type(DType::NUMBERS)),
        AttrDef::new("Tidx", AttrKind::Type(DType::INDICES)).or(|| DType::I32.into()),
    ];
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

/// The axes to reduce: `..` for all, one such as `-1`, or several such as `[0, 2]`.
#[derive(Clone, Debug)]
pub struct Axes {
    listed: Option<Vec<i32>>,
    keep_dims: bool,
}

impl Axes {
    /// Keeps each reduced axis, with length 1.
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { keep_dims: true, ..axes.into() }
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { listed: None, keep_dims: false }
    }
}

impl From<&[i32]> for Axes {
    fn from(axes: &[i32]) -> Self {
        Self { listed: Some(axes.to_vec()), keep_dims: false }
    }
}

impl<const N: usize> From<[i32; N]> for Axes {
    fn from(axes: [i32; N]) -> Self {
        axes.as_slice().into()
    }
}

impl From<i32> for Axes {
    fn from(axis: i32) -> Self {
        [axis].into()
    }
}

impl Context {
    /// Sums along `axes`. Integers wrap; floats are added in double precision.
    pub fn sum(&self, x: &Handle, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce(&SUM, x, axes.into())
    }

    /// Averages along `axes`. Integers round towards zero. The mean of no floats is NaN.
    pub fn mean(&self, x: &Handle, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce(&MEAN, x, axes.into())
    }

    /// The least along `axes`: NaN if any is NaN, and the type's highest value if there are none.
    pub fn min(&self, x: &Handle, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce(&MIN, x, axes.into())
    }

    /// The greatest along `axes`: NaN if any is NaN, and the type's lowest value if there are none.
    pub fn max(&self, x: &Handle, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce(&MAX, x, axes.into())
    }

    fn reduce(&self, op: &OpDef, x: &Handle, axes: Axes) -> Result<Handle> {
        let all = || Some((0..).take(x.shape().rank()?).collect());
        let listed =
            axes.listed.or_else(all).ok_or_else(|| invalid!("{}: the rank is unknown", op.name()))?;
        let attrs = Attrs::new().with("keep_dims", axes.keep_dims);
        self.execute_one(op.name(), &[x, &Tensor::vector(listed).into()], attrs)
    }
}

/// For each axis, whether `indices` names it.
fn reduced_axes(indices: &Tensor, rank: usize) -> Result<SmallVec<[bool; 8]>> {
    let mut reduced = smallvec![false; rank];
    let mut mark = |axis: i64| {
        let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        match index.and_then(|index| reduced.get_mut(index)) {
            None => Err(invalid!("axis {axis} is out of range for rank {rank}")),
            Some(true) => Err(invalid!("axis {axis} is given twice")),
            Some(flag) => {
                *flag = true;
                Ok(())
            }
        }
    };
    match indices.dtype() {
        DType::I32 => indices.as_slice::<i32>()?.iter().try_for_each(|&axis| mark(axis.into()))?,
        _ => indices.as_slice::<i64>()?.iter().try_for_each(|&axis| mark(axis))?,
    }
    Ok(reduced)
}

/// The output's axes: those that are not reduced, and `kept`, if any, in place of each that is.
fn remaining<D: Copy>(dims: &[D], reduced: &[bool], kept: Option<D>) -> impl Iterator<Item = D> {
    dims.iter().zip(reduced).filter_map(move |(&dim, &reduced)| if reduced { kept } else { Some(dim) })
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let keep_dims = attrs.bool("keep_dims")?;
    Ok(vec![match (inputs[0].shape.dims(), &inputs[1].value) {
        (Some(dims), Some(indices)) => PartialShape::new(remaining(
            dims,
            &reduced_axes(indices, dims.len())?,
            keep_dims.then_some(Some(1)),
        )),
        (Some(dims), None) if keep_dims => PartialShape::new(dims.iter().map(|_| None)),
        _ => PartialShape::unknown(),
    }])
}

#[derive(Clone, Copy)]
enum Fold {
    Sum,
    Mean,
    Min,
    Max,
}

fn kernel(fold: Fold, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, kept) = (inputs[0], attrs.bool("keep_dims")?.then_some(1));
    let reduced = reduced_axes(inputs[1], x.shape().rank())?;
    let plan = Plan::new(x.shape().dims(), &reduced, kept);
    Ok([dispatch!(number x.dtype(), T => reduce::<T>(fold, x.as_slice()?, plan))?].into())
}

fn reduce<T: Number>(fold: Fold, x: &[T], plan: Plan) -> Result<Tensor> {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let values = match fold {
        Fold::Min => plan.run(x, T::HIGHEST, |x| x, |a, b| if b < a || is_nan(b) { b } else { a })?,
        Fold::Max => plan.run(x, T::LOWEST, |x| x, |a, b| if b > a || is_nan(b) { b } else { a })?,
        Fold::Sum | Fold::Mean => {
            let sums = plan.run(x, T::Wide::default(), T::cast, Wide::plus)?;
            let count = x.len().checked_div(sums.len()).unwrap_or(0);
            let mut values = allocate::<T>(&plan.output)?;
            match fold {
                Fold::Mean => values.extend(sums.iter().map(|sum| sum.divide(count).cast::<T>())),
                _ => values.extend(sums.iter().map(|sum| sum.cast::<T>())),
            }
            values
        }
    };
    Tensor::new(plan.output, values)
}

/// One pass over the input, in the order of its memory.
struct Plan {
    /// Neighbouring axes with the same fate, merged: the length, and whether it is reduced.
    groups: SmallVec<[(usize, bool); 4]>,
    output: Shape,
}

impl Plan {
    fn new(dims: &[usize], reduced: &[bool], kept: Option<usize>) -> Self {
        let mut groups = SmallVec::<[(usize, bool); 4]>::new();
        for (&dim, &reduced) in dims.iter().zip(reduced).filter(|(dim, _)| **dim != 1) {
            match groups.last_mut() {
                Some((length, fate)) if *fate == reduced => *length *= dim,
                _ => groups.push((dim, reduced)),
            }
        }
        Self { groups, output: remaining(dims, reduced, kept).collect() }
    }

    fn run<T: Copy, A: Primitive>(
        &self,
        x: &[T],
        identity: A,
        lift: impl Fn(T) -> A + Copy,
        combine: impl Fn(A, A) -> A + Copy,
    ) -> Result<Vec<A>> {
        let mut out = filled(&self.output, identity)?;
        if !x.is_empty() {
            accumulate(&self.groups, x, &mut out, identity, lift, combine);
        }
        Ok(out)
    }
}

/// Recurses once for each group; every group is at least 2 long, so there are fewer than 64.
fn accumulate<T: Copy, A: Copy>(
    groups: &[(usize, bool)],
    x: &[T],
    out: &mut [A],
    identity: A,
    lift: impl Fn(T) -> A + Copy,
    combine: impl Fn(A, A) -> A + Copy,
) {
    let add_each =
        |out: &mut [A], x: &[T]| out.iter_mut().zip(x).for_each(|(a, &x)| *a = combine(*a, lift(x)));
    match *groups {
        [] | [(_, false)] => add_each(out, x),
        [(_, true)] => {
            // Independent lanes let the compiler use vector instructions, which it may not reorder floats for.
            let (mut lanes, (chunks, rest)) = ([identity; 16], x.as_chunks::<16>());
            chunks.iter().for_each(|chunk| add_each(&mut lanes, chunk));
            add_each(&mut lanes, rest);
            out[0] = lanes.into_iter().take(x.len()).fold(out[0], combine);
        }
        [(length, reduced), ref inner @ ..] => {
            let width = if reduced { out.len() } else { out.len() / length };
            for (index, part) in x.chunks_exact(x.len() / length).enumerate() {
                let start = if reduced { 0 } else { index * width };
                accumulate(inner, part, &mut out[start..start + width], identity, lift, combine);
            }
        }
    }
}
