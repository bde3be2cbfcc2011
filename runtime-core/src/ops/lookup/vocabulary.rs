//! Vocabulary files: one entry of a table on each line.
//!
//! A model was trained on what TensorFlow made of the file, so its quirks hold here too. A byte order mark is
//! part of the first line, spaces count, and an empty line is an error.

use std::str::FromStr;

use crate::error::invalid;
use crate::tensor::allocate;
use crate::{Bytes, DType, Element, Result, Shape, Tensor};

/// Where on a line the key or the value is, and its type.
#[derive(Clone, Copy)]
pub(super) enum Field {
    LineNumber,
    WholeLine(DType),
    Column(usize, DType),
}

impl Field {
    /// `index` is an op's `key_index` or `value_index`.
    pub(super) fn new(index: i64, dtype: DType) -> Result<Self> {
        match (index, dtype) {
            (-2, DType::I32 | DType::I64 | DType::String) => Ok(Self::WholeLine(dtype)),
            (-2, _) => Err(invalid!("a whole line is a string or an integer, not {dtype}")),
            (-1, DType::I64) => Ok(Self::LineNumber),
            (-1, _) => Err(invalid!("a line number is int64, not {dtype}")),
            _ => match usize::try_from(index) {
                Ok(column) => Ok(Self::Column(column, dtype)),
                Err(_) => Err(invalid!("a column's index must be at least -2, not {index}")),
            },
        }
    }
}

pub(super) struct Vocabulary {
    pub(super) text: Bytes,
    /// How many lines to take. The file may have more.
    pub(super) size: Option<usize>,
    pub(super) delimiter: u8,
    /// The number of the first line.
    pub(super) offset: i64,
}

impl Vocabulary {
    /// A vector for each field, with an element for each line.
    pub(super) fn read(&self, [keys, values]: [Field; 2]) -> Result<[Tensor; 2]> {
        let count = self.lines().count();
        if let Some(empty) = self.lines().position(<[u8]>::is_empty) {
            return Err(invalid!("line {} is empty", empty + 1));
        }
        match self.size {
            Some(size) if count < size => Err(invalid!("it has {count} lines, but `vocab_size` is {size}")),
            _ if count == 0 => Err(invalid!("it has no entries")),
            _ => Ok([self.field(keys, count)?, self.field(values, count)?]),
        }
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        // A carriage return after the last line break makes no line.
        let lines = self.text.split_inclusive(|&byte| byte == b'\n').filter(|line| line != b"\r");
        lines.take(self.size.unwrap_or(usize::MAX)).map(|line| {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            line.strip_suffix(b"\r").unwrap_or(line)
        })
    }

    fn field(&self, field: Field, count: usize) -> Result<Tensor> {
        let (column, dtype) = match field {
            Field::LineNumber => {
                return self.each(None, count, |line, _| Some(self.offset.wrapping_add(line as i64)));
            }
            Field::WholeLine(dtype) => (None, dtype),
            Field::Column(column, dtype) => (Some(column), dtype),
        };
        match dtype {
            DType::String => self.each(column, count, |_, text| Some(self.text.slice_ref(text))),
            // TensorFlow adds the offset to numbers of this type alone.
            DType::I32 => self
                .each(column, count, |_, text| Some(number::<i32>(text)?.wrapping_add(self.offset as i32))),
            DType::I64 => self.each(column, count, |_, text| number::<i64>(text)),
            DType::F32 => self.each(column, count, |_, text| number::<f32>(text)),
            DType::F64 => self.each(column, count, |_, text| number::<f64>(text)),
            _ => Err(invalid!("a file cannot hold values of type {dtype}")),
        }
    }

    /// What `parse` makes of each line's index, and of its text in that column or else in all.
    fn each<T: Element>(
        &self,
        column: Option<usize>,
        count: usize,
        parse: impl Fn(usize, &[u8]) -> Option<T>,
    ) -> Result<Tensor> {
        let shape = Shape::from([count]);
        let mut elements = allocate(&shape)?;
        for (index, line) in self.lines().enumerate() {
            let mut columns = line.split(|&byte| byte == self.delimiter);
            let text = column.map_or(Some(line), |column| columns.nth(column));
            let text = text.ok_or_else(|| invalid!("line {} has too few columns", index + 1))?;
            elements.push(parse(index, text).ok_or_else(|| {
                let shown = String::from_utf8_lossy(&text[..text.len().min(60)]);
                invalid!("line {}: {shown:?} is no {}", index + 1, T::DTYPE)
            })?);
        }
        Tensor::new(shape, elements)
    }
}

fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}
