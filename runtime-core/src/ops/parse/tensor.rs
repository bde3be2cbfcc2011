//! Tensors as serialized `TensorProto`s.

use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs};
use crate::ops::array::known::{ANY, unranked};
use crate::ops::string::scalar_string;
use crate::{DType, PartialShape, Result, Tensor};

const SERIALIZED: &[Arg] = &[Arg::fixed("serialized", DType::String)];

pub(super) static PARSE_TENSOR: OpDef = OpDef::new("ParseTensor", |_, _| unranked(), parse)
    .with_inputs(SERIALIZED)
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(&[AttrDef::dtype("out_type", DType::ALL)]);

pub(super) static SERIALIZE_TENSOR: OpDef = OpDef::new(
    "SerializeTensor",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, inputs| Ok([Tensor::scalar(inputs[0].to_proto()?)].into()),
)
.with_inputs(&[Arg::typed("tensor", "T")])
.with_outputs(SERIALIZED)
.with_attrs(&[ANY]);

fn parse(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    // The bytes are an argument, so their damage is the caller's error and not a file's.
    let tensor = Tensor::from_proto(scalar_string(inputs[0], "serialized")?)
        .map_err(|error| invalid!("`serialized` is not a valid tensor: {error}"))?;
    match attrs.dtype("out_type")? {
        wanted if wanted == tensor.dtype() => Ok([tensor].into()),
        wanted => Err(invalid!("the tensor holds {}, not {wanted}", tensor.dtype())),
    }
}
