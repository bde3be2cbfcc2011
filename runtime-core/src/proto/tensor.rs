//! The values of constants.

use std::convert::identity;

use bytes::Bytes;
use half::{bf16, f16};
use prost::Message;

use super::{TensorShape, decode_dtype, encode_dtype};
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

    /// As [`from_proto`](Self::from_proto), but refuses a tensor whose [`nbytes`](Self::nbytes) would be over
    /// `max_bytes` before making it. A short message can claim any shape, since its last value repeats.
    pub fn from_proto_within(bytes: Bytes, max_bytes: u64) -> Result<Self> {
        let proto = super::decode_shared::<TensorProto>(bytes)?;
        let (dtype, shape) = proto.dtype_and_shape()?;
        let needed = shape.elements()? as u128 * dispatch!(any dtype, T => size_of::<T>()) as u128;
        if needed > max_bytes.into() {
            return Err(invalid!("{dtype} {shape} needs {needed} bytes, over the limit of {max_bytes}"));
        }
        proto.to_tensor()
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
