//! `SparseSplit`: cuts a sparse tensor into parts along an axis.

use super::coo::{self, Coo, matrix};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::ANY;
use crate::ops::ragged::take_rows;
use crate::tensor::axis;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static SPLIT: OpDef = OpDef::new("SparseSplit", shape, kernel)
    .with_inputs(&[
        Arg::fixed("split_dim", DType::I64),
        Arg::fixed("indices", DType::I64),
        Arg::typed("values", "T"),
        Arg::fixed("shape", DType::I64),
    ])
    .with_outputs(&[
        Arg::repeated("output_indices", "num_split", DType::I64),
        Arg::several("output_values", "num_split", "T"),
        Arg::repeated("output_shape", "num_split", DType::I64),
    ])
    .with_attrs(&[AttrDef::int("num_split"), ANY]);

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let count = attrs.int("num_split")? as usize;
    Ok(coo::shapes(coo::rank(&inputs[1..])).into_iter().flat_map(|shape| vec![shape; count]).collect())
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (sparse, count) = (Coo::of(&inputs[1..])?.in_bounds()?, attrs.int("num_split")?);
    let axis = axis(inputs[0].to_index()?, sparse.rank())?;
    let length = sparse.dims[axis];
    if !(1..=length).contains(&count) {
        return Err(invalid!("cannot split a length of {length} into {count} parts"));
    }
    // The first parts each take one of the positions that are left over.
    let starts: Vec<_> = (0..=count).map(|part| part * (length / count) + part.min(length % count)).collect();
    let mut parts = vec![Vec::new(); count as usize];
    for (entry, index) in sparse.indices().enumerate() {
        parts[starts.partition_point(|&start| start <= index[axis]) - 1].push(entry);
    }
    let (mut indices, mut values, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for (entries, bounds) in parts.iter().zip(starts.windows(2)) {
        let coordinates = entries.iter().flat_map(|&entry| sparse.index(entry).iter().enumerate());
        let moved = coordinates.map(|(other, &at)| if other == axis { at - bounds[0] } else { at });
        indices.push(matrix(entries.len(), sparse.rank(), moved)?);
        values.push(take_rows(sparse.values, entries)?);
        let mut dims = sparse.dims.clone();
        dims[axis] = bounds[1] - bounds[0];
        shapes.push(Tensor::vector(dims));
    }
    Ok([indices, values, shapes].into_iter().flatten().collect())
}
