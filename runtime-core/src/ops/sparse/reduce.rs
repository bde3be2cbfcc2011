//! Reductions over the entries of a sparse tensor. Absent entries take no part.

use super::coo::{self, Coo, OUTPUTS, matrix, offset};
use super::{FLOAT, NUMBER};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs};
use crate::ops::array::known::unranked;
use crate::tensor::{Number, Primitive, Wide, axis, dispatch, filled};
use crate::{DType, Result, Tensor};

const INPUTS: &[Arg] = &[
    Arg::fixed("input_indices", DType::I64),
    Arg::typed("input_values", "T"),
    Arg::fixed("input_shape", DType::I64),
    Arg::fixed("reduction_axes", DType::I32),
];
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const ATTRS: &[AttrDef] = &[AttrDef::flag("keep_dims"), NUMBER];

pub(super) static SUM: OpDef =
    dense_op("SparseReduceSum", |attrs, inputs| to_dense(&reduce(attrs, inputs, Fold::Sum)?));
pub(super) static MAX: OpDef =
    dense_op("SparseReduceMax", |attrs, inputs| to_dense(&reduce(attrs, inputs, Fold::Max)?));
pub(super) static SUM_SPARSE: OpDef =
    sparse_op("SparseReduceSumSparse", |attrs, inputs| reduce(attrs, inputs, Fold::Sum));
pub(super) static MAX_SPARSE: OpDef =
    sparse_op("SparseReduceMaxSparse", |attrs, inputs| reduce(attrs, inputs, Fold::Max));

pub(super) static SOFTMAX: OpDef =
    OpDef::new("SparseSoftmax", |_, inputs| Ok(vec![inputs[1].shape.clone()]), softmax)
        .with_inputs(&coo::args(["sp_indices", "sp_values", "sp_shape"]))
        .with_outputs(OUTPUT)
        .with_attrs(&[FLOAT]);

const fn dense_op(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, |_, _| unranked(), kernel).with_inputs(INPUTS).with_outputs(OUTPUT).with_attrs(ATTRS)
}

const fn sparse_op(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, |_, _| Ok(coo::shapes(None)), kernel)
        .with_inputs(INPUTS)
        .with_outputs(OUTPUTS)
        .with_attrs(ATTRS)
}

#[derive(Clone, Copy)]
enum Fold {
    Sum,
    Max,
}

impl Fold {
    fn over<T: Number>(self, values: &[T], entries: &[usize]) -> T {
        let values = entries.iter().map(|&entry| values[entry]);
        match self {
            Self::Sum => values.fold(T::Wide::default(), |sum, value| sum.plus(value.cast())).cast(),
            Self::Max => values.fold(T::LOWEST, |max, value| if value > max { value } else { max }),
        }
    }
}

/// The three parts of the result.
fn reduce(attrs: &Attrs, inputs: &[&Tensor], fold: Fold) -> Result<Outputs<Tensor>> {
    let (sparse, keep_dims) = (Coo::of(inputs)?, attrs.bool("keep_dims")?);
    let mut is_reduced = vec![false; sparse.rank()];
    for index in inputs[3].to_indices()? {
        is_reduced[axis(index, sparse.rank())?] = true;
    }
    // For each axis of the result, the input's axis, unless it is a reduced one that is kept.
    let axes = (0..sparse.rank()).filter(|&axis| keep_dims || !is_reduced[axis]);
    let axes: Vec<_> = axes.map(|axis| (!is_reduced[axis]).then_some(axis)).collect();
    let out_index = |entry: usize| {
        let index = sparse.index(entry);
        axes.iter().map(move |axis| axis.map_or(0, |axis| index[axis]))
    };
    let mut entries: Vec<_> = (0..sparse.len()).collect();
    entries.sort_by(|&a, &b| out_index(a).cmp(out_index(b)));
    let groups: Vec<_> = entries.chunk_by(|&a, &b| out_index(a).eq(out_index(b))).collect();

    let indices = matrix(groups.len(), axes.len(), groups.iter().flat_map(|group| out_index(group[0])))?;
    let values = dispatch!(number sparse.values.dtype(), T => {
        sparse.values.as_slice::<T>().map(|values| Tensor::vector(groups.iter().map(|group| fold.over(values, group))))
    })?;
    let dims = Tensor::vector(axes.iter().map(|axis| axis.map_or(1, |axis| sparse.dims[axis])));
    Ok(vec![indices, values, dims].into())
}

fn to_dense(parts: &[Tensor]) -> Result<Outputs<Tensor>> {
    let (sparse, shape) = (Coo::new(&parts[0], &parts[1], &parts[2])?.in_bounds()?, parts[2].to_shape()?);
    dispatch!(number sparse.values.dtype(), T => {
        let mut out = filled(&shape, T::default())?;
        for (index, &value) in sparse.indices().zip(sparse.values.as_slice()?) {
            out[offset(index, shape.dims())] = value;
        }
        Ok([Tensor::new(shape, out)?].into())
    })
}

/// Along the last axis. The values come out in row-major order.
fn softmax(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sparse = Coo::of(inputs)?;
    if sparse.rank() < 2 {
        return Err(invalid!("the tensor needs at least two axes, but has shape {:?}", sparse.dims));
    }
    let (entries, row_of) = (sparse.sorted_entries(), |entry| &sparse.index(entry)[..sparse.rank() - 1]);
    dispatch!(float sparse.values.dtype(), T => {
        let (values, mut out) = (sparse.values.as_slice::<T>()?, Vec::new());
        for row in entries.chunk_by(|&a, &b| row_of(a) == row_of(b)) {
            // Taking the largest away keeps the powers from overflowing.
            let largest = Fold::Max.over(values, row).cast::<f64>();
            let powers = row.iter().map(|&entry| (values[entry].cast::<f64>() - largest).exp());
            let total: f64 = powers.clone().sum();
            out.extend(powers.map(|power| T::from_f64(power / total)));
        }
        Ok([Tensor::vector(out)].into())
    })
}
