//! `StringNGrams`: joins each run of neighbouring tokens in a row.

use super::{StringsBuilder, string_attr};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::ragged::splits::{self, TSPLITS};
use crate::{Bytes, DType, PartialShape, Result, Tensor};

/// The most tokens in an n-gram, and the most padding.
const MAX_WIDTH: i64 = 1 << 16;

pub(super) static NGRAMS: OpDef = OpDef::new("StringNGrams", shape, kernel)
    .with_inputs(&[Arg::fixed("data", DType::String), Arg::typed("data_splits", "Tsplits")])
    .with_outputs(&[Arg::fixed("ngrams", DType::String), Arg::typed("ngrams_splits", "Tsplits")])
    .with_attrs(&[
        string_attr("separator"),
        AttrDef::ints("ngram_widths"),
        string_attr("left_pad"),
        string_attr("right_pad"),
        AttrDef::int("pad_width"),
        AttrDef::new("preserve_short_sequences", AttrKind::Bool),
        TSPLITS,
    ]);

/// A window of `width` tokens, which slides over a row with `padding` more tokens at each end.
#[derive(Clone, Copy)]
struct Window {
    width: usize,
    padding: usize,
}

impl Window {
    fn positions(self, tokens: usize) -> usize {
        (tokens + 2 * self.padding + 1).saturating_sub(self.width)
    }
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs[0].shape.with_rank(1)?;
    Ok(vec![PartialShape::of_rank(1), PartialShape::new(inputs[1].shape.with_rank(1)?)])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (widths, pad_width) = (attrs.ints("ngram_widths")?, attrs.int("pad_width")?);
    if pad_width > MAX_WIDTH || widths.iter().any(|width| !(1..=MAX_WIDTH).contains(width)) {
        return Err(invalid!("`ngram_widths` must be from 1 to {MAX_WIDTH}, and `pad_width` no more"));
    }
    // A negative `pad_width` asks for the most that leaves a token in each n-gram.
    let padding = usize::try_from(pad_width).ok();
    let window = |width: usize| Window { width, padding: padding.unwrap_or(width).min(width - 1) };
    let windows: Vec<_> = widths.iter().map(|&width| window(width as usize)).collect();
    let keep_short = attrs.bool("preserve_short_sequences")?;
    let windows_for = |tokens: usize| {
        let is_short = keep_short && tokens > 0 && windows.iter().all(|window| window.positions(tokens) == 0);
        let padding = padding.unwrap_or(0);
        windows.iter().copied().chain(is_short.then_some(Window { width: tokens + 2 * padding, padding }))
    };

    let (tokens, rows) = (inputs[0].as_slice::<Bytes>()?, splits::read(inputs[1], inputs[0].len())?);
    if tokens.is_empty() {
        // With no tokens at all, TensorFlow makes no n-grams of padding either.
        return Ok(vec![inputs[0].clone(), inputs[1].clone()].into());
    }
    let count = |tokens: usize| windows_for(tokens).map(|window| window.positions(tokens)).sum();
    let out_rows = splits::from_lengths(splits::ranges(&rows).map(|row| count(row.len())))?;
    let mut out = StringsBuilder::new([splits::total(&out_rows)].into())?;
    let (left, right) = (attrs.string("left_pad")?.as_bytes(), attrs.string("right_pad")?.as_bytes());
    let separator = attrs.string("separator")?.as_bytes();
    for row in splits::ranges(&rows).map(|row| &tokens[row]) {
        for window in windows_for(row.len()) {
            let token = |at: usize| match at.checked_sub(window.padding) {
                Some(at) => row.get(at).map_or(right, Bytes::as_ref),
                None => left,
            };
            for start in 0..window.positions(row.len()) {
                out.join((start..start + window.width).map(token), separator)?;
            }
        }
    }
    Ok(vec![out.finish()?, splits::to_tensor(&out_rows, inputs[1].dtype())?].into())
}
