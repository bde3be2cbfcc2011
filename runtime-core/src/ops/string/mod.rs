//! Strings. They are bytes, and are read as UTF-8 only where an op says so. No op here has a gradient.

mod base64;
mod builder;
mod farmhash;
mod format;
mod hash;
mod join;
mod ngrams;
mod number;
mod re2;
mod regex;
mod split;
mod substr;
mod text;
mod unicode;

pub(super) use builder::StringsBuilder;
pub(super) use farmhash::fingerprint;
pub(super) use hash::{SipKey, fingerprint_cat};
pub(super) use number::FromText;

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, OpDef, Outputs};
use crate::tensor::allocate;
use crate::{Bytes, DType, Element, Result, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &base64::DECODE,
    &base64::ENCODE,
    &format::AS_STRING,
    &hash::FINGERPRINT,
    &hash::TO_BUCKET,
    &hash::TO_BUCKET_FAST,
    &hash::TO_BUCKET_STRONG,
    &join::JOIN,
    &join::REDUCE_JOIN,
    &join::SEGMENT_JOIN,
    &ngrams::NGRAMS,
    &number::TO_NUMBER,
    &regex::FULL_MATCH,
    &regex::REPLACE,
    &regex::STATIC_FULL_MATCH,
    &regex::STATIC_REPLACE,
    &split::SPLIT,
    &split::SPLIT_V2,
    &substr::SUBSTR,
    &text::LENGTH,
    &text::LOWER,
    &text::STRIP,
    &text::UPPER,
    &unicode::DECODE,
    &unicode::DECODE_WITH_OFFSETS,
    &unicode::ENCODE,
    &unicode::TRANSCODE,
];

const INPUT: &[Arg] = &[Arg::fixed("input", DType::String)];
const OUTPUT: &[Arg] = &[Arg::fixed("output", DType::String)];
const UNIT: AttrDef = AttrDef::choice("unit", &["BYTE", "UTF8_CHAR"]).or(|| "BYTE".into());

const fn string_attr(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::String)
}

/// One element for each string of `input`.
fn map<T: Element>(input: &Tensor, mut each: impl FnMut(&Bytes) -> Result<T>) -> Result<Outputs<Tensor>> {
    let mut out = allocate(input.shape())?;
    for text in input.as_slice()? {
        out.push(each(text)?);
    }
    Ok([Tensor::new(input.shape().clone(), out)?].into())
}

/// One new string for each string of `input`.
fn rewrite(
    input: &Tensor,
    mut write: impl FnMut(&[u8], &mut StringsBuilder) -> Result<()>,
) -> Result<Outputs<Tensor>> {
    let mut out = StringsBuilder::new(input.shape().clone())?;
    for text in input.as_slice::<Bytes>()? {
        write(text, &mut out)?;
        out.end_string();
    }
    Ok([out.finish()?].into())
}

/// The string in an input that must be a scalar.
pub(super) fn scalar_string(input: &Tensor, name: &str) -> Result<Bytes> {
    match input.shape().rank() {
        0 => input.to_scalar(),
        _ => Err(invalid!("`{name}` must be a scalar, but has shape {}", input.shape())),
    }
}

/// The start of a string, quoted for an error message.
pub(super) fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let more = if text.len() > SHOWN { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(SHOWN)]))
}

/// C's `isspace`, which unlike Rust's test takes the vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_space(byte)).count()..]
}

fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|&&byte| is_space(byte)).count()]
}

/// Whether this byte of UTF-8 is the first of a character.
fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}
