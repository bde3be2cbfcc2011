//! Convolutions and products that add a bias and apply an activation while their results are in cache.
//!
//! The optimizer makes these nodes. They have no gradients.

use super::linalg::{Epilogue, Matrix, product};
use super::nn::{ConvKind, ConvPlan, Sliding};
use super::{linalg, nn};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static OPS: &[&OpDef] = &[&CONV, &DEPTHWISE, &MAT_MUL];

const FLOAT: AttrDef = AttrDef::dtype("T", &[DType::F32]);
const NUM_ARGS: AttrDef = AttrDef::int("num_args");
const FUSED_OPS: AttrDef = AttrDef::new("fused_ops", AttrKind::Strings);
const ARGS: Arg = Arg::several("args", "num_args", "T");

const CONV_INPUTS: &[Arg] = &[Arg::typed("input", "T"), Arg::typed("filter", "T"), ARGS];
const CONV_ATTRS: &[AttrDef] = &[
    FLOAT,
    NUM_ARGS,
    FUSED_OPS,
    AttrDef::ints("strides"),
    AttrDef::ints("dilations").or(|| [1; 4].into()),
    AttrDef::choice("padding", &["SAME", "VALID", "EXPLICIT"]),
    AttrDef::ints("explicit_paddings").or(|| Vec::<i64>::new().into()),
    AttrDef::choice("data_format", &["NHWC", "NCHW"]).or(|| "NHWC".into()),
];

static CONV: OpDef = OpDef::new(
    "_FusedConv2D",
    |attrs, inputs| shape(&nn::CONV, attrs, inputs),
    |attrs, inputs| convolve(ConvKind::Dense, attrs, inputs),
)
.with_inputs(CONV_INPUTS)
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(CONV_ATTRS);

static DEPTHWISE: OpDef = OpDef::new(
    "_FusedDepthwiseConv2dNative",
    |attrs, inputs| shape(&nn::DEPTHWISE, attrs, inputs),
    |attrs, inputs| convolve(ConvKind::Depthwise, attrs, inputs),
)
.with_inputs(CONV_INPUTS)
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(CONV_ATTRS);

static MAT_MUL: OpDef =
    OpDef::new("_FusedMatMul", |attrs, inputs| shape(&linalg::MAT_MUL, attrs, inputs), multiply)
        .with_inputs(&[Arg::typed("a", "T"), Arg::typed("b", "T"), ARGS])
        .with_outputs(&[Arg::typed("product", "T")])
        .with_attrs(&[
            FLOAT,
            NUM_ARGS,
            FUSED_OPS,
            AttrDef::flag("transpose_a"),
            AttrDef::flag("transpose_b"),
        ]);

fn shape(plain: &OpDef, attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    plain.shapes(attrs, &inputs[..2])
}

fn epilogue<'a>(attrs: &Attrs, args: &[&'a Tensor]) -> Result<Epilogue<'a, f32>> {
    let steps = attrs.strings("fused_ops")?;
    let unsupported = || invalid!("{steps:?} on {} arguments cannot be fused", args.len());
    let ([first, activation @ ..], [bias]) = (steps, args) else { return Err(unsupported()) };
    let clamp = match activation {
        _ if first != "BiasAdd" => return Err(unsupported()),
        [] => None,
        [only] if only == "Relu" => Some([0.0, f32::INFINITY]),
        [only] if only == "Relu6" => Some([0.0, 6.0]),
        _ => return Err(unsupported()),
    };
    Ok(Epilogue { bias: Some(bias.as_slice()?), clamp })
}

fn convolve(kind: ConvKind, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let plan = ConvPlan::new(kind, &Sliding::of(attrs)?, inputs[0].shape(), inputs[1].shape())?;
    Ok([plan.forward(inputs[0], inputs[1], epilogue(attrs, &inputs[2..])?)?].into())
}

fn multiply(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let factor = |side: usize, flag| {
        let &[rows, columns] = inputs[side].shape().dims() else {
            return Err(invalid!("shape {} is not that of a matrix", inputs[side].shape()));
        };
        let matrix = Matrix::new(inputs[side].as_slice::<f32>()?, [rows, columns]);
        Ok(if attrs.bool(flag)? { (matrix.transposed(), [columns, rows]) } else { (matrix, [rows, columns]) })
    };
    let ((a, [rows, a_depth]), (b, [b_depth, columns])) =
        (factor(0, "transpose_a")?, factor(1, "transpose_b")?);
    if a_depth != b_depth {
        return Err(invalid!("cannot multiply {} by {}", inputs[0].shape(), inputs[1].shape()));
    }
    let shape = [rows, columns].into();
    let values = product(&shape, a, b, epilogue(attrs, &inputs[2..])?)?;
    Ok([Tensor::new(shape, values)?].into())
}
