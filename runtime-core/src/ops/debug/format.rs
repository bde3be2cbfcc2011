//! `StringFormat`, which makes the text of `tf.print` and `tf.strings.format`.

use super::summary::summarize;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs};
use crate::{Bytes, DType, PartialShape, Result, Tensor};

pub(super) static STRING_FORMAT: OpDef =
    OpDef::new("StringFormat", |_, _| Ok(vec![PartialShape::scalar()]), format)
        .with_inputs(&[Arg::list("inputs", "T")])
        .with_outputs(&[Arg::fixed("output", DType::String)])
        .with_attrs(&[
            AttrDef::new("T", AttrKind::Types(DType::ALL)),
            AttrDef::new("template", AttrKind::String).or(|| "%s".into()),
            AttrDef::new("placeholder", AttrKind::String).or(|| "%s".into()),
            AttrDef::int("summarize").or(|| 3_i64.into()),
        ]);

fn format(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let pieces: Vec<_> = attrs.string("template")?.split(attrs.string("placeholder")?).collect();
    if pieces.len() != inputs.len() + 1 {
        return Err(invalid!(
            "the template has {} placeholders for {} inputs",
            pieces.len() - 1,
            inputs.len()
        ));
    }
    let mut text = pieces[0].as_bytes().to_vec();
    for (input, piece) in inputs.iter().zip(&pieces[1..]) {
        summarize(input, attrs.int("summarize")?, &mut text)?;
        text.extend(piece.as_bytes());
    }
    Ok([Tensor::scalar(Bytes::from(text))].into())
}
