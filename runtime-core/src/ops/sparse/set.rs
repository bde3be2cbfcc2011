//! Sets. The last axis of a tensor holds the members of one.

use std::collections::{BTreeMap, BTreeSet};

use super::coo::{self, Coo, matrix};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs};
use crate::ops::array::known::unranked;
use crate::tensor::{dispatch, filled};
use crate::{Bytes, DType, Element, Result, Shape, Tensor};

const TYPES: &[DType] =
    &[DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::String];
const ATTRS: &[AttrDef] = &[
    AttrDef::choice("set_operation", &["a-b", "b-a", "intersection", "union"]),
    AttrDef::flag("validate_indices").or(|| true.into()),
    AttrDef::dtype("T", TYPES),
];
const RESULT: &[Arg] = &coo::args(["result_indices", "result_values", "result_shape"]);

pub(super) static DENSE_TO_DENSE: OpDef =
    operation("DenseToDenseSetOperation", |attrs, inputs| combine(attrs, inputs.split_at(1)))
        .with_inputs(&[Arg::typed("set1", "T"), Arg::typed("set2", "T")]);

pub(super) static DENSE_TO_SPARSE: OpDef =
    operation("DenseToSparseSetOperation", |attrs, inputs| combine(attrs, inputs.split_at(1))).with_inputs(
        &[
            Arg::typed("set1", "T"),
            Arg::fixed("set2_indices", DType::I64),
            Arg::typed("set2_values", "T"),
            Arg::fixed("set2_shape", DType::I64),
        ],
    );

pub(super) static SPARSE_TO_SPARSE: OpDef =
    operation("SparseToSparseSetOperation", |attrs, inputs| combine(attrs, inputs.split_at(3))).with_inputs(
        &[
            Arg::fixed("set1_indices", DType::I64),
            Arg::typed("set1_values", "T"),
            Arg::fixed("set1_shape", DType::I64),
            Arg::fixed("set2_indices", DType::I64),
            Arg::typed("set2_values", "T"),
            Arg::fixed("set2_shape", DType::I64),
        ],
    );

pub(super) static SIZE: OpDef = OpDef::new("SetSize", |_, _| unranked(), size)
    .with_inputs(&coo::args(["set_indices", "set_values", "set_shape"]))
    .with_outputs(&[Arg::fixed("size", DType::I32)])
    .with_attrs(ATTRS.split_at(1).1);

const fn operation(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, |_, _| Ok(coo::shapes(None)), kernel).with_outputs(RESULT).with_attrs(ATTRS)
}

struct Sets<'a, T> {
    /// All axes but the last.
    shape: Shape,
    /// The sets that are not empty, by their offset in `shape`.
    members: BTreeMap<usize, BTreeSet<&'a T>>,
}

impl<'a, T: Element + Ord> Sets<'a, T> {
    /// `parts` are a dense tensor, or the three of a sparse one.
    fn read(attrs: &Attrs, parts: &[&'a Tensor]) -> Result<Self> {
        let outer = |shape: &Shape| match shape.dims() {
            [outer @ .., _] if !outer.is_empty() => Ok(Shape::from(outer)),
            _ => Err(invalid!("sets need at least two axes, not shape {shape}")),
        };
        if let [dense] = *parts {
            let shape = outer(dense.shape())?;
            let rows = dense.as_slice::<T>()?.chunks(dense.shape().dims()[shape.rank()].max(1));
            return Ok(Self { shape, members: rows.map(BTreeSet::from_iter).enumerate().collect() });
        }
        let (sparse, shape) = (Coo::of(parts)?.in_bounds()?, outer(&parts[2].to_shape()?)?);
        if attrs.bool("validate_indices")? {
            sparse.check_order()?;
        }
        let mut members = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, value) in sparse.indices().zip(parts[1].as_slice()?) {
            members.entry(coo::offset(index, shape.dims())).or_default().insert(value);
        }
        Ok(Self { shape, members })
    }
}

fn size(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    match attrs.dtype("T")? {
        DType::String => size_typed::<Bytes>(attrs, inputs),
        dtype => dispatch!(integer dtype, T => size_typed::<T>(attrs, inputs)),
    }
}

fn size_typed<T: Element + Ord>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sets = Sets::<T>::read(attrs, inputs)?;
    let mut sizes = filled(&sets.shape, 0_i32)?;
    for (&offset, members) in &sets.members {
        sizes[offset] = members.len() as i32;
    }
    Ok([Tensor::new(sets.shape, sizes)?].into())
}

fn combine(attrs: &Attrs, (a, b): (&[&Tensor], &[&Tensor])) -> Result<Outputs<Tensor>> {
    match attrs.dtype("T")? {
        DType::String => combine_typed::<Bytes>(attrs, a, b),
        dtype => dispatch!(integer dtype, T => combine_typed::<T>(attrs, a, b)),
    }
}

fn combine_typed<T: Element + Ord>(attrs: &Attrs, a: &[&Tensor], b: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (a, b) = (Sets::<T>::read(attrs, a)?, Sets::<T>::read(attrs, b)?);
    if a.shape != b.shape {
        return Err(invalid!("cannot combine {} sets with {}", a.shape, b.shape));
    }
    let (operation, none, dims) = (attrs.string("set_operation")?, BTreeSet::new(), a.shape.dims());
    let (mut indices, mut values, mut largest) = (Vec::new(), Vec::new(), 0);
    for offset in a.members.keys().chain(b.members.keys()).collect::<BTreeSet<_>>() {
        let (left, right) = (a.members.get(offset).unwrap_or(&none), b.members.get(offset).unwrap_or(&none));
        let members: Vec<_> = match operation {
            "a-b" => left.difference(right).collect(),
            "b-a" => right.difference(left).collect(),
            "intersection" => left.intersection(right).collect(),
            _ => left.union(right).collect(),
        };
        let coordinate = |axis: usize| offset / dims[axis + 1..].iter().product::<usize>() % dims[axis];
        let index: Vec<_> = (0..dims.len()).map(coordinate).collect();
        largest = largest.max(members.len());
        for (position, &member) in members.into_iter().enumerate() {
            indices.extend(index.iter().chain([&position]).map(|&at| at as i64));
            values.push(member.clone());
        }
    }
    let dense_shape = Tensor::indices(dims.iter().copied().chain([largest]));
    Ok(vec![matrix(values.len(), dims.len() + 1, indices)?, Tensor::vector(values), dense_shape].into())
}
