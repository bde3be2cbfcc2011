//! Base64 in the URL-safe alphabet.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::{self, GeneralPurpose, NO_PAD};

use super::{INPUT, OUTPUT, excerpt, rewrite};
use crate::error::invalid;
use crate::op::{AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::{Result, Tensor};

pub(super) static ENCODE: OpDef = OpDef::new("EncodeBase64", same_shape, encode)
    .with_inputs(INPUT)
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::flag("pad")]);

pub(super) static DECODE: OpDef =
    OpDef::new("DecodeBase64", same_shape, decode).with_inputs(INPUT).with_outputs(OUTPUT);

/// TensorFlow ignores the spare bits of the last character.
const DECODER: GeneralPurpose = GeneralPurpose::new(&URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));

fn encode(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let engine =
        if attrs.bool("pad")? { general_purpose::URL_SAFE } else { general_purpose::URL_SAFE_NO_PAD };
    rewrite(inputs[0], |bytes, out| out.write(engine.encode(bytes).as_bytes()))
}

fn decode(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    rewrite(inputs[0], |text, out| {
        // Padding is optional, but if it is there it must be complete.
        let digits = match text {
            [digits @ .., b'=', b'='] | [digits @ .., b'='] if text.len().is_multiple_of(4) => digits,
            _ => text,
        };
        let bytes = DECODER.decode(digits).map_err(|error| {
            invalid!("{} is not URL-safe base64, which has - and _ for + and /: {error}", excerpt(text))
        })?;
        out.write(&bytes)
    })
}
