//! Splitting strings into the rows of a sparse tensor.

use super::{is_space, scalar_string, trim_start};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::allocate;
use crate::{Bytes, DType, PartialShape, Result, Shape, Tensor};

const TOKENS: &[Arg] = &[
    Arg::fixed("indices", DType::I64),
    Arg::fixed("values", DType::String),
    Arg::fixed("shape", DType::I64),
];

pub(super) static SPLIT: OpDef = OpDef::new("StringSplit", shape, split_at_any_byte)
    .with_inputs(&[Arg::fixed("input", DType::String), Arg::fixed("delimiter", DType::String)])
    .with_outputs(TOKENS)
    .with_attrs(&[AttrDef::flag("skip_empty").or(|| true.into())]);

pub(super) static SPLIT_V2: OpDef = OpDef::new("StringSplitV2", shape, split_like_python)
    .with_inputs(&[Arg::fixed("input", DType::String), Arg::fixed("sep", DType::String)])
    .with_outputs(TOKENS)
    .with_attrs(&[AttrDef::int("maxsplit").or(|| (-1_i64).into())]);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs[0].shape.with_rank(1)?;
    Ok(vec![PartialShape::new([None, Some(2)]), PartialShape::of_rank(1), PartialShape::new([Some(2)])])
}

fn split_at_any_byte(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (delimiters, skip_empty) = (scalar_string(inputs[1], "delimiter")?, attrs.bool("skip_empty")?);
    let mut is_delimiter = [false; 256];
    for &byte in &delimiters {
        is_delimiter[usize::from(byte)] = true;
    }
    tokenize(inputs[0], |text, emit| {
        if delimiters.is_empty() || text.is_empty() {
            return text.chunks(1).for_each(emit);
        }
        let tokens = text.split(|&byte| is_delimiter[usize::from(byte)]);
        tokens.filter(|token| !(skip_empty && token.is_empty())).for_each(emit);
    })
}

fn split_like_python(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let separator = scalar_string(inputs[1], "sep")?;
    let most_splits = usize::try_from(attrs.int("maxsplit")?).unwrap_or(usize::MAX);
    tokenize(inputs[0], |mut text, emit| {
        for _ in 0..most_splits {
            if separator.is_empty() {
                // A run of white space is one separator, and the ends give no empty tokens.
                text = trim_start(text);
                if text.is_empty() {
                    return;
                }
                let (token, rest) = text.split_at(text.iter().take_while(|&&byte| !is_space(byte)).count());
                emit(token);
                text = trim_start(rest);
            } else {
                let Some(at) = text.windows(separator.len()).position(|window| window == separator) else {
                    break;
                };
                emit(&text[..at]);
                text = &text[at + separator.len()..];
            }
        }
        emit(text);
    })
}

/// `split` calls back with each token of a string. Tokens share the memory of the input.
fn tokenize(input: &Tensor, split: impl Fn(&[u8], &mut dyn FnMut(&[u8]))) -> Result<Outputs<Tensor>> {
    PartialShape::from(input.shape()).with_rank(1)?;
    let texts = input.as_slice::<Bytes>()?;
    // A token takes up to 48 times the room of its text, so count them before making any.
    let mut count = 0;
    for text in texts {
        split(text, &mut |_| count += 1);
    }
    let shape = Shape::from([count, 2]);
    let (mut indices, mut tokens) = (allocate::<i64>(&shape)?, allocate::<Bytes>(&[count].into())?);
    let mut longest = 0;
    for (row, text) in texts.iter().enumerate() {
        let mut column = 0;
        split(text, &mut |token| {
            indices.extend([row as i64, column]);
            tokens.push(text.slice_ref(token));
            column += 1;
        });
        longest = longest.max(column);
    }
    let dense_shape = Tensor::vector([texts.len() as i64, longest]);
    Ok(vec![Tensor::new(shape, indices)?, Tensor::new([count], tokens)?, dense_shape].into())
}
