//! `_FusedAttention`: `softmax(scale * query * keyᵀ + mask) * value`, on operands whose axes are in any order.

use tensorweir_kernels::{Attention, Cpu, Strided};

use super::{ARGS, FLOAT, NUM_ARGS, OUTPUT};
use crate::error::invalid;
use crate::op::{AttrDef, Attrs, OpDef, Outputs};
use crate::tensor::allocate;
use crate::{PartialShape, Result, Shape, Tensor};

/// Its inputs are the query, the key, the value and perhaps a mask.
pub(super) static ATTENTION: OpDef = OpDef::new(
    "_FusedAttention",
    |attrs, inputs| Ok(vec![output(attrs, &sizes(attrs, inputs.iter().map(|input| input.shape.clone()))?)?]),
    kernel,
)
.with_inputs(&[ARGS])
.with_outputs(OUTPUT)
.with_attrs(&[
    FLOAT,
    NUM_ARGS,
    // For the query, the key and the value in turn: which of its axes are the batch, the heads, the rows and the columns.
    AttrDef::ints("axes"),
    AttrDef::float("scale"),
    // Whether the output has the queries before the heads.
    AttrDef::flag("joins_heads"),
]);

/// Those of one input. A mask's are in order.
fn axes(attrs: &Attrs, input: usize) -> Result<[usize; 4]> {
    let axes =
        if input < 3 { attrs.ints("axes")?.as_chunks().0.get(input).copied() } else { Some([0, 1, 2, 3]) };
    let axes = axes.filter(|axes| (0..4).all(|axis| axes.contains(&axis)));
    Ok(axes.ok_or_else(|| invalid!("`axes` must be three orders of four axes"))?.map(|axis| axis as usize))
}

/// `[batch, heads, queries, keys, depth, width]`.
fn sizes(attrs: &Attrs, inputs: impl Iterator<Item = PartialShape>) -> Result<[Option<usize>; 6]> {
    let mut ordered = Vec::new();
    for (input, shape) in inputs.enumerate() {
        let dims = shape.broadcast(&PartialShape::new([Some(1); 4]))?.with_rank(4)?;
        ordered.push(axes(attrs, input)?.map(|axis| dims[axis]));
    }
    let (query, key, value, mask) = match ordered[..] {
        [query, key, value] => (query, key, value, [Some(1); 4]),
        [query, key, value, mask] => (query, key, value, mask),
        _ => return Err(invalid!("attention takes 3 or 4 inputs, not {}", ordered.len())),
    };
    let broadcast = |all: &[Option<usize>]| {
        all.iter()
            .try_fold(PartialShape::new([Some(1)]), |sum, &dim| sum.broadcast(&PartialShape::new([dim])))
    };
    let same = |a: Option<usize>, b: Option<usize>| PartialShape::new([a]).merge(&PartialShape::new([b]));
    let sizes = [
        broadcast(&[query[0], key[0], value[0], mask[0]])?,
        broadcast(&[query[1], key[1], value[1], mask[1]])?,
        broadcast(&[query[2], mask[2]])?,
        same(broadcast(&[key[2], mask[3]])?.dim(0), value[2])?,
        same(query[3], key[3])?,
        PartialShape::new([value[3]]),
    ];
    Ok(sizes.map(|size| size.dim(0)))
}

fn output(attrs: &Attrs, &[batch, heads, queries, .., width]: &[Option<usize>; 6]) -> Result<PartialShape> {
    Ok(PartialShape::new(if attrs.bool("joins_heads")? {
        [batch, queries, heads, width]
    } else {
        [batch, heads, queries, width]
    }))
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sizes = sizes(attrs, inputs.iter().map(|input| input.shape().into()))?;
    let shape: Shape = output(attrs, &sizes)?.to_shape().unwrap_or_default();
    let strided = |input: usize| -> Result<_> {
        let (mut strides, mut stride) = ([0; 4], 1);
        for (axis, &length) in (0..4).rev().zip(inputs[input].shape().dims().iter().rev()) {
            // An axis of one repeats.
            strides[axis] = if length == 1 { 0 } else { stride };
            stride *= length;
        }
        Ok(Strided {
            values: inputs[input].as_slice()?,
            strides: axes(attrs, input)?.map(|axis| strides[axis]),
        })
    };
    let attention = Attention {
        query: strided(0)?,
        key: strided(1)?,
        value: strided(2)?,
        mask: (inputs.len() > 3).then(|| strided(3)).transpose()?,
        scale: attrs.float("scale")?,
        sizes: sizes.map(Option::unwrap_or_default),
        joins_heads: attrs.bool("joins_heads")?,
    };
    let mut values = allocate(&shape)?;
    attention.compute(Cpu::detect(), &mut values);
    Ok([Tensor::new(shape, values)?].into())
}
