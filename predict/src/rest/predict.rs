//! `:predict`, in row form (`instances`) and in column form (`inputs`).

use jiter::{Jiter, Peek};
use tensorweir_runtime_core::model::Port;
use tensorweir_runtime_core::{DType, Tensor};

use super::members;
use crate::call::{Call, convert, size_of_tensors};
use crate::catalog::Wanted;
use crate::error::{Failure, Result};
use crate::json::{TensorReader, each_item, each_member, parser, write_part, write_text};
use crate::signature::position;

/// How a request gives its inputs, with their text. The reply takes the same form.
#[derive(Clone, Copy)]
pub(crate) enum Form<'a> {
    Rows(&'a [u8]),
    Columns(&'a [u8]),
}

pub(super) async fn answer(call: &mut Call, wanted: Wanted<'_>, body: &[u8]) -> Result<Vec<u8>> {
    let (signature, form) = convert(body.len(), || split(body))?;
    let servable = call.route(wanted, &signature)?;
    let inputs = convert(body.len(), || read(form, &servable.signature().inputs, call.limit()))?;
    call.hold(size_of_tensors(&inputs))?;
    let outputs = call.run(&servable, inputs, &[]).await?;
    convert(size_of_tensors(&outputs), || write(form, &outputs))
}

/// The name of the signature, and the inputs.
pub(crate) fn split(body: &[u8]) -> Result<(String, Form<'_>)> {
    match members(body, ["instances", "inputs"])? {
        (signature, [Some(rows), None]) => Ok((signature, Form::Rows(rows))),
        (signature, [None, Some(columns)]) => Ok((signature, Form::Columns(columns))),
        _ => Err(Failure::invalid("the body must have either `instances` or `inputs`")),
    }
}

/// The tensor of each port that is given, with the port's position.
pub(crate) fn read(form: Form<'_>, ports: &[Port], limit: usize) -> Result<Vec<(usize, Tensor)>> {
    // A port without a type blocks its signature, which the run then says.
    let reader = |port: &Port| TensorReader::new(port.dtype.unwrap_or(DType::F32), limit);
    let mut readers: Vec<_> = ports.iter().map(reader).collect();
    let count = match form {
        Form::Columns(text) => read_record(&mut parser(text), ports, &mut readers, 0).map(|()| 1)?,
        Form::Rows(text) if parser(text).peek()? != Peek::Array => {
            return Err(Failure::invalid("`instances` must be a list"));
        }
        Form::Rows(text) => each_item(&mut parser(text), |row, json| {
            read_record(json, ports, &mut readers, row)
                .map_err(|failure| failure.context(format_args!("instance {row}")))
        })?,
    };
    if count == 0 {
        return Err(Failure::invalid("`instances` is empty"));
    }
    let given = readers.into_iter().enumerate().filter(|(_, reader)| reader.len() > 0);
    let finish = |(port, reader): (usize, TensorReader)| match form {
        _ if reader.len() < count => {
            Err(Failure::invalid(format!("input `{}` is not in every instance", ports[port].name)))
        }
        Form::Rows(_) => Ok((port, reader.into_rows()?)),
        Form::Columns(_) => Ok((port, reader.into_only()?)),
    };
    given.map(finish).collect()
}

/// Reads an object with a member for each input or, if there is one input, just its value.
fn read_record(json: &mut Jiter<'_>, ports: &[Port], readers: &mut [TensorReader], row: usize) -> Result<()> {
    let mut read = |port: usize, json: &mut Jiter<'_>| {
        let read = if readers[port].len() > row {
            Err(Failure::invalid("it is given twice"))
        } else {
            readers[port].read(json)
        };
        read.map_err(|failure| failure.context(format_args!("input `{}`", ports[port].name)))
    };
    let is_object = json.peek()? == Peek::Object;
    let is_base64 = is_object
        && json.clone().next_object()? == Some("b64")
        && ports.iter().all(|port| port.name != "b64");
    match ports {
        _ if is_object && !is_base64 => {
            each_member(json, |name, json| read(position("input", ports, name)?, json))
        }
        [_] => read(0, json),
        _ => {
            let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
            Err(Failure::invalid(format!("expected an object with the inputs {}", names.join(", "))))
        }
    }
}

pub(crate) fn write(form: Form<'_>, outputs: &[(&str, Tensor)]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    if let Form::Columns(_) = form {
        out.extend(br#"{"outputs":"#);
        write_record(&mut out, outputs, None)?;
        out.push(b'}');
        return Ok(out);
    }
    let rows_of = |value: &Tensor| value.shape().dims().first().copied();
    let rows = outputs.first().and_then(|(_, value)| rows_of(value));
    if let Some((name, value)) = outputs.iter().find(|(_, value)| rows.is_none() || rows_of(value) != rows) {
        let shape = value.shape();
        let message =
            format!("output `{name}` is {shape}, which has no row for each instance; send `inputs` instead");
        return Err(Failure::invalid(message));
    }
    out.extend(br#"{"predictions":["#);
    for row in 0..rows.unwrap_or(0) {
        if row > 0 {
            out.push(b',');
        }
        write_record(&mut out, outputs, Some(row))?;
    }
    out.extend(b"]}");
    Ok(out)
}

/// An only output goes without its name.
fn write_record(out: &mut Vec<u8>, outputs: &[(&str, Tensor)], row: Option<usize>) -> Result<()> {
    if let [(name, value)] = outputs {
        return write_part(out, name, value, row);
    }
    out.push(b'{');
    for (index, (name, value)) in outputs.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(out, name);
        out.push(b':');
        write_part(out, name, value, row)?;
    }
    out.push(b'}');
    Ok(())
}
