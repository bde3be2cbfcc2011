//! `tf.print`, and TensorFlow 1's `tf.Print`.
//!
//! Whatever stream or file a model names, the text goes to stderr or the log. Stdout carries results, and a
//! model may not write files.

use std::io::{self, Write};

use super::summary::summarize;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, same_shape};
use crate::{Bytes, DType, Result, Tensor};

pub(super) static PRINT_V2: OpDef = OpDef::new("PrintV2", |_, _| Ok(Vec::new()), print_text)
    .with_inputs(&[Arg::fixed("input", DType::String)])
    .with_attrs(&[
        AttrDef::new("output_stream", AttrKind::String).or(|| "stderr".into()),
        AttrDef::new("end", AttrKind::String).or(|| "\n".into()),
    ])
    .stateful();

pub(super) static PRINT: OpDef = OpDef::new("Print", same_shape, print_tensors)
    .with_inputs(&[Arg::typed("input", "T"), Arg::list("data", "U")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[
        AttrDef::dtype("T", DType::ALL),
        AttrDef::new("U", AttrKind::Types(DType::ALL)),
        AttrDef::new("message", AttrKind::String).or(|| "".into()),
        AttrDef::int("first_n").or(|| (-1_i64).into()),
        AttrDef::int("summarize").or(|| 3_i64.into()),
    ])
    .with_gradient(|_, op| op.each(|input| Ok(op.gradients[0].clone().filter(|_| input == 0))))
    .stateful();

fn print_text(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let text = inputs[0].to_scalar::<Bytes>()?;
    match attrs.string("output_stream")? {
        "log(info)" => tracing::info!("{}", printable(&text)),
        "log(warning)" => tracing::warn!("{}", printable(&text)),
        "log(error)" => tracing::error!("{}", printable(&text)),
        _ => to_stderr(&[&text, attrs.string("end")?.as_bytes()].concat()),
    }
    Ok(Outputs::new())
}

fn print_tensors(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let mut text = attrs.string("message")?.as_bytes().to_vec();
    for tensor in &inputs[1..] {
        summarize(tensor, attrs.int("summarize")?, &mut text)?;
    }
    // A kernel does not count its runs. A message that is meant for the first few would flood stderr, so it
    // goes to the log, at a level that is off by default.
    match attrs.int("first_n")? {
        ..0 => to_stderr(&[&text[..], b"\n"].concat()),
        0 => {}
        1.. => tracing::debug!("{}", printable(&text)),
    }
    Ok([inputs[0].clone()].into())
}

fn to_stderr(text: &[u8]) {
    // A closed stderr must not fail the run.
    let _ = io::stderr().write_all(printable(text).as_bytes());
}

/// The text may come from a request, and must not steer the terminal.
fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}")
}
