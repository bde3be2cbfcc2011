//! Between UTF-8 and code points.

use super::{INPUT, OUTPUT, StringsBuilder, excerpt, rewrite};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec, same_shape};
use crate::ops::ragged::splits::{self, TSPLITS};
use crate::tensor::allocate;
use crate::{Bytes, DType, PartialShape, Result, Shape, Tensor};

const INPUT_ENCODING: AttrDef = AttrDef::choice("input_encoding", &["UTF-8", "utf-8", "UTF8", "utf8"]);
const OUTPUT_ENCODING: AttrDef = AttrDef::choice("output_encoding", &["UTF-8", "UTF-16-BE", "UTF-32-BE"]);
const ERRORS: AttrDef = AttrDef::choice("errors", &["strict", "replace", "ignore"]).or(|| "replace".into());
const REPLACEMENT: AttrDef = AttrDef::int("replacement_char").or(|| 0xFFFD_i64.into());
const REPLACE_CONTROLS: AttrDef = AttrDef::flag("replace_control_characters");
const DECODE_ATTRS: &[AttrDef] = &[INPUT_ENCODING, ERRORS, REPLACEMENT, REPLACE_CONTROLS, TSPLITS];
const DECODED: &[Arg] = &[
    Arg::typed("row_splits", "Tsplits"),
    Arg::fixed("char_values", DType::I32),
    Arg::fixed("char_to_byte_starts", DType::I64),
];

pub(super) static DECODE: OpDef = OpDef::new("UnicodeDecode", decode_shape::<2>, decode::<2>)
    .with_inputs(INPUT)
    .with_outputs(DECODED.split_at(2).0)
    .with_attrs(DECODE_ATTRS);

pub(super) static DECODE_WITH_OFFSETS: OpDef =
    OpDef::new("UnicodeDecodeWithOffsets", decode_shape::<3>, decode::<3>)
        .with_inputs(INPUT)
        .with_outputs(DECODED)
        .with_attrs(DECODE_ATTRS);

pub(super) static ENCODE: OpDef = OpDef::new("UnicodeEncode", encode_shape, encode)
    .with_inputs(&[Arg::fixed("input_values", DType::I32), Arg::typed("input_splits", "Tsplits")])
    .with_outputs(OUTPUT)
    .with_attrs(&[ERRORS, OUTPUT_ENCODING, REPLACEMENT, TSPLITS]);

pub(super) static TRANSCODE: OpDef = OpDef::new("UnicodeTranscode", same_shape, transcode)
    .with_inputs(INPUT)
    .with_outputs(OUTPUT)
    .with_attrs(&[INPUT_ENCODING, OUTPUT_ENCODING, ERRORS, REPLACEMENT, REPLACE_CONTROLS]);

/// What to do with something that is no character.
struct ErrorPolicy {
    is_strict: bool,
    /// `None` leaves it out.
    replacement: Option<char>,
}

impl ErrorPolicy {
    fn new(attrs: &Attrs) -> Result<Self> {
        let (errors, code) = (attrs.string("errors")?, attrs.int("replacement_char")?);
        let replacement = u32::try_from(code).ok().and_then(char::from_u32);
        let replacement = replacement.ok_or_else(|| invalid!("`replacement_char` {code} is no character"))?;
        Ok(Self { is_strict: errors == "strict", replacement: (errors != "ignore").then_some(replacement) })
    }

    /// The characters of `text`, with their offsets.
    fn decode(&self, text: &[u8], replace_controls: bool) -> Result<impl Iterator<Item = (usize, char)>> {
        if self.is_strict && str::from_utf8(text).is_err() {
            return Err(invalid!("{} is not valid UTF-8", excerpt(text)));
        }
        let mut next = 0;
        let characters = text.utf8_chunks().flat_map(move |chunk| {
            let (start, end) = (next, next + chunk.valid().len());
            next = end + chunk.invalid().len();
            let valid = chunk.valid().char_indices().map(move |(at, c)| (start + at, Some(c)));
            valid.chain((next > end).then_some((end, None)))
        });
        Ok(characters.filter_map(move |(at, c)| {
            Some((at, c.filter(|&c| !replace_controls || c >= ' ').or(self.replacement)?))
        }))
    }
}

fn write_character(c: char, encoding: &str, out: &mut StringsBuilder) -> Result<()> {
    match encoding {
        "UTF-8" => out.write(c.encode_utf8(&mut [0; 4]).as_bytes()),
        "UTF-16-BE" => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| out.write(&unit.to_be_bytes())),
        _ => out.write(&u32::from(c).to_be_bytes()),
    }
}

fn decode_shape<const OUTPUTS: usize>(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let rows = inputs[0].shape.to_shape().and_then(|shape| shape.elements().ok());
    let mut shapes = vec![PartialShape::of_rank(1); OUTPUTS];
    shapes[0] = PartialShape::new([rows.map(|rows| rows + 1)]);
    Ok(shapes)
}

fn decode<const OUTPUTS: usize>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (policy, replace_controls) = (ErrorPolicy::new(attrs)?, attrs.bool("replace_control_characters")?);
    let texts = inputs[0].as_slice::<Bytes>()?;
    let most = Shape::from([texts.iter().map(Bytes::len).sum()]);
    let (mut codes, mut offsets, mut rows) = (allocate::<i32>(&most)?, allocate::<i64>(&most)?, vec![0]);
    for text in texts {
        for (offset, c) in policy.decode(text, replace_controls)? {
            codes.push(c as i32);
            offsets.push(offset as i64);
        }
        rows.push(codes.len());
    }
    let outputs =
        [splits::to_tensor(&rows, attrs.dtype("Tsplits")?)?, Tensor::vector(codes), Tensor::vector(offsets)];
    Ok(outputs.into_iter().take(OUTPUTS).collect())
}

fn encode_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs[0].shape.with_rank(1)?;
    Ok(vec![PartialShape::new([splits::row_count(&inputs[1])?])])
}

fn encode(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (policy, encoding) = (ErrorPolicy::new(attrs)?, attrs.string("output_encoding")?);
    let (codes, rows) = (inputs[0].as_slice::<i32>()?, splits::read(inputs[1], inputs[0].len())?);
    let mut out = StringsBuilder::new([rows.len() - 1].into())?;
    for row in splits::ranges(&rows) {
        for &code in &codes[row] {
            let character = char::from_u32(code as u32);
            if character.is_none() && policy.is_strict {
                return Err(invalid!("code point {code} is no character"));
            }
            if let Some(c) = character.or(policy.replacement) {
                write_character(c, encoding, &mut out)?;
            }
        }
        out.end_string();
    }
    Ok([out.finish()?].into())
}

fn transcode(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (policy, encoding) = (ErrorPolicy::new(attrs)?, attrs.string("output_encoding")?);
    let replace_controls = attrs.bool("replace_control_characters")?;
    rewrite(inputs[0], |text, out| {
        // Unlike decoding, transcoding takes a control character for an error.
        if policy.is_strict && replace_controls && text.iter().any(|&byte| byte < b' ') {
            return Err(invalid!("{} holds a control character", excerpt(text)));
        }
        policy.decode(text, replace_controls)?.try_for_each(|(_, c)| write_character(c, encoding, out))
    })
}
