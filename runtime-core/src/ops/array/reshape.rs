//! Views of the same elements under another shape.

use super::backward::first;
use super::known::{ANY, axis_in, planned, shape_in, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::axis;
use crate::{Context, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static RESHAPE: OpDef = OpDef::new("Reshape", reshape_shape, reshape)
    .with_inputs(&[Arg::typed("tensor", "T"), Arg::typed("shape", "Tshape")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tshape")])
    .with_gradient(gradient);

pub(super) static EXPAND_DIMS: OpDef = OpDef::new("ExpandDims", expand_shape, expand)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("dim", "Tdim")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tdim")])
    .with_gradient(gradient);

pub(super) static SQUEEZE: OpDef = OpDef::new("Squeeze", squeeze_shape, squeeze)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::ints("squeeze_dims").or(|| Vec::<i64>::new().into())])
    .with_gradient(gradient);

fn reshape_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(wanted) = &inputs[1].value else { return Ok(vec![shape_in(&inputs[1])?]) };
    Ok(vec![match inputs[0].shape.to_shape() {
        Some(shape) => (&resolve(&shape, wanted)?).into(),
        None => PartialShape::new(request(wanted)?.iter().map(|&dim| dim.try_into().ok())),
    }])
}

fn request(wanted: &Tensor) -> Result<smallvec::SmallVec<[i64; 8]>> {
    let dims = wanted.to_indices()?;
    if wanted.shape().rank() > 1 {
        return Err(invalid!("a shape must be a vector, but has shape {}", wanted.shape()));
    }
    if dims.iter().any(|&dim| dim < -1) || dims.iter().filter(|&&dim| dim == -1).count() > 1 {
        return Err(invalid!("shape {dims:?} may have one -1 and no other negative length"));
    }
    Ok(dims)
}

fn resolve(from: &Shape, wanted: &Tensor) -> Result<Shape> {
    let dims = request(wanted)?;
    let given: Shape = dims.iter().filter(|&&dim| dim > 0).map(|&dim| dim as usize).collect();
    // With a 0 on both sides, TensorFlow works out the -1 from the other lengths.
    let total = if dims.contains(&0) {
        from.dims().iter().map(|&dim| dim.max(1)).collect::<Shape>().elements()?
    } else {
        from.elements()?
    };
    let missing = total / given.elements()?;
    let shape: Shape = dims.iter().map(|&dim| dim.try_into().unwrap_or(missing)).collect();
    if shape.elements()? != from.elements()? {
        return Err(invalid!("cannot reshape {from} to {dims:?}"));
    }
    Ok(shape)
}

fn reshape(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([inputs[0].reshape(resolve(inputs[0].shape(), inputs[1])?)?].into())
}

fn expand_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(dims) = inputs[0].shape.dims() else { return unranked() };
    Ok(vec![match axis_in(&inputs[1], dims.len() + 1)? {
        Some(at) => PartialShape::new([&dims[..at], &[Some(1)], &dims[at..]].concat()),
        None => PartialShape::of_rank(dims.len() + 1),
    }])
}

fn expand(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([inputs[0].reshape(planned(expand_shape, attrs, inputs)?)?].into())
}

fn squeeze_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (shape, listed) = (&inputs[0].shape, attrs.ints("squeeze_dims")?);
    let Some(dims) = shape.dims() else { return unranked() };
    if listed.is_empty() && dims.contains(&None) {
        return unranked();
    }
    let mut dropped: Vec<_> = dims.iter().map(|&dim| listed.is_empty() && dim == Some(1)).collect();
    for &named in listed {
        let at = axis(named, dims.len())?;
        if dims[at].is_some_and(|length| length != 1) {
            return Err(invalid!("cannot squeeze axis {named} of {shape}, whose length is not 1"));
        }
        dropped[at] = true;
    }
    Ok(vec![PartialShape::new(
        dims.iter().zip(dropped).filter_map(|(&dim, dropped)| (!dropped).then_some(dim)),
    )])
}

fn squeeze(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok([inputs[0].reshape(planned(squeeze_shape, attrs, inputs)?)?].into())
}

fn gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| cx.reshape_like(dy, &op.inputs[0]))
}
