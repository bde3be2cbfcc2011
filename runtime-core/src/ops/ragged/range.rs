//! `RaggedRange`: a row of numbers for each start, limit and step.

use super::broadcast_to;
use super::splits::{self, TSPLITS};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::tensor::{Number, Primitive, Wide, allocate, dispatch};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const TYPES: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];

pub(super) static RANGE: OpDef = OpDef::new("RaggedRange", shape, kernel)
    .with_inputs(&[Arg::typed("starts", "T"), Arg::typed("limits", "T"), Arg::typed("deltas", "T")])
    .with_outputs(&[Arg::typed("rt_nested_splits", "Tsplits"), Arg::typed("rt_dense_values", "T")])
    .with_attrs(&[AttrDef::dtype("T", TYPES).or(|| DType::I32.into()), TSPLITS]);

/// Scalars are repeated; all other inputs are vectors of one length.
fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let mut vectors = inputs.iter().filter(|input| input.shape.rank() != Some(0)).peekable();
    let open = PartialShape::new([vectors.peek().is_none().then_some(1)]);
    let rows = vectors.try_fold(open, |shape, input| shape.merge(&input.shape))?.dim(0);
    Ok(vec![PartialShape::new([rows.map(|rows| rows.saturating_add(1))]), PartialShape::of_rank(1)])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let rows = Shape::from([planned(shape, attrs, inputs)?.dims()[0] - 1]);
    let inputs = inputs.iter().map(|input| broadcast_to(input, &rows)).collect::<Result<Vec<_>>>()?;
    let (splits, values) = dispatch!(number inputs[0].dtype(), T => {
        ranges::<T>(inputs[0].as_slice()?, inputs[1].as_slice()?, inputs[2].as_slice()?)
    })?;
    Ok(vec![splits::to_tensor(&splits, attrs.dtype("Tsplits")?)?, values].into())
}

fn ranges<T: Number>(starts: &[T], limits: &[T], deltas: &[T]) -> Result<(Vec<usize>, Tensor)> {
    if deltas.contains(&T::default()) {
        return Err(invalid!("a step cannot be 0"));
    }
    let splits =
        splits::from_lengths((0..starts.len()).map(|row| length(starts[row], limits[row], deltas[row])))?;
    let mut values = allocate::<T>(&[splits::total(&splits)].into())?;
    for ((row, &start), &delta) in splits::ranges(&splits).zip(starts).zip(deltas) {
        // TensorFlow adds the step again and again, which rounds differently from multiplying it.
        let next = |value: &T| Some(value.cast::<T::Wide>().plus(delta.cast()).cast());
        values.extend(std::iter::successors(Some(start), next).take(row.len()));
    }
    Ok((splits, Tensor::new([values.len()], values)?))
}

fn length<T: Number>(start: T, limit: T, delta: T) -> usize {
    if (delta > T::default()) != (limit > start) {
        0
    } else if T::DTYPE.is_float() {
        let round = |value: f64| T::from_f64(value).cast::<f64>();
        round(round(limit.cast::<f64>() - start.cast::<f64>()) / delta.cast::<f64>()).ceil() as usize
    } else {
        limit.cast::<i64>().abs_diff(start.cast()).div_ceil(delta.cast::<i64>().unsigned_abs()) as usize
    }
}
