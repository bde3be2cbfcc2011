//! Reading and overwriting a window of a tensor, as decoders do with their caches of keys and values.

use super::known::{ANY, integers, planned, shape_in};
use super::repeat::BROADCAST_TO;
use super::slice::{STRIDED, locate};
use super::strided::{Layout, read, write};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec, same_shape};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUT: Arg = Arg::typed("input", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const ATTRS: &[AttrDef] = &[ANY, AttrDef::dtype("Tindices", DType::INDICES)];

pub(super) static DYNAMIC_SLICE: OpDef = OpDef::new("XlaDynamicSlice", slice_shape, slice)
    .with_inputs(&[INPUT, Arg::typed("start_indices", "Tindices"), Arg::typed("size_indices", "Tindices")])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

pub(super) static DYNAMIC_UPDATE_SLICE: OpDef = OpDef::new("XlaDynamicUpdateSlice", same_shape, update)
    .with_inputs(&[INPUT, Arg::typed("update", "T"), Arg::typed("indices", "Tindices")])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

pub(super) static STRIDED_SLICE_UPDATE: OpDef =
    OpDef::new("TensorStridedSliceUpdate", same_shape, strided_update)
        .with_inputs(&[
            INPUT,
            Arg::typed("begin", "Index"),
            Arg::typed("end", "Index"),
            Arg::typed("strides", "Index"),
            Arg::typed("value", "T"),
        ])
        .with_outputs(OUTPUT)
        .with_attrs(STRIDED);

/// Where a window of `size` lies in `whole`. As in XLA, a window that would stick out is moved back in.
fn clamped(whole: &Shape, size: &Shape, starts: &Tensor) -> Result<Layout> {
    let starts = integers(&starts.clone().into(), "indices")?.unwrap_or_default();
    let misfit = || invalid!("a window of {size} at {starts:?} does not fit {whole}");
    if starts.len() != whole.rank() || size.rank() != whole.rank() {
        return Err(misfit());
    }
    let mut layout = Layout::of(whole.dims());
    for (axis, &length) in size.dims().iter().enumerate() {
        let room = whole.dims()[axis].checked_sub(length).ok_or_else(misfit)?;
        layout.narrow(axis, starts[axis].clamp(0, room as i64) as usize, length, 1);
    }
    Ok(layout)
}

fn slice_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![shape_in(&inputs[2])?])
}

fn slice(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let size = planned(slice_shape, attrs, inputs)?;
    Ok([read(inputs[0], &clamped(inputs[0].shape(), &size, inputs[1])?, size)?].into())
}

fn update(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let mut out = inputs[0].clone();
    write(inputs[1], &mut out, &clamped(inputs[0].shape(), inputs[1].shape(), inputs[2])?)?;
    Ok([out].into())
}

fn strided_update(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (mut out, (layout, shape)) = (inputs[0].clone(), locate(attrs, inputs[0].shape(), &inputs[1..])?);
    // As in NumPy, the value is broadcast, and may have extra leading axes of length 1.
    let dims = inputs[4].shape().dims();
    let extra =
        dims.iter().take(dims.len().saturating_sub(shape.rank())).take_while(|&&dim| dim == 1).count();
    let value = inputs[4].reshape(&dims[extra..])?;
    let spread =
        BROADCAST_TO.compute(&Attrs::new(), &[&value, &Tensor::indices(shape.dims().iter().copied())])?;
    write(&spread[0], &mut out, &layout)?;
    Ok([out].into())
}
