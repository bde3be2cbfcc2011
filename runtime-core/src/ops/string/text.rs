//! Letter case, white space and length.

use super::{INPUT, OUTPUT, UNIT, map, rewrite, starts_character, trim};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::{DType, Result, Tensor};

const ENCODING: &[AttrDef] = &[AttrDef::choice("encoding", &["", "utf-8"]).or(|| "".into())];

pub(super) static LOWER: OpDef = OpDef::new("StringLower", same_shape, |attrs, inputs| {
    change_case(attrs, inputs[0], <[u8]>::make_ascii_lowercase, str::to_lowercase)
})
.with_inputs(INPUT)
.with_outputs(OUTPUT)
.with_attrs(ENCODING);

pub(super) static UPPER: OpDef = OpDef::new("StringUpper", same_shape, |attrs, inputs| {
    change_case(attrs, inputs[0], <[u8]>::make_ascii_uppercase, str::to_uppercase)
})
.with_inputs(INPUT)
.with_outputs(OUTPUT)
.with_attrs(ENCODING);

pub(super) static STRIP: OpDef =
    OpDef::new("StringStrip", same_shape, |_, inputs| map(inputs[0], |text| Ok(text.slice_ref(trim(text)))))
        .with_inputs(INPUT)
        .with_outputs(OUTPUT);

pub(super) static LENGTH: OpDef = OpDef::new("StringLength", same_shape, length)
    .with_inputs(INPUT)
    .with_outputs(&[Arg::fixed("output", DType::I32)])
    .with_attrs(&[UNIT]);

fn change_case(
    attrs: &Attrs,
    input: &Tensor,
    ascii: fn(&mut [u8]),
    unicode: fn(&str) -> String,
) -> Result<Outputs<Tensor>> {
    if attrs.string("encoding")? == "utf-8" {
        // TensorFlow hands ICU a C string, so the text ends at its first NUL.
        return rewrite(input, |text, out| {
            let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
            out.write(unicode(&String::from_utf8_lossy(text)).as_bytes())
        });
    }
    let mut copy = Vec::new();
    rewrite(input, |text, out| {
        text.clone_into(&mut copy);
        ascii(&mut copy);
        out.write(&copy)
    })
}

fn length(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let in_bytes = attrs.string("unit")? == "BYTE";
    map(inputs[0], |text| {
        let length =
            if in_bytes { text.len() } else { text.iter().filter(|&&byte| starts_character(byte)).count() };
        i32::try_from(length).map_err(|_| invalid!("a length of {length} overflows int32"))
    })
}
