//! Tensors as TensorFlow Serving writes them in JSON: nested lists, with `{"b64": "..."}` for bytes, and with
//! `NaN`, `Infinity` and `-Infinity` as bare words.

mod read;
mod write;

use jiter::{Jiter, JiterError};
use tensorweir_runtime_core::{DType, Error, ErrorKind, Result, Tensor};

pub(crate) use self::read::{TensorReader, read_bytes};
pub(crate) use self::write::{write_float, write_part, write_text};
use crate::error::Failure;

/// Reads a whole text as one tensor.
///
/// # Errors
/// If it is not JSON, if its lists differ in length, or if `dtype` cannot hold one of its values.
pub fn parse(text: &[u8], dtype: DType) -> Result<Tensor> {
    let read = || {
        let (mut json, mut reader) = (parser(text), TensorReader::new(dtype, usize::MAX));
        reader.read(&mut json)?;
        json.finish()?;
        reader.into_only()
    };
    read().map_err(|failure| Error::new(ErrorKind::Invalid, failure.message))
}

pub(crate) fn parser(text: &[u8]) -> Jiter<'_> {
    // PowerShell and some editors start a file with a byte-order mark.
    Jiter::new(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)).with_allow_inf_nan()
}

/// Calls `visit` with each key of the object that comes next. It must read or skip the key's value.
pub(crate) fn each_member<'a>(
    json: &mut Jiter<'a>,
    mut visit: impl FnMut(&str, &mut Jiter<'a>) -> crate::error::Result<()>,
) -> crate::error::Result<()> {
    let mut key = json.next_object()?.map(str::to_owned);
    while let Some(name) = key {
        visit(&name, json)?;
        key = json.next_key()?.map(str::to_owned);
    }
    Ok(())
}

/// Calls `visit` for each item of the list that comes next, which it must read, and gives their number.
pub(crate) fn each_item<'a>(
    json: &mut Jiter<'a>,
    mut visit: impl FnMut(usize, &mut Jiter<'a>) -> crate::error::Result<()>,
) -> crate::error::Result<usize> {
    let (mut next, mut count) = (json.next_array()?, 0);
    while next.is_some() {
        visit(count, json)?;
        (next, count) = (json.array_step()?, count + 1);
    }
    Ok(count)
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::invalid(format!("unexpected JSON: {}", error.error_type))
    }
}
