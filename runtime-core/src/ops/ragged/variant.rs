//! Ragged tensors inside variants, which is how `tf.map_fn` passes their rows through a loop.

use super::splits::{self, TSPLITS, ranges};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{allocate, dispatch};
use crate::{DType, PartialShape, Result, Shape, Tensor, Variant};

const VALUE_TYPE: AttrDef = AttrDef::dtype("Tvalues", DType::ALL);
const ENCODED: &[Arg] = &[Arg::fixed("encoded_ragged", DType::Variant)];

pub(super) static TO_VARIANT: OpDef = OpDef::new("RaggedTensorToVariant", encoded_shape, encode)
    .with_inputs(&[
        Arg::several("rt_nested_splits", "RAGGED_RANK", "Tsplits").or_none(),
        Arg::typed("rt_dense_values", "Tvalues"),
    ])
    .with_outputs(ENCODED)
    .with_attrs(&[
        AttrDef::int("RAGGED_RANK"),
        VALUE_TYPE,
        TSPLITS,
        AttrDef::new("batched_input", AttrKind::Bool),
    ]);

pub(super) static FROM_VARIANT: OpDef = OpDef::new("RaggedTensorFromVariant", decoded_shape, decode)
    .with_inputs(ENCODED)
    .with_outputs(&[
        Arg::several("output_nested_splits", "output_ragged_rank", "Tsplits"),
        Arg::typed("output_dense_values", "Tvalues"),
    ])
    .with_attrs(&[
        AttrDef::int("input_ragged_rank"),
        AttrDef::int("output_ragged_rank"),
        VALUE_TYPE,
        TSPLITS,
    ]);

/// With no levels it is a dense tensor. The values are no scalar.
#[derive(Clone)]
struct RaggedTensor {
    levels: Vec<Vec<usize>>,
    values: Tensor,
}

impl RaggedTensor {
    fn rows(&self) -> usize {
        self.levels.first().map_or(self.values.shape().dims()[0], |level| level.len() - 1)
    }

    /// One row of the outermost axis, which must be ragged.
    fn row(&self, row: usize) -> Result<Self> {
        let (mut range, mut levels) = (self.levels[0][row]..self.levels[0][row + 1], Vec::new());
        for level in &self.levels[1..] {
            levels.push(
                level[range.start..=range.end].iter().map(|split| split - level[range.start]).collect(),
            );
            range = level[range.start]..level[range.end];
        }
        Ok(Self { levels, values: self.values.slice(range)? })
    }

    /// Makes `parts`, which each have `depth` levels, the rows of one tensor.
    fn stack(parts: &[&Self], depth: usize, dtype: DType) -> Result<Self> {
        let mut levels = vec![splits::from_lengths(parts.iter().map(|part| part.rows()))?];
        for level in 0..depth {
            let rows = parts.iter().flat_map(|part| ranges(&part.levels[level]));
            levels.push(splits::from_lengths(rows.map(|row| row.len()))?);
        }
        let inner = parts.first().map_or(&[][..], |part| &part.values.shape().dims()[1..]);
        if let Some(odd) = parts.iter().find(|part| part.values.shape().dims()[1..] != *inner) {
            return Err(invalid!("values of shape {} do not have rows of {inner:?}", odd.values.shape()));
        }
        let shape = Shape::from([splits::total(&levels[depth])]).concat(inner);
        let values = dispatch!(any dtype, T => {
            let mut values = allocate::<T>(&shape)?;
            for part in parts {
                values.extend_from_slice(part.values.as_slice()?);
            }
            Tensor::new(shape, values)?
        });
        Ok(Self { levels, values })
    }
}

fn encoded_shape(attrs: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::of_rank(usize::from(attrs.bool("batched_input")?))])
}

fn encode(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (values, levels) = (inputs[inputs.len() - 1], &inputs[..inputs.len() - 1]);
    let mut whole = RaggedTensor { levels: splits::read_nested(levels, values)?, values: values.clone() };
    if !attrs.bool("batched_input")? {
        return Ok([Tensor::scalar(Variant::new(whole))].into());
    }
    if whole.levels.is_empty() {
        let [rows, length, inner @ ..] = values.shape().dims() else {
            return Err(invalid!("a batch of dense values needs two axes, not shape {}", values.shape()));
        };
        let values = values.reshape(Shape::from([rows * length]).concat(inner))?;
        whole = RaggedTensor { levels: vec![splits::uniform(*rows, *length)?], values };
    }
    let mut rows = allocate::<Variant>(&[whole.rows()].into())?;
    for row in 0..whole.rows() {
        rows.push(Variant::new(whole.row(row)?));
    }
    Ok([Tensor::vector(rows)].into())
}

fn decoded_shape(attrs: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    let mut shapes = vec![PartialShape::of_rank(1); attrs.int("output_ragged_rank")? as usize];
    shapes.push(PartialShape::unknown());
    Ok(shapes)
}

fn decode(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (dims, dtype) = (inputs[0].shape().dims(), attrs.dtype("Tvalues")?);
    let (stated, output_rank) = (attrs.int("input_ragged_rank")?, attrs.int("output_ragged_rank")? as usize);
    // Each axis of the input adds a ragged one.
    let depth = output_rank.checked_sub(dims.len()).filter(|&depth| stated == -1 || stated == depth as i64);
    let depth = depth.ok_or_else(|| {
        invalid!("{} axes of ragged rank {stated} do not make ragged rank {output_rank}", dims.len())
    })?;
    let parts = inputs[0]
        .as_slice::<Variant>()?
        .iter()
        .map(Variant::get::<RaggedTensor>)
        .collect::<Result<Vec<_>>>()?;
    if parts.iter().any(|part| part.levels.len() != depth || part.values.dtype() != dtype) {
        return Err(invalid!("each variant must hold {dtype} of ragged rank {depth}"));
    }
    let whole = if dims.is_empty() { parts[0].clone() } else { RaggedTensor::stack(&parts, depth, dtype)? };
    let (outer, split_type) = (splits::of_dense(dims)?, attrs.dtype("Tsplits")?);
    let levels = outer.iter().chain(&whole.levels).map(|level| splits::to_tensor(level, split_type));
    levels.chain([Ok(whole.values.clone())]).collect()
}
