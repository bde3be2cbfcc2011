//! Element types and shapes as TensorFlow stores them.

use crate::error::{corrupt, invalid};
use crate::{DType, Error, ErrorKind, PartialShape, Result, Shape};

/// The values of the enum `DataType` that have a [`DType`].
const DTYPES: [(i32, DType); 18] = [
    (1, DType::F32),
    (2, DType::F64),
    (3, DType::I32),
    (4, DType::U8),
    (5, DType::I16),
    (6, DType::I8),
    (7, DType::String),
    (8, DType::C64),
    (9, DType::I64),
    (10, DType::Bool),
    (14, DType::BF16),
    (17, DType::U16),
    (18, DType::C128),
    (19, DType::F16),
    (20, DType::Resource),
    (21, DType::Variant),
    (22, DType::U32),
    (23, DType::U64),
];
/// Added to a type, this gives that of a reference to a variable of TensorFlow 1.
const REFERENCE: i32 = 100;
const MAX_RANK: usize = 254;

/// A reference has the type of what it refers to.
fn plain(code: i32) -> i32 {
    if code > REFERENCE { code - REFERENCE } else { code }
}

pub(crate) fn decode_dtype(code: i32) -> Result<DType> {
    DTYPES.iter().find(|(known, _)| *known == plain(code)).map(|&(_, dtype)| dtype).ok_or_else(|| {
        let message = match foreign_name(code) {
            Some(name) => format!("the type {name} is not supported"),
            None => format!("an unknown type (DataType {code}) is not supported"),
        };
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// TensorFlow's name for a `DataType` that has no [`DType`].
pub(super) fn foreign_name(code: i32) -> Option<&'static str> {
    Some(match plain(code) {
        11 => "qint8",
        12 => "quint8",
        13 => "qint32",
        15 => "qint16",
        16 => "quint16",
        24 => "float8_e5m2",
        25 => "float8_e4m3fn",
        26 => "float8_e4m3fnuz",
        27 => "float8_e4m3b11fnuz",
        28 => "float8_e5m2fnuz",
        29 => "int4",
        30 => "uint4",
        31 => "int2",
        32 => "uint2",
        _ => return None,
    })
}

pub(crate) fn encode_dtype(dtype: DType) -> Result<i32> {
    let found = DTYPES.iter().find(|(_, known)| *known == dtype);
    found.map(|&(code, _)| code).ok_or_else(|| invalid!("TensorFlow has no type {dtype}"))
}

/// `TensorShapeProto`. The default is a scalar's.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    dims: Vec<Dim>,
    #[prost(bool, tag = "3")]
    unknown_rank: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Dim {
    /// -1 if it is unknown.
    #[prost(int64, tag = "1")]
    size: i64,
}

impl TensorShape {
    pub(crate) fn to_partial(&self) -> Result<PartialShape> {
        if self.unknown_rank {
            return Ok(PartialShape::unknown());
        }
        if self.dims.len() > MAX_RANK {
            return Err(corrupt!("a shape has {} axes, and the limit is {MAX_RANK}", self.dims.len()));
        }
        let length = |&Dim { size }| match size {
            -1 => Ok(None),
            _ => usize::try_from(size).map(Some).map_err(|_| corrupt!("an axis has the length {size}")),
        };
        Ok(PartialShape::new(self.dims.iter().map(length).collect::<Result<Vec<_>>>()?))
    }

    pub(crate) fn to_shape(&self) -> Result<Shape> {
        let partial = self.to_partial()?;
        partial.to_shape().ok_or_else(|| corrupt!("the shape {partial} is not fully known"))
    }
}

impl From<&Shape> for TensorShape {
    fn from(shape: &Shape) -> Self {
        let dims = shape.dims().iter().map(|&size| Dim { size: size as i64 }).collect();
        Self { dims, unknown_rank: false }
    }
}

impl From<&PartialShape> for TensorShape {
    fn from(shape: &PartialShape) -> Self {
        let dim = |size: &Option<usize>| Dim { size: size.map_or(-1, |size| size as i64) };
        let dims = shape.dims().unwrap_or_default().iter().map(dim).collect();
        Self { dims, unknown_rank: shape.rank().is_none() }
    }
}
