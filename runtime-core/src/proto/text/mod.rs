//! Translates the text format of protocol buffers to the binary one.

mod scanner;
mod schema;

use prost::encoding::{WireType, encode_key, encode_varint};

use self::scanner::Scanner;
use self::schema::{Kind, Schema};
use crate::Result;
use crate::error::invalid;
use crate::nesting::Depth;

/// `full_name` is TensorFlow's name for the message.
pub(super) fn to_wire(full_name: &str, text: &[u8], depth: Depth) -> Result<Vec<u8>> {
    let schema = match full_name {
        "tensorflow.GraphDef" => &schema::GRAPH,
        "tensorflow.SavedModel" => &schema::SAVED_MODEL,
        _ => return Err(invalid!("{full_name} cannot be read from text")),
    };
    let (mut scanner, mut wire) = (Scanner::new(text), Vec::new());
    while scanner.peek().is_some() {
        field(&mut scanner, schema, depth, &mut wire)?;
    }
    Ok(wire)
}

/// `name: value`, `name { .. }` or `name: [..]`.
fn field(scanner: &mut Scanner<'_>, schema: &Schema, depth: Depth, wire: &mut Vec<u8>) -> Result<()> {
    let is_bracketed = scanner.eat(b'[');
    let name = scanner.word("a field's name")?;
    if is_bracketed {
        scanner.expect(b']')?;
    }
    let known = schema.fields.iter().find(|field| field.0 == name).map(|&(_, number, kind)| (number, kind));
    if known.is_none() && schema.skipped.is_some_and(|skipped| !skipped.contains(&name)) {
        return Err(scanner.error(format!("there is no field `{name}` here")));
    }
    scanner.eat(b':');
    let mut item = |scanner: &mut Scanner<'_>| match known {
        Some((number, kind)) => value(scanner, number, kind, depth, wire),
        None if scanner.is_at_string() => scanner.string().map(drop),
        None if matches!(scanner.peek(), Some(b'{' | b'<')) => {
            message(scanner, &schema::SKIPPED, depth).map(drop)
        }
        None => scanner.word("a value").map(drop),
    };
    if !scanner.eat(b'[') {
        item(scanner)?;
    } else if !scanner.eat(b']') {
        item(scanner)?;
        while scanner.eat(b',') {
            item(scanner)?;
        }
        scanner.expect(b']')?;
    }
    if !scanner.eat(b',') {
        scanner.eat(b';');
    }
    Ok(())
}

fn message(scanner: &mut Scanner<'_>, schema: &Schema, depth: Depth) -> Result<Vec<u8>> {
    let depth = depth.deeper("messages").map_err(|error| scanner.error(error))?;
    let close = if scanner.eat(b'<') { b'>' } else { scanner.expect(b'{').map(|()| b'}')? };
    depth.enter(|| {
        let mut wire = Vec::new();
        while !scanner.eat(close) {
            field(scanner, schema, depth, &mut wire)?;
        }
        Ok(wire)
    })
}

fn value(scanner: &mut Scanner<'_>, number: u32, kind: Kind, depth: Depth, wire: &mut Vec<u8>) -> Result<()> {
    use prost::encoding::{double, float, sint64, uint64};
    let mut delimited = |bytes: Vec<u8>| {
        encode_key(number, WireType::LengthDelimited, wire);
        encode_varint(bytes.len() as u64, wire);
        wire.extend(bytes);
    };
    match kind {
        Kind::Message(schema) => delimited(message(scanner, schema, depth)?),
        Kind::Bytes => delimited(scanner.string()?),
        Kind::Int => uint64::encode(number, &scalar(scanner, "an integer", integer)?, wire),
        Kind::ZigZag => sint64::encode(number, &scalar(scanner, "an integer", integer)?.cast_signed(), wire),
        Kind::TypeSpecClass => {
            let word = scanner.word("a TypeSpecClass")?;
            uint64::encode(number, &integer(word).unwrap_or_else(|| schema::type_spec_class(word)), wire);
        }
        Kind::Bool => uint64::encode(number, &scalar(scanner, "true or false", boolean)?, wire),
        Kind::Float => float::encode(number, &scalar(scanner, "a number", real)?, wire),
        Kind::Double => double::encode(number, &scalar(scanner, "a number", real)?, wire),
        Kind::DataType => {
            let code =
                scalar(scanner, "a DataType", |word| schema::data_type(word).or_else(|| integer(word)))?;
            uint64::encode(number, &code, wire);
        }
    }
    Ok(())
}

fn scalar<T>(scanner: &mut Scanner<'_>, what: &str, parse: fn(&str) -> Option<T>) -> Result<T> {
    let word = scanner.word(what)?;
    parse(word).ok_or_else(|| scanner.error(format!("expected {what}, but found `{word}`")))
}

/// A negative number comes in two's complement.
fn integer(word: &str) -> Option<u64> {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let magnitude = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16).ok()?,
        [b'0', ..] => u64::from_str_radix(digits, 8).ok()?,
        _ => digits.parse().ok()?,
    };
    if digits == word {
        Some(magnitude)
    } else {
        0_i64.checked_sub_unsigned(magnitude).map(i64::cast_unsigned)
    }
}

fn boolean(word: &str) -> Option<u64> {
    match word {
        "false" | "False" | "f" | "0" => Some(0),
        "true" | "True" | "t" | "1" => Some(1),
        _ => None,
    }
}

fn real<T: std::str::FromStr>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}
