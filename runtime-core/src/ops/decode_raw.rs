//! `DecodeRaw` and `DecodePaddedRaw`: read byte strings as packed numbers. They have no gradients.

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{Bytes, Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static DECODE_RAW: OpDef = OpDef::new("DecodeRaw", shape, kernel)
    .with_inputs(&[Arg::fixed("bytes", DType::String)])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(ATTRS);

pub(super) static DECODE_PADDED_RAW: OpDef = OpDef::new("DecodePaddedRaw", padded_shape, padded_kernel)
    .with_inputs(&[Arg::fixed("input_bytes", DType::String), Arg::fixed("fixed_length", DType::I32)])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(ATTRS);

const ATTRS: &[AttrDef] = &[
    AttrDef::new("out_type", AttrKind::Type(DType::PRIMITIVES)),
    AttrDef::new("little_endian", AttrKind::Bool).or(|| true.into()),
];

impl Context {
    /// Reads strings of equal length as little-endian values of `dtype`, along a new last axis.
    pub fn decode_raw(&self, bytes: &Handle, dtype: DType) -> Result<Handle> {
        self.execute_one(DECODE_RAW.name(), &[bytes], Attrs::new().with("out_type", dtype))
    }
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![inputs[0].shape.concat(&PartialShape::new([None]))])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let little_endian = attrs.bool("little_endian")?;
    let output = dispatch!(primitive attrs.dtype("out_type")?, T => decode::<T>(inputs[0], little_endian));
    Ok([output?].into())
}

fn decode<T: Primitive>(input: &Tensor, little_endian: bool) -> Result<Tensor> {
    let strings = input.as_slice::<Bytes>()?;
    let (length, width) = (strings.first().map_or(0, Bytes::len), size_of::<T>());
    if let Some(index) = strings.iter().position(|string| string.len() != length) {
        return Err(invalid!("string {index} has {} bytes, but string 0 has {length}", strings[index].len()));
    }
    if !length.is_multiple_of(width) {
        return Err(invalid!("{length} bytes are not a multiple of {width}, the size of {}", T::DTYPE));
    }
    let shape = input.shape().concat(&[length / width]);
    let mut values = allocate(&shape)?;
    for string in strings {
        T::decode(string, little_endian, &mut values);
    }
    Tensor::new(shape, values)
}

fn padded_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "fixed_length")?;
    let width = attrs.dtype("out_type")?.size().unwrap_or(1);
    let count = match inputs[1].value.as_ref().map(Tensor::to_index).transpose()? {
        None => None,
        Some(length @ 1..) if (length as usize).is_multiple_of(width) => Some(length as usize / width),
        Some(length) => {
            return Err(invalid!("`fixed_length` must be a positive multiple of {width}, not {length}"));
        }
    };
    Ok(vec![inputs[0].shape.concat(&PartialShape::new([count]))])
}

/// Each string is cut or padded with zeros to the fixed length.
fn padded_kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, length) = (planned(padded_shape, attrs, inputs)?, inputs[1].to_index()? as usize);
    let (little_endian, mut padded) = (attrs.bool("little_endian")?, Vec::new());
    let output = dispatch!(primitive attrs.dtype("out_type")?, T => {
        let mut values = allocate(&shape)?;
        for string in inputs[0].as_slice::<Bytes>()? {
            string[..length.min(string.len())].clone_into(&mut padded);
            padded.resize(length, 0);
            T::decode(&padded, little_endian, &mut values);
        }
        Tensor::new(shape, values)
    });
    Ok([output?].into())
}
