//! Picking classes and orders at random, for the ops with state and those without.

use super::distribution::unit_f64;
use super::philox::Philox;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Outputs, Spec};
use crate::ops::array::known::{planned, scalar, sizes};
use crate::ops::array::take;
use crate::ops::cast::cast;
use crate::tensor::allocate;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) const LOGITS: Arg = Arg::typed("logits", "T");
pub(super) const SAMPLES: Arg = Arg::fixed("num_samples", DType::I32);
pub(super) const LOGITS_TYPE: AttrDef = AttrDef::dtype("T", DType::FLOATS);
pub(super) const CLASS_TYPE: AttrDef =
    AttrDef::dtype("output_dtype", DType::INDICES).or(|| DType::I64.into());

pub(super) fn multinomial_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "num_samples")?;
    let dims = inputs[0].shape.with_rank(2)?;
    if dims[1] == Some(0) {
        return Err(invalid!("`logits` of shape {} have no class to pick", inputs[0].shape));
    }
    let samples = inputs[1].value.as_ref().map(|count| sizes(count, "num_samples")).transpose()?;
    Ok(vec![PartialShape::new([dims[0], samples.map(|count| count[0])])])
}

/// TensorFlow's samples depend on how it shares rows between threads. These are the ones that one thread gives.
pub(super) fn multinomial(attrs: &Attrs, inputs: &[&Tensor], stream: Philox) -> Result<Outputs<Tensor>> {
    let (shape, logits) = (planned(multinomial_shape, attrs, inputs)?, cast(inputs[0], DType::F64)?);
    let mut uniform = stream.blocks().flat_map(unit_f64);
    let (mut out, mut cumulative) = (allocate::<i64>(&shape)?, Vec::new());
    for row in logits.as_slice::<f64>()?.chunks_exact(logits.shape().dims()[1]) {
        // Taking off the largest keeps `exp` in range. A class whose logit is not finite is never picked.
        let largest = row.iter().copied().filter(|logit| logit.is_finite()).fold(f64::MIN, f64::max);
        let mut total = 0.0;
        cumulative.clear();
        for logit in row {
            total += if logit.is_finite() { (logit - largest).exp() } else { 0.0 };
            cumulative.push(total);
        }
        let class = |unit: f64| cumulative.partition_point(|&sum| sum <= unit * total) as i64;
        out.extend(uniform.by_ref().take(shape.dims()[1]).map(class));
    }
    Ok([cast(&Tensor::new(shape, out)?, attrs.dtype("output_dtype")?)?].into())
}

/// How many random words it takes to shuffle the rows of `x`.
pub(super) fn swaps(x: &Tensor) -> usize {
    if x.len() > 1 { x.shape().dims()[0] - 1 } else { 0 }
}

/// The Fisher-Yates shuffle of the first axis.
pub(super) fn shuffle(x: &Tensor, stream: Philox) -> Result<Outputs<Tensor>> {
    let last = swaps(x);
    if last == 0 {
        return Ok([x.clone()].into());
    }
    let mut order = Vec::from_iter(0..=last);
    for (at, word) in (0..last).zip(stream.blocks().flatten()) {
        order.swap(at, at + word as usize % (last + 1 - at));
    }
    Ok([take(x, 0..1, 0, &order, x.shape().clone())?].into())
}
