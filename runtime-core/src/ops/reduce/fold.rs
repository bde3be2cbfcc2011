//! `Sum`, `Mean`, `Prod`, `Min`, `Max`, `All` and `Any`.

use smallvec::{SmallVec, smallvec};

use super::gradient;
use super::plan::reduce;
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::ops::math::{greater, lesser};
use crate::tensor::{Number, Primitive, Wide, allocate, axis, dispatch};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static SUM: OpDef = numeric("Sum", |attrs, inputs| kernel(Fold::Sum, attrs, inputs))
    .with_attrs(LINEAR)
    .with_gradient(gradient::sum);
pub(super) static MEAN: OpDef = numeric("Mean", |attrs, inputs| kernel(Fold::Mean, attrs, inputs))
    .with_attrs(LINEAR)
    .with_gradient(gradient::mean);
pub(super) static PROD: OpDef =
    numeric("Prod", |attrs, inputs| kernel(Fold::Prod, attrs, inputs)).with_gradient(gradient::product);
pub(super) static MIN: OpDef =
    numeric("Min", |attrs, inputs| kernel(Fold::Min, attrs, inputs)).with_gradient(gradient::extreme);
pub(super) static MAX: OpDef =
    numeric("Max", |attrs, inputs| kernel(Fold::Max, attrs, inputs)).with_gradient(gradient::extreme);
pub(super) static ALL: OpDef = logical("All", |attrs, inputs| of_bools(attrs, inputs, true, |a, b| a & b));
pub(super) static ANY: OpDef = logical("Any", |attrs, inputs| of_bools(attrs, inputs, false, |a, b| a | b));

const INDICES: Arg = Arg::typed("reduction_indices", "Tidx");

/// The attributes of a reduction that can take the parts of complex numbers one by one.
const LINEAR: &[AttrDef] =
    &[AttrDef::flag("keep_dims"), AttrDef::dtype("T", DType::NUMBERS_OR_COMPLEX), AttrDef::index("Tidx")];

const fn numeric(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("input", "T"), INDICES];
    const OUTPUTS: &[Arg] = &[Arg::typed("output", "T")];
    const ATTRS: &[AttrDef] =
        &[AttrDef::flag("keep_dims"), AttrDef::dtype("T", DType::NUMBERS), AttrDef::index("Tidx")];
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

const fn logical(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::fixed("input", DType::Bool), INDICES];
    const OUTPUTS: &[Arg] = &[Arg::fixed("output", DType::Bool)];
    const ATTRS: &[AttrDef] = &[AttrDef::flag("keep_dims"), AttrDef::index("Tidx")];
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

/// For each axis, whether it is reduced.
type Reduced = SmallVec<[bool; 8]>;

pub(super) fn reduced_axes(indices: &Tensor, rank: usize) -> Result<Reduced> {
    let mut reduced: Reduced = smallvec![false; rank];
    for index in indices.to_indices()? {
        if std::mem::replace(&mut reduced[axis(index, rank)?], true) {
            return Err(invalid!("axis {index} is given twice"));
        }
    }
    Ok(reduced)
}

/// The output's axes: those that are not reduced, and `kept`, if any, in place of each that is.
pub(super) fn remaining<D: Copy>(dims: &[D], reduced: &[bool], kept: Option<D>) -> impl Iterator<Item = D> {
    dims.iter().zip(reduced).filter_map(move |(&dim, &reduced)| if reduced { kept } else { Some(dim) })
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let kept = attrs.bool("keep_dims")?.then_some(Some(1));
    Ok(vec![match (inputs[0].shape.dims(), &inputs[1].value) {
        (Some(dims), Some(indices)) => {
            PartialShape::new(remaining(dims, &reduced_axes(indices, dims.len())?, kept))
        }
        (Some(dims), None) if kept.is_some() => PartialShape::of_rank(dims.len()),
        _ => PartialShape::unknown(),
    }])
}

fn axes_and_output(attrs: &Attrs, inputs: &[&Tensor]) -> Result<(Reduced, Shape)> {
    let dims = inputs[0].shape().dims();
    let reduced = reduced_axes(inputs[1], dims.len())?;
    let output = remaining(dims, &reduced, attrs.bool("keep_dims")?.then_some(1)).collect();
    Ok((reduced, output))
}

fn of_bools(
    attrs: &Attrs,
    inputs: &[&Tensor],
    identity: bool,
    combine: impl Fn(bool, bool) -> bool + Copy + Sync,
) -> Result<Outputs<Tensor>> {
    let (reduced, output) = axes_and_output(attrs, inputs)?;
    let x = (inputs[0].as_slice::<bool>()?, inputs[0].shape().dims());
    let values = reduce(x, &reduced, &output, identity, combine)?;
    Ok([Tensor::new(output, values)?].into())
}

#[derive(Clone, Copy)]
enum Fold {
    Sum,
    Mean,
    Prod,
    Min,
    Max,
}

fn kernel(fold: Fold, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (reduced, output) = axes_and_output(attrs, inputs)?;
    if inputs[0].dtype().is_complex() {
        let (pairs, reduced) = (inputs[0].to_pairs()?, [&reduced[..], &[false]].concat());
        let totals =
            dispatch!(real pairs.dtype(), T => of_numbers::<T>(fold, &pairs, &reduced, output.concat(&[2])));
        return Ok([totals?.to_complex()?].into());
    }
    through_f32(&inputs[..1], |inputs| {
        let x = inputs[0];
        let y = if x.dtype().is_float() {
            dispatch!(real x.dtype(), T => of_numbers::<T>(fold, x, &reduced, output))
        } else {
            dispatch!(integer x.dtype(), T => of_numbers::<T>(fold, x, &reduced, output))
        };
        Ok([y?].into())
    })
}

fn of_numbers<T: Number>(fold: Fold, x: &Tensor, reduced: &[bool], output: Shape) -> Result<Tensor> {
    let input = (x.as_slice::<T>()?, x.shape().dims());
    let narrowed = |totals: Vec<T::Wide>| {
        let count = x.len().checked_div(totals.len()).unwrap_or(0);
        let mut values = allocate::<T>(&output)?;
        match fold {
            Fold::Mean => values.extend(totals.iter().map(|total| total.divide(count).cast::<T>())),
            _ => values.extend(totals.iter().map(|total| total.cast::<T>())),
        }
        Ok(values)
    };
    let values = match fold {
        Fold::Min => reduce(input, reduced, &output, T::HIGHEST, lesser),
        Fold::Max => reduce(input, reduced, &output, T::LOWEST, greater),
        Fold::Sum | Fold::Mean => narrowed(reduce(input, reduced, &output, T::Wide::default(), Wide::plus)?),
        Fold::Prod => narrowed(reduce(input, reduced, &output, T::Wide::from_u64(1), Wide::times)?),
    }?;
    Tensor::new(output, values)
}
