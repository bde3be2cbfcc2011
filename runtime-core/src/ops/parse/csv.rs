//! `DecodeCSV`. Each string is one record. TensorFlow refuses stray quotes, which CSV libraries let pass.

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, AttrValue, Attrs, OpDef, Outputs, Spec};
use crate::ops::string::FromText;
use crate::tensor::{allocate, dispatch};
use crate::{Bytes, DType, Element, PartialShape, Result, Shape, Tensor};

const TYPES: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64, DType::String];

pub(super) static DECODE_CSV: OpDef = OpDef::new("DecodeCSV", shape, kernel)
    .with_inputs(&[Arg::fixed("records", DType::String), Arg::list("record_defaults", "OUT_TYPE")])
    .with_outputs(&[Arg::list("output", "OUT_TYPE")])
    .with_attrs(&[
        AttrDef::new("OUT_TYPE", AttrKind::Types(TYPES)),
        AttrDef::new("field_delim", AttrKind::String).or(|| ",".into()),
        AttrDef::flag("use_quote_delim").or(|| true.into()),
        AttrDef::new("na_value", AttrKind::String).or(|| "".into()),
        AttrDef::ints("select_cols").or(|| AttrValue::Ints(Vec::new())),
    ]);

struct Dialect<'a> {
    delimiter: u8,
    has_quotes: bool,
    /// The columns to keep, in order. None means all.
    selected: &'a [i64],
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs[0].shape.clone(); inputs.len() - 1])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (records, defaults) = (inputs[0], &inputs[1..]);
    let (dialect, width) = (Dialect::new(attrs, defaults.len())?, defaults.len());
    let mut fields = allocate::<Bytes>(&[records.len(), width].into())?;
    for (index, record) in records.as_slice::<Bytes>()?.iter().enumerate() {
        dialect
            .split(record, width, &mut fields)
            .map_err(|error| error.context(format!("record {index}")))?;
    }
    let missing = attrs.string("na_value")?.as_bytes();
    let decode = |(index, default): (usize, &&Tensor)| {
        let fields = fields.iter().skip(index).step_by(width);
        let fields = fields.map(|field| Some(field).filter(|&field| !field.is_empty() && field != missing));
        match default.dtype() {
            DType::String => column(fields, default, records.shape(), |field| Ok(field.clone())),
            number => dispatch!(@match number, T => {
                column(fields, default, records.shape(), |field| T::from_text(field))
            }, [F32 f32, F64 f64, I32 i32, I64 i64,] other),
        }
        .map_err(|error| error.context(format!("field {index}")))
    };
    defaults.iter().enumerate().map(decode).collect()
}

fn column<'a, T: Element>(
    fields: impl Iterator<Item = Option<&'a Bytes>>,
    default: &Tensor,
    shape: &Shape,
    parse: impl Fn(&Bytes) -> Result<T>,
) -> Result<Tensor> {
    if default.len() > 1 || default.shape().rank() > 1 {
        return Err(invalid!("its default must be one value or none, not shape {}", default.shape()));
    }
    let (default, mut out) = (default.as_slice::<T>()?.first(), allocate(shape)?);
    for (index, field) in fields.enumerate() {
        let value = match field {
            Some(field) => parse(field),
            None => default.cloned().ok_or_else(|| invalid!("it is missing and has no default")),
        };
        out.push(value.map_err(|error| error.context(format!("record {index}")))?);
    }
    Tensor::new(shape.clone(), out)
}

impl<'a> Dialect<'a> {
    fn new(attrs: &'a Attrs, width: usize) -> Result<Self> {
        let &[delimiter] = attrs.string("field_delim")?.as_bytes() else {
            return Err(invalid!("`field_delim` must be one byte"));
        };
        let selected = attrs.ints("select_cols")?;
        if selected.first().is_some_and(|&first| first < 0 || selected.len() != width)
            || !selected.is_sorted_by(|a, b| a < b)
        {
            return Err(invalid!("`select_cols` must be {width} columns in rising order, not {selected:?}"));
        }
        Ok(Self { delimiter, has_quotes: attrs.bool("use_quote_delim")?, selected })
    }

    /// Appends the record's `width` selected fields.
    fn split(&self, record: &Bytes, width: usize, out: &mut Vec<Bytes>) -> Result<()> {
        let (mut rest, mut column, mut found) = (record.as_ref(), 0, 0);
        // What follows the last selected field is not read.
        while self.selected.is_empty() || found < width {
            // Line ends are skipped where a field would start.
            let is_last_and_empty = rest.is_empty() && record.last() == Some(&self.delimiter);
            rest = &rest[rest.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
            if rest.is_empty() && !is_last_and_empty {
                break;
            }
            let field = match rest {
                [b'"', ..] if self.has_quotes => self.quoted(&mut rest)?,
                _ => record.slice_ref(self.unquoted(&mut rest)?),
            };
            if self.selected.is_empty() || self.selected[found] == column {
                out.extend((found < width).then_some(field));
                found += 1;
            }
            if is_last_and_empty {
                break;
            }
            column += 1;
        }
        if found == width { Ok(()) } else { Err(invalid!("it has {found} fields, not {width}")) }
    }

    /// Takes a field and its delimiter off `rest`.
    fn unquoted<'r>(&self, rest: &mut &'r [u8]) -> Result<&'r [u8]> {
        let field = rest.split(|&byte| byte == self.delimiter).next().unwrap_or_default();
        if field.iter().any(|&byte| byte == b'\r' || byte == b'\n' || (self.has_quotes && byte == b'"')) {
            return Err(invalid!("a field that holds a quote or a line end must be quoted"));
        }
        *rest = rest.get(field.len() + 1..).unwrap_or_default();
        Ok(field)
    }

    /// As [`unquoted`](Self::unquoted), at an opening quote.
    fn quoted(&self, rest: &mut &[u8]) -> Result<Bytes> {
        let (mut field, mut inside) = (Vec::new(), &rest[1..]);
        loop {
            inside = match inside {
                [] => return Err(invalid!("a quoted field is not closed")),
                [b'"', after @ ..] if after.first().is_none_or(|&next| next == self.delimiter) => {
                    *rest = after.get(1..).unwrap_or_default();
                    return Ok(field.into());
                }
                [b'"', b'"', after @ ..] => {
                    field.push(b'"');
                    after
                }
                [b'"', ..] => return Err(invalid!("a quote inside a quoted field must be doubled")),
                [byte, after @ ..] => {
                    field.push(*byte);
                    after
                }
            };
        }
    }
}
