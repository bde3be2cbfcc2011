//! Counting how often each integer occurs.

use super::combine::{Combine, DROPPED};
use super::fill::repeated;
use super::known::{planned, scalar, sizes, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::cast::cast;
use crate::{DType, PartialShape, Result, Shape, Tensor};

const NUMBER: AttrDef = AttrDef::dtype("T", DType::NUMBERS);

pub(super) static BINCOUNT: OpDef = OpDef::new("Bincount", bins_shape, bincount)
    .with_inputs(&[Arg::fixed("arr", DType::I32), Arg::fixed("size", DType::I32), Arg::typed("weights", "T")])
    .with_outputs(&[Arg::typed("bins", "T")])
    .with_attrs(&[NUMBER]);

pub(super) static DENSE_BINCOUNT: OpDef = OpDef::new("DenseBincount", dense_bins_shape, dense_bincount)
    .with_inputs(&[Arg::typed("input", "Tidx"), Arg::typed("size", "Tidx"), Arg::typed("weights", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[AttrDef::dtype("Tidx", DType::INDICES), NUMBER, AttrDef::flag("binary_output")]);

fn bins_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "size")?;
    let size = inputs[1].value.as_ref().map(|size| sizes(size, "size")).transpose()?;
    Ok(vec![PartialShape::new([size.map(|size| size[0])])])
}

fn dense_bins_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let bins = bins_shape(attrs, inputs)?;
    match inputs[0].shape.dims() {
        None => unranked(),
        Some([] | [_]) => Ok(bins),
        Some(&[rows, _]) => Ok(vec![PartialShape::new([rows]).concat(&bins[0])]),
        Some(_) => Err(invalid!("`input` can have at most 2 axes, but has shape {}", inputs[0].shape)),
    }
}

fn bincount(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    count(inputs, planned(bins_shape, attrs, inputs)?, false)
}

fn dense_bincount(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    count(inputs, planned(dense_bins_shape, attrs, inputs)?, attrs.bool("binary_output")?)
}

/// Values past the last bin are left out, and empty weights count as ones.
fn count(inputs: &[&Tensor], shape: Shape, is_binary: bool) -> Result<Outputs<Tensor>> {
    let (values, weights, size) = (inputs[0], inputs[2], shape.dims()[shape.rank() - 1]);
    if !weights.is_empty() && weights.shape() != values.shape() {
        return Err(invalid!("`weights` must be empty or {}, not {}", values.shape(), weights.shape()));
    }
    let run = if shape.rank() == 2 { values.shape().dims()[1] } else { values.len() };
    let position = |(at, &bin): (usize, &i64)| match usize::try_from(bin) {
        Ok(bin) => Ok(if bin < size { at / run * size + bin } else { DROPPED }),
        Err(_) => Err(invalid!("cannot count the negative value {bin}")),
    };
    let positions = values.to_indices()?.iter().enumerate().map(position).collect::<Result<Vec<_>>>()?;
    let bins = Tensor::zeros(weights.dtype(), shape)?;
    if !is_binary && !weights.is_empty() {
        return Combine::Add.rows(bins, weights, &positions);
    }
    let ones = repeated(&cast(&Tensor::scalar(1), weights.dtype())?, [positions.len()].into())?;
    if is_binary { Combine::Replace } else { Combine::Add }.rows(bins, &ones, &positions)
}
