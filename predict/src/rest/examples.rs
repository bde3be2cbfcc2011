//! `:classify` and `:regress`, whose `Example`s are JSON objects.

use bytes::Bytes;
use jiter::{Jiter, NumberAny, NumberInt, Peek};
use tensorweir_runtime_core::example::ExampleBuilder;

use super::members;
use crate::call::{Call, convert};
use crate::catalog::Wanted;
use crate::error::{Failure, Result};
use crate::examples;
use crate::json::{each_item, each_member, parser, read_bytes, write_float, write_text};

pub(super) async fn classify(call: &mut Call, wanted: Wanted<'_>, body: &[u8]) -> Result<Vec<u8>> {
    let (signature, examples) = convert(body.len(), || read(body, call.limit()))?;
    let servable = call.route(wanted, &signature)?;
    Ok(results(examples::classify(call, &servable, examples).await?, |out, classes| {
        write_list(out, classes, |out, (label, score)| {
            out.push(b'[');
            write_text(out, &label);
            out.push(b',');
            write_float(out, score);
            out.push(b']');
        });
    }))
}

pub(super) async fn regress(call: &mut Call, wanted: Wanted<'_>, body: &[u8]) -> Result<Vec<u8>> {
    let (signature, examples) = convert(body.len(), || read(body, call.limit()))?;
    let servable = call.route(wanted, &signature)?;
    Ok(results(examples::regress(call, &servable, examples).await?, write_float))
}

/// The name of the signature, and the serialized examples.
pub(crate) fn read(body: &[u8], limit: usize) -> Result<(String, Vec<Bytes>)> {
    let (signature, [list, context]) = members(body, ["examples", "context"])?;
    let list = list.ok_or_else(|| Failure::invalid("the body must have `examples`"))?;
    let context = context.map(|text| read_example(&mut parser(text))).transpose();
    let context = context.map_err(|failure| failure.context("`context`"))?.unwrap_or_default();
    let mut examples = Vec::new();
    each_item(&mut parser(list), |index, json| {
        if size_of_val(examples.as_slice()) > limit {
            return Err(Failure::too_large(limit));
        }
        examples
            .push(read_example(json).map_err(|failure| failure.context(format_args!("example {index}")))?);
        Ok(())
    })?;
    Ok((signature, examples::with_context(examples, &context, limit)?))
}

fn read_example(json: &mut Jiter<'_>) -> Result<Bytes> {
    let mut example = ExampleBuilder::new();
    each_member(json, |name, json| {
        let mut values = Values::default();
        let read = match json.peek()? {
            Peek::Array => each_item(json, |_, json| values.read(json)).map(drop),
            _ => values.read(json),
        };
        let added = read.and_then(|()| values.add_to(std::mem::take(&mut example), name));
        example = added.map_err(|failure| failure.context(format_args!("feature `{name:.200}`")))?;
        Ok(())
    })?;
    Ok(example.encode())
}

/// The values of one feature. JSON tells its type only by how they are written: `1` is an integer, `1.0` a float.
#[derive(Default)]
struct Values {
    strings: Vec<Bytes>,
    /// Every number, in case one of them is a float.
    floats: Vec<f32>,
    integers: Vec<i64>,
}

impl Values {
    fn read(&mut self, json: &mut Jiter<'_>) -> Result<()> {
        if matches!(json.peek()?, Peek::String | Peek::Object) {
            self.strings.push(read_bytes(json)?);
            return Ok(());
        }
        let number = json.next_number()?;
        if let NumberAny::Int(NumberInt::Int(value)) = number {
            self.integers.push(value);
        }
        self.floats.push(f64::from(number) as f32);
        Ok(())
    }

    fn add_to(self, example: ExampleBuilder, name: &str) -> Result<ExampleBuilder> {
        match (self.strings.is_empty(), self.floats.is_empty()) {
            // An empty list has no type, and parses as a feature that is left out.
            (true, true) => Ok(example),
            (false, true) => Ok(example.bytes(name, self.strings)),
            (true, false) if self.integers.len() == self.floats.len() => {
                Ok(example.int64s(name, self.integers))
            }
            (true, false) => Ok(example.floats(name, self.floats)),
            (false, false) => Err(Failure::invalid("it has both numbers and strings")),
        }
    }
}

fn results<T>(items: Vec<T>, write: impl Fn(&mut Vec<u8>, T)) -> Vec<u8> {
    let mut out = br#"{"results":"#.to_vec();
    write_list(&mut out, items, write);
    out.push(b'}');
    out
}

fn write_list<T>(out: &mut Vec<u8>, items: Vec<T>, write: impl Fn(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}
