//! Joining strings: across tensors, along axes, and by segment.

use super::{OUTPUT, StringsBuilder, string_attr};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{COUNT, planned, scalar, sizes, unranked};
use crate::ops::array::strided::{Layout, read};
use crate::tensor::axis;
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const SEPARATOR: AttrDef = string_attr("separator").or(|| "".into());

pub(super) static JOIN: OpDef = OpDef::new("StringJoin", join_shape, join)
    .with_inputs(&[Arg::repeated("inputs", "N", DType::String)])
    .with_outputs(OUTPUT)
    .with_attrs(&[COUNT, SEPARATOR]);

pub(super) static REDUCE_JOIN: OpDef = OpDef::new("ReduceJoin", reduce_shape, reduce_join)
    .with_inputs(&[Arg::fixed("inputs", DType::String), Arg::fixed("reduction_indices", DType::I32)])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::flag("keep_dims"), SEPARATOR]);

pub(super) static SEGMENT_JOIN: OpDef = OpDef::new("UnsortedSegmentJoin", segment_shape, segment_join)
    .with_inputs(&[
        Arg::fixed("inputs", DType::String),
        Arg::typed("segment_ids", "Tindices"),
        Arg::typed("num_segments", "Tnumsegments"),
    ])
    .with_outputs(OUTPUT)
    .with_attrs(&[SEPARATOR, AttrDef::dtype("Tindices", DType::INDICES), AttrDef::index("Tnumsegments")]);

/// Scalars are repeated; all other inputs have one shape.
fn join_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    if inputs.iter().all(|input| input.shape.rank() == Some(0)) {
        return Ok(vec![PartialShape::scalar()]);
    }
    let mut others = inputs.iter().filter(|input| input.shape.rank() != Some(0));
    Ok(vec![others.try_fold(PartialShape::unknown(), |shape, input| shape.merge(&input.shape))?])
}

fn join(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, separator) = (planned(join_shape, attrs, inputs)?, attrs.string("separator")?.as_bytes());
    let columns = inputs.iter().map(|input| input.as_slice::<Bytes>()).collect::<Result<Vec<_>>>()?;
    let mut out = StringsBuilder::new(shape.clone())?;
    for at in 0..shape.elements()? {
        out.join(columns.iter().map(|column| &column[at % column.len()]), separator)?;
    }
    Ok([out.finish()?].into())
}

fn reduced_axes(indices: &Tensor, rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for index in indices.to_indices()? {
        let axis = axis(index, rank)?;
        if axes.contains(&axis) {
            return Err(invalid!("axis {axis} is named twice"));
        }
        axes.push(axis);
    }
    Ok(axes)
}

fn reduce_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (Some(dims), Some(indices)) = (inputs[0].shape.dims(), &inputs[1].value) else { return unranked() };
    let (axes, keep_dims) = (reduced_axes(indices, dims.len())?, attrs.bool("keep_dims")?);
    let length = |axis| if axes.contains(&axis) { keep_dims.then_some(Some(1)) } else { Some(dims[axis]) };
    Ok(vec![PartialShape::new((0..dims.len()).filter_map(length))])
}

fn reduce_join(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, dims) = (planned(reduce_shape, attrs, inputs)?, inputs[0].shape().dims());
    let (axes, separator) = (reduced_axes(inputs[1], dims.len())?, attrs.string("separator")?.as_bytes());
    // The axis that is named first is joined first, so it goes innermost.
    let order = (0..dims.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().rev().copied());
    let mut layout = Layout::of(dims);
    layout.axes = order.map(|axis| layout.axes[axis]).collect();
    let grouped = read(inputs[0], &layout, layout.axes.iter().map(|&(length, _)| length).collect())?;
    let (texts, width) =
        (grouped.as_slice::<Bytes>()?, axes.iter().map(|&axis| dims[axis]).product::<usize>());
    let mut out = StringsBuilder::new(shape.clone())?;
    for group in 0..shape.elements()? {
        out.join(&texts[group * width..][..width], separator)?;
    }
    Ok([out.finish()?].into())
}

fn segment_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[2], "num_segments")?;
    let count = inputs[2].value.as_ref().map(|count| sizes(count, "num_segments")).transpose()?;
    let (Some(dims), Some(rank)) = (inputs[0].shape.dims(), inputs[1].shape.rank()) else {
        return unranked();
    };
    let misfit = || invalid!("segment ids of shape {} do not fit shape {}", inputs[1].shape, inputs[0].shape);
    let (outer, inner) = dims.split_at_checked(rank).ok_or_else(misfit)?;
    PartialShape::new(outer.to_vec()).merge(&inputs[1].shape).map_err(|_| misfit())?;
    Ok(vec![PartialShape::new([&[count.map(|count| count[0])], inner].concat())])
}

fn segment_join(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, separator) = (planned(segment_shape, attrs, inputs)?, attrs.string("separator")?.as_bytes());
    let (texts, ids, count) = (inputs[0].as_slice::<Bytes>()?, inputs[1].to_indices()?, shape.dims()[0]);
    if let Some(id) = ids.iter().find(|&&id| !(0..count as i64).contains(&id)) {
        return Err(invalid!("segment id {id} is not in [0, {count})"));
    }
    let mut rows: Vec<usize> = (0..ids.len()).collect();
    rows.sort_by_key(|&row| ids[row]);
    let (mut out, width) = (StringsBuilder::new(shape.clone())?, shape.dims()[1..].iter().product::<usize>());
    let mut rest = rows.as_slice();
    for segment in (0..count as i64).take_while(|_| width > 0) {
        let members;
        (members, rest) = rest.split_at(rest.partition_point(|&row| ids[row] == segment));
        for column in 0..width {
            // TensorFlow writes no separator while the joined string is still empty.
            let parts = members.iter().map(|row| &texts[row * width + column]);
            out.join(parts.skip_while(|part| part.is_empty()), separator)?;
        }
    }
    Ok([out.finish()?].into())
}
