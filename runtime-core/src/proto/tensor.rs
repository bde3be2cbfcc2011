//! The values of constants.

use std::convert::identity;

use bytes::Bytes;
use half::{bf16, f16};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::{TensorShape, decode_dtype, encode_dtype, undecodable};
use crate::error::{corrupt, invalid};
use crate::tensor::{allocate, dispatch};
use crate::{Complex, DType, Element, Error, ErrorKind, Result, Shape, Tensor};

/// The elements are in `tensor_content`, or else in the list for their type.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TensorProto {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, required, tag = "2")]
    tensor_shape: TensorShape,
    #[prost(bytes = "bytes", tag = "4")]
    tensor_content: Bytes,
    #[prost(float, repeated, tag = "5")]
    float_val: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    double_val: Vec<f64>,
    /// Also for the narrower integers.
    #[prost(int32, repeated, tag = "7")]
    int_val: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = "8")]
    string_val: Vec<Vec<u8>>,
    /// Real and imaginary parts in turn.
    #[prost(float, repeated, tag = "9")]
    scomplex_val: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    bool_val: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    dcomplex_val: Vec<f64>,
    /// The bits of `float16` or `bfloat16`.
    #[prost(int32, repeated, tag = "13")]
    half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    uint64_val: Vec<u64>,
}

impl TensorProto {
    pub(crate) fn dtype_and_shape(&self) -> Result<(DType, Shape)> {
        Ok((decode_dtype(self.dtype)?, self.tensor_shape.to_shape()?))
    }

    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        let (dtype, shape) = self.dtype_and_shape()?;
        let content = &self.tensor_content;
        let (ints, halves) = (self.int_val.iter().copied(), self.half_val.iter().map(|&bits| bits as u16));
        match dtype {
            DType::Resource | DType::Variant => Err(no_constants(dtype)),
            DType::String if !content.is_empty() => unpack_strings(shape, content),
            _ if !content.is_empty() => Tensor::from_le_bytes(dtype, shape, content),
            DType::C64 => spread(shape, paired(&self.scomplex_val)),
            DType::C128 => spread(shape, paired(&self.dcomplex_val)),
            DType::F16 => spread(shape, halves.map(f16::from_bits)),
            DType::BF16 => spread(shape, halves.map(bf16::from_bits)),
            DType::F32 => spread(shape, self.float_val.iter().copied()),
            DType::F64 => spread(shape, self.double_val.iter().copied()),
            DType::I8 => spread(shape, ints.map(|value| value as i8)),
            DType::I16 => spread(shape, ints.map(|value| value as i16)),
            DType::I32 => spread(shape, ints),
            DType::I64 => spread(shape, self.int64_val.iter().copied()),
            DType::U8 => spread(shape, ints.map(|value| value as u8)),
            DType::U16 => spread(shape, ints.map(|value| value as u16)),
            DType::U32 => spread(shape, self.uint32_val.iter().copied()),
            DType::U64 => spread(shape, self.uint64_val.iter().copied()),
            DType::Bool => spread(shape, self.bool_val.iter().copied()),
            DType::String => spread(shape, self.string_val.iter().cloned().map(Bytes::from)),
        }
    }

    pub(crate) fn from_tensor(tensor: &Tensor) -> Result<Self> {
        let (dtype, tensor_shape) = (encode_dtype(tensor.dtype())?, tensor.shape().into());
        let mut proto = Self { dtype, tensor_shape, ..Self::default() };
        match tensor.dtype() {
            DType::Resource | DType::Variant => return Err(no_constants(tensor.dtype())),
            DType::String => {
                proto.string_val = tensor.as_slice::<Bytes>()?.iter().map(|text| text.to_vec()).collect();
            }
            _ => proto.tensor_content = tensor.to_le_bytes()?.into(),
        }
        Ok(proto)
    }

    /// With the elements in the list for their type.
    fn listing(tensor: &Tensor) -> Result<Self> {
        let (dtype, tensor_shape) = (encode_dtype(tensor.dtype())?, tensor.shape().into());
        let mut proto = Self { dtype, tensor_shape, ..Self::default() };
        match tensor.dtype() {
            DType::String | DType::Resource | DType::Variant => return Self::from_tensor(tensor),
            DType::C64 => proto.scomplex_val = tensor.to_pairs()?.as_slice()?.to_vec(),
            DType::C128 => proto.dcomplex_val = tensor.to_pairs()?.as_slice()?.to_vec(),
            DType::F16 => proto.half_val = as_ints(tensor, f16::to_bits)?,
            DType::BF16 => proto.half_val = as_ints(tensor, bf16::to_bits)?,
            DType::F32 => proto.float_val = tensor.as_slice()?.to_vec(),
            DType::F64 => proto.double_val = tensor.as_slice()?.to_vec(),
            DType::I8 => proto.int_val = as_ints(tensor, identity::<i8>)?,
            DType::I16 => proto.int_val = as_ints(tensor, identity::<i16>)?,
            DType::I32 => proto.int_val = tensor.as_slice()?.to_vec(),
            DType::I64 => proto.int64_val = tensor.as_slice()?.to_vec(),
            DType::U8 => proto.int_val = as_ints(tensor, identity::<u8>)?,
            DType::U16 => proto.int_val = as_ints(tensor, identity::<u16>)?,
            DType::U32 => proto.uint32_val = tensor.as_slice()?.to_vec(),
            DType::U64 => proto.uint64_val = tensor.as_slice()?.to_vec(),
            DType::Bool => proto.bool_val = tensor.as_slice()?.to_vec(),
        }
        Ok(proto)
    }

    fn to_bytes(&self) -> Result<Bytes> {
        match self.encoded_len() {
            ..=super::MAX_MESSAGE => Ok(self.encode_to_vec().into()),
            length => Err(invalid!("the tensor takes {length} bytes, and a message at most 2 GiB")),
        }
    }
}

/// A [`TensorProto`] without its elements.
#[derive(Clone, PartialEq, prost::Message)]
struct Head {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, required, tag = "2")]
    tensor_shape: TensorShape,
}

/// What the fields of a serialized [`TensorProto`] hold, counted without allocating.
#[derive(Default)]
struct Census {
    axes: usize,
    /// The length of `tensor_content`.
    content: usize,
    /// The size of the listed integers, each as the narrowest type of its list. Floats do not grow when decoded.
    integer_bytes: usize,
    strings: usize,
    string_bytes: usize,
    last_string: usize,
}

impl Census {
    /// Few enough to decode. The lower limit on a rank is checked after that.
    const MAX_AXES: usize = 1024;

    fn take(message: &[u8]) -> Result<Self> {
        let mut census = Self::default();
        each_field(message, |tag, value| {
            // One varint or many packed ones, each of which ends in a byte without the high bit.
            let varints = || value.iter().filter(|&&byte| byte < 0x80).count();
            match tag {
                2 => each_field(value, |tag, _| {
                    census.axes += usize::from(tag == 2);
                    Ok(())
                })?,
                4 => census.content = value.len(),
                7 | 11 => census.integer_bytes += varints(),
                13 => census.integer_bytes += 2 * varints(),
                16 => census.integer_bytes += 4 * varints(),
                10 | 17 => census.integer_bytes += 8 * varints(),
                8 => {
                    census.strings += 1;
                    census.string_bytes += value.len();
                    census.last_string = value.len();
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(census)
    }
}

/// Calls `visit` with the tag and the value of each field.
fn each_field(mut message: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let ((tag, wire_type), start) = (decode_key(&mut message).map_err(undecodable)?, message);
        skip_field(wire_type, tag, &mut message, DecodeContext::default()).map_err(undecodable)?;
        let mut value = &start[..start.len() - message.len()];
        if wire_type == WireType::LengthDelimited {
            decode_varint(&mut value).map_err(undecodable)?;
        }
        visit(tag, value)?;
    }
    Ok(())
}

impl Tensor {
    /// The tensor as a serialized `TensorProto`. A resource or a variant is [`ErrorKind::Unsupported`].
    pub fn to_proto(&self) -> Result<Bytes> {
        TensorProto::from_tensor(self)?.to_bytes()
    }

    /// As [`to_proto`](Self::to_proto), but with the elements in `float_val`, `int64_val` and so on, which is
    /// where TensorFlow Serving's clients look for them.
    pub fn to_listed_proto(&self) -> Result<Bytes> {
        TensorProto::listing(self)?.to_bytes()
    }

    /// Reads a serialized `TensorProto` in any of its encodings, within the
    /// [size limit](crate::tensor_size_limit).
    pub fn from_proto(bytes: Bytes) -> Result<Self> {
        super::decode_shared::<TensorProto>(bytes)?.to_tensor()
    }

    /// As [`from_proto`](Self::from_proto), but refuses a message whose [size](Self::size_of_proto) is over
    /// `max_bytes` before decoding it.
    pub fn from_proto_within(bytes: Bytes, max_bytes: u64) -> Result<Self> {
        match Self::size_of_proto(&bytes)? {
            needed if needed as u64 <= max_bytes => Self::from_proto(bytes),
            needed => Err(invalid!("the tensor needs {needed} bytes, over the limit of {max_bytes}")),
        }
    }

    /// How many bytes a serialized `TensorProto` stands for, found without decoding its elements. A short message
    /// can claim any shape, since its last value repeats.
    ///
    /// This is [`nbytes`](Self::nbytes) plus the length of each string, repeated or not. An empty axis counts as 1,
    /// since a sum along it has an element for each place on the other axes. Listed values count even if the shape
    /// has no room for them, since they are decoded all the same.
    pub fn size_of_proto(bytes: &[u8]) -> Result<usize> {
        let census = Census::take(bytes)?;
        if census.axes > Census::MAX_AXES {
            return Err(corrupt!("a shape has {} axes, which is too many", census.axes));
        }
        let head = super::decode::<Head>(bytes)?;
        let (dtype, shape) = (decode_dtype(head.dtype)?, head.tensor_shape.to_shape()?);
        let element = dispatch!(any dtype, T => size_of::<T>());
        let shaped = shape.dims().iter().map(|&dim| dim.max(1)).fold(element, usize::saturating_mul);
        let listed = census.strings.saturating_mul(size_of::<Bytes>()).saturating_add(census.integer_bytes);
        let text = match dtype {
            DType::String if census.content > 0 => census.content,
            DType::String => {
                let repeats = shape.elements()?.saturating_sub(census.strings);
                repeats.saturating_mul(census.last_string).saturating_add(census.string_bytes)
            }
            _ => 0,
        };
        Ok(shaped.max(listed).saturating_add(text))
    }
}

fn as_ints<T: Element + Copy, I: Into<i32>>(tensor: &Tensor, bits: fn(T) -> I) -> Result<Vec<i32>> {
    Ok(tensor.as_slice::<T>()?.iter().map(|&value| bits(value).into()).collect())
}

fn no_constants(dtype: DType) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a tensor of type {dtype} cannot be stored or sent"))
}

fn paired<T: Copy>(parts: &[T]) -> impl Iterator<Item = Complex<T>> {
    parts.as_chunks().0.iter().map(|&[re, im]| Complex::new(re, im))
}

/// A short list repeats its last value, and an empty one means zeros.
fn spread<T: Element>(shape: Shape, listed: impl Iterator<Item = T>) -> Result<Tensor> {
    let (length, mut values) = (shape.elements()?, allocate::<T>(&shape)?);
    values.extend(listed.take(length));
    values.resize(length, values.last().cloned().unwrap_or_default());
    Tensor::new(shape, values)
}

/// All the lengths come first, as varints, and then all the bytes.
fn unpack_strings(shape: Shape, mut content: &[u8]) -> Result<Tensor> {
    let misfit = || corrupt!("the content does not fit strings of shape {shape}");
    let lengths = (0..shape.elements()?).map(|_| prost::decode_length_delimiter(&mut content).ok());
    let lengths = lengths.collect::<Option<Vec<_>>>().ok_or_else(misfit)?;
    let values = lengths.into_iter().map(|length| content.split_off(..length).map(Bytes::copy_from_slice));
    let values = values.collect::<Option<Vec<_>>>().filter(|_| content.is_empty()).ok_or_else(misfit)?;
    Tensor::new(shape, values)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(dtype: DType, dims: &[usize], values: TensorProto) -> Result<usize> {
        let (dtype, tensor_shape) = (encode_dtype(dtype)?, (&Shape::from(dims)).into());
        Tensor::size_of_proto(&TensorProto { dtype, tensor_shape, ..values }.encode_to_vec())
    }

    #[test]
    fn a_proto_is_measured_by_all_that_it_stands_for() {
        let (empty, handle) = (TensorProto::default, size_of::<Bytes>());
        let strings = |string_val| TensorProto { string_val, ..empty() };
        assert_eq!(
            size(DType::String, &[10], strings(vec![vec![0; 3], vec![0; 100]])),
            Ok(10 * handle + 903)
        );
        assert_eq!(size(DType::F32, &[1000, 0], empty()), Ok(4000));
        assert_eq!(size(DType::String, &[1], strings(vec![Vec::new(); 500])), Ok(500 * handle));
        assert_eq!(size(DType::U8, &[1], TensorProto { int64_val: vec![300; 500], ..empty() }), Ok(4000));
        assert!(size(DType::F32, &[1; 2000], empty()).unwrap_err().to_string().contains("too many"));
    }
}
