//! The protobuf wire format, read in place.
//!
//! Generated decoders copy every string and build a map for every record. Parsing records is the
//! inner loop of every input pipeline, so it walks the bytes instead.

use crate::{Error, ErrorKind};

/// Why bytes could not be decoded. Small and `Copy`, to keep results in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Malformed {
    Cut,
    LongVarint,
    BadTag,
    WrongWireType,
    NameNotUtf8,
    NoKnownField,
}

impl From<Malformed> for Error {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        let reason = match malformed {
            Malformed::Cut => "a field runs past the end of its message",
            Malformed::LongVarint => "an integer is longer than 10 bytes",
            Malformed::BadTag => "a field has an invalid tag",
            Malformed::WrongWireType => "a field has the wrong wire type",
            Malformed::NameNotUtf8 => "a feature's name is not UTF-8",
            Malformed::NoKnownField => "it holds only fields of some other message",
        };
        Error::new(ErrorKind::Invalid, format!("not an Example: {reason}"))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Varint(u64),
    Fixed64,
    Delimited(&'a [u8]),
    Fixed32([u8; 4]),
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn delimited(self) -> Result<&'a [u8], Malformed> {
        match self {
            Self::Delimited(bytes) => Ok(bytes),
            _ => Err(Malformed::WrongWireType),
        }
    }
}

/// Takes the next field's number and value off the front of `message`.
#[inline(always)]
pub(super) fn next_field<'a>(message: &mut &'a [u8]) -> Result<Option<(u64, Value<'a>)>, Malformed> {
    if message.is_empty() {
        return Ok(None);
    }
    let tag = varint(message)?;
    let value = match tag & 7 {
        _ if tag >> 3 == 0 => return Err(Malformed::BadTag),
        0 => Value::Varint(varint(message)?),
        1 => message.split_off(..8).map(|_| Value::Fixed64).ok_or(Malformed::Cut)?,
        2 => {
            let length = usize::try_from(varint(message)?).map_err(|_| Malformed::Cut)?;
            Value::Delimited(message.split_off(..length).ok_or(Malformed::Cut)?)
        }
        5 => {
            let (bytes, rest) = message.split_first_chunk().ok_or(Malformed::Cut)?;
            *message = rest;
            Value::Fixed32(*bytes)
        }
        _ => return Err(Malformed::BadTag),
    };
    Ok(Some((tag >> 3, value)))
}

/// Visits each value of the field `number`, skipping other fields.
#[inline(always)]
pub(super) fn for_each<'a, E: From<Malformed>>(
    mut message: &'a [u8],
    number: u64,
    mut visit: impl FnMut(Value<'a>) -> Result<(), E>,
) -> Result<(), E> {
    while let Some((found, value)) = next_field(&mut message)? {
        if found == number {
            visit(value)?;
        }
    }
    Ok(())
}

#[inline(always)]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(Malformed::Cut)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed::LongVarint)
}

pub(super) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn put_delimited(out: &mut Vec<u8>, number: u64, body: &[u8]) {
    put_varint(out, number << 3 | 2);
    put_varint(out, body.len() as u64);
    out.extend_from_slice(body);
}
