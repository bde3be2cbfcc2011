//! `DecodeRaw`: reads byte strings as packed numbers. It has no gradient.

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{Bytes, Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static DECODE_RAW: OpDef = OpDef::new("DecodeRaw", shape, kernel)
    .with_inputs(&[Arg::fixed("bytes", DType::String)])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(&[
        AttrDef::new("out_type", AttrKind::Type(DType::PRIMITIVES)),
        AttrDef::new("little_endian", AttrKind::Bool).or(|| true.into()),
    ]);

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
