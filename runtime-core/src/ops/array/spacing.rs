//! Numbers spaced over an interval, and the intervals that numbers fall into.

use super::identity::index_vector;
use super::known::{planned, scalar};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec, same_shape};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static LIN_SPACE: OpDef = OpDef::new("LinSpace", spaced_shape, spaced)
    .with_inputs(&[Arg::typed("start", "T"), Arg::typed("stop", "T"), Arg::typed("num", "Tidx")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS), AttrDef::index("Tidx")]);

pub(super) static BUCKETIZE: OpDef = OpDef::new("Bucketize", same_shape, bucketize)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::fixed("output", DType::I32)])
    .with_attrs(&[AttrDef::dtype("T", DType::NUMBERS), AttrDef::new("boundaries", AttrKind::Floats)]);

fn spaced_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs.iter().zip(["start", "stop", "num"]).try_for_each(|(input, name)| scalar(input, name))?;
    match inputs[2].value.as_ref().map(Tensor::to_index).transpose()? {
        Some(count @ ..=0) => Err(invalid!("`num` must be positive, not {count}")),
        count => Ok(vec![PartialShape::new([count.map(|count| count as usize)])]),
    }
}

fn spaced(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(spaced_shape, attrs, inputs)?;
    let steps = shape.dims()[0] - 1;
    dispatch!(float inputs[0].dtype(), T => {
        let (first, last) = (inputs[0].to_scalar::<T>()?, inputs[1].to_scalar::<T>()?);
        let (start, step) = (first.cast::<f64>(), (last.cast::<f64>() - first.cast::<f64>()) / steps as f64);
        let mut values = allocate::<T>(&shape)?;
        values.extend((0..steps).map(|at| <T as Primitive>::from_f64(start + at as f64 * step)));
        values.push(if steps == 0 { first } else { last });
        Ok([Tensor::new(shape, values)?].into())
    })
}

/// A value on a boundary belongs to the bucket above it, and NaN to the last.
fn bucketize(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let boundaries = attrs.floats("boundaries")?;
    if !boundaries.is_sorted() {
        return Err(invalid!("`boundaries` must be sorted"));
    }
    let bucket = |x: f64| boundaries.partition_point(|&boundary| x.is_nan() || f64::from(boundary) <= x);
    let buckets = dispatch!(number inputs[0].dtype(), T => {
        Ok(inputs[0].as_slice::<T>()?.iter().map(|x| bucket(x.cast())).collect::<Vec<_>>())
    })?;
    Ok([index_vector(&buckets, DType::I32)?.reshape(inputs[0].shape().clone())?].into())
}
