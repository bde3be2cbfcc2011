//! Arithmetic on the entries of a sparse tensor.

use std::cmp::Ordering;

use super::coo::{self, Coo, matrix, offset};
use super::{FLOAT, NUMBER, plus, times};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs};
use crate::tensor::{Number, Primitive, dispatch};
use crate::{DType, Result, Tensor};

pub(super) static ADD: OpDef = OpDef::new("SparseAdd", |_, inputs| Ok(coo::shapes(coo::rank(inputs))), add)
    .with_inputs(&[
        Arg::fixed("a_indices", DType::I64),
        Arg::typed("a_values", "T"),
        Arg::fixed("a_shape", DType::I64),
        Arg::fixed("b_indices", DType::I64),
        Arg::typed("b_values", "T"),
        Arg::fixed("b_shape", DType::I64),
        Arg::typed("thresh", "Treal"),
    ])
    .with_outputs(&coo::args(["sum_indices", "sum_values", "sum_shape"]))
    .with_attrs(&[NUMBER, AttrDef::dtype("Treal", DType::NUMBERS)]);

pub(super) static CWISE_ADD: OpDef = cwise(
    "SparseDenseCwiseAdd",
    &[NUMBER],
    |_, inputs| dispatch!(number inputs[1].dtype(), T => with_dense::<T>(inputs, plus)),
);

pub(super) static CWISE_MUL: OpDef = cwise(
    "SparseDenseCwiseMul",
    &[NUMBER],
    |_, inputs| dispatch!(number inputs[1].dtype(), T => with_dense::<T>(inputs, times)),
);

pub(super) static CWISE_DIV: OpDef = cwise(
    "SparseDenseCwiseDiv",
    &[FLOAT],
    |_, inputs| dispatch!(float inputs[1].dtype(), T => with_dense::<T>(inputs, |a, b| a / b)),
);

const fn cwise(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[
        Arg::fixed("sp_indices", DType::I64),
        Arg::typed("sp_values", "T"),
        Arg::fixed("sp_shape", DType::I64),
        Arg::typed("dense", "T"),
    ];
    const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
    OpDef::new(name, |_, inputs| Ok(vec![inputs[1].shape.clone()]), kernel)
        .with_inputs(INPUTS)
        .with_outputs(OUTPUT)
        .with_attrs(attrs)
}

/// Combines each entry with the dense element at its index. Only the dense side is broadcast.
fn with_dense<T: Number>(inputs: &[&Tensor], combine: fn(T, T) -> T) -> Result<Outputs<Tensor>> {
    let (sparse, dims, dense) =
        (Coo::of(inputs)?.in_bounds()?, inputs[3].shape().dims(), inputs[3].as_slice::<T>()?);
    let fits = |&outer: &usize| {
        dims.iter().zip(&sparse.dims[outer..]).all(|(&dim, &to)| dim == 1 || dim as i64 == to)
    };
    let outer = sparse.rank().checked_sub(dims.len()).filter(fits);
    let outer = outer.ok_or_else(|| invalid!("cannot broadcast {dims:?} to {:?}", sparse.dims))?;
    let entries = sparse.indices().zip(sparse.values.as_slice()?);
    Ok([Tensor::vector(entries.map(|(index, &value)| combine(value, dense[offset(&index[outer..], dims)])))]
        .into())
}

fn add(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (a, b) = (Coo::of(inputs)?, Coo::of(&inputs[3..])?);
    if a.dims != b.dims {
        return Err(invalid!("cannot add shapes {:?} and {:?}", a.dims, b.dims));
    }
    let threshold = dispatch!(number inputs[6].dtype(), T => Ok(inputs[6].to_scalar::<T>()?.cast::<f64>()))?;
    let [indices, values] = dispatch!(number a.values.dtype(), T => merge::<T>(&a, &b, threshold))?;
    Ok(vec![indices, values, inputs[2].clone()].into())
}

/// Merges two sorted tensors. Where both have an entry, a sum smaller than `threshold` is left out.
fn merge<T: Number>(a: &Coo<'_>, b: &Coo<'_>, threshold: f64) -> Result<[Tensor; 2]> {
    let mut left = a.indices().zip(a.values.as_slice::<T>()?.iter().copied()).peekable();
    let mut right = b.indices().zip(b.values.as_slice::<T>()?.iter().copied()).peekable();
    let mut entries = Vec::new();
    while let (Some(&(index, x)), Some(&(other, y))) = (left.peek(), right.peek()) {
        match index.cmp(other) {
            Ordering::Less => entries.extend(left.next()),
            Ordering::Greater => entries.extend(right.next()),
            Ordering::Equal => {
                let sum = plus(x, y);
                entries.extend((sum.cast::<f64>().abs() >= threshold).then_some((index, sum)));
                left.next();
                right.next();
            }
        }
    }
    entries.extend(left.chain(right));
    let indices = matrix(entries.len(), a.rank(), entries.iter().flat_map(|&(index, _)| index).copied())?;
    Ok([indices, Tensor::vector(entries.iter().map(|&(_, value)| value))])
}
