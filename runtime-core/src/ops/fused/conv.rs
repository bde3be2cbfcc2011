//! The fused convolutions: dense, depthwise, and a pointwise one with the depthwise one after it.

use tensorweir_kernels::{Bottleneck, Cpu, convolve};

use super::ending::{self, ACTIVATION, Ending, FUSED_OPS};
use super::weights::{self, LayerWeights};
use super::{ARGS, FLOAT, NUM_ARGS, OUTPUT};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::nn::{self, ConvKind, ConvPlan, Sliding};
use crate::tensor::allocate;
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUTS: &[Arg] = &[Arg::typed("input", "T"), Arg::typed("filter", "T"), ARGS];
const ATTRS: &[AttrDef] = &[
    FLOAT,
    NUM_ARGS,
    FUSED_OPS,
    ACTIVATION,
    AttrDef::ints("strides"),
    AttrDef::ints("dilations").or(|| [1; 4].into()),
    AttrDef::choice("padding", &["SAME", "VALID", "EXPLICIT"]),
    AttrDef::ints("explicit_paddings").or(|| Vec::<i64>::new().into()),
    AttrDef::choice("data_format", &["NHWC"]).or(|| "NHWC".into()),
    // Whether the filter is known to span all of the input's channels. Only then can it be packed.
    AttrDef::flag("is_ungrouped"),
    // The `fused_ops` and `activation` of a bottleneck's first layer.
    AttrDef::new("first_ops", AttrKind::Strings).or(|| Vec::<String>::new().into()),
    AttrDef::new("first_activation", AttrKind::Strings).or(|| Vec::<String>::new().into()),
];

pub(super) static CONV: OpDef = OpDef::new(
    "_FusedConv2D",
    |attrs, inputs| ending::shape(&nn::CONV.shapes(attrs, &inputs[..2])?[0], inputs),
    |attrs, inputs| kernel(ConvKind::Dense, attrs, inputs),
)
.with_inputs(INPUTS)
.with_outputs(OUTPUT)
.with_attrs(ATTRS)
.with_prepare(prepare);

pub(super) static DEPTHWISE: OpDef = OpDef::new(
    "_FusedDepthwiseConv2dNative",
    |attrs, inputs| ending::shape(&nn::DEPTHWISE.shapes(attrs, &inputs[..2])?[0], inputs),
    |attrs, inputs| kernel(ConvKind::Depthwise, attrs, inputs),
)
.with_inputs(INPUTS)
.with_outputs(OUTPUT)
.with_attrs(ATTRS);

/// Its attributes are those of the depthwise layer.
pub(super) static BOTTLENECK: OpDef = OpDef::new("_FusedBottleneck", bottleneck_shape, bottleneck)
    .with_inputs(&[
        Arg::typed("input", "T"),
        Arg::typed("first_filter", "T"),
        Arg::typed("first_bias", "T"),
        Arg::typed("filter", "T"),
        ARGS,
    ])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS)
    .with_prepare(|_, filter| weights::pack(filter, 3));

fn prepare(attrs: &Attrs, filter: &Tensor) -> Option<Tensor> {
    attrs.bool("is_ungrouped").ok().filter(|&is_ungrouped| is_ungrouped)?;
    let is_unit = |name| attrs.ints(name).is_ok_and(|steps| steps == [1; 4]);
    let suits_winograd =
        matches!(filter.shape().dims(), [3, 3, _, _]) && is_unit("strides") && is_unit("dilations");
    suits_winograd.then(|| weights::transform(filter)).flatten().or_else(|| weights::pack(filter, 3))
}

fn kernel(kind: ConvKind, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (images, filter) = (inputs[0], LayerWeights::of(inputs[1], 3)?);
    let plan = ConvPlan::new(kind, &Sliding::of(attrs)?, images.shape(), filter.shape)?;
    let shape = plan.geometry.output(plan.outputs).into();
    Ending::of(attrs, &inputs[2..])?.finish(&shape, plan.outputs, |epilogue| {
        if inputs[1].dtype() != DType::Variant {
            return plan.forward(images, inputs[1], epilogue);
        }
        if plan.is_grouped() {
            return Err(invalid!("a filter of shape {} does not fit {}", filter.shape, images.shape()));
        }
        let (cpu, images, mut values) = (Cpu::detect(), images.as_slice()?, allocate(&shape)?);
        if !filter
            .winograd
            .is_some_and(|winograd| winograd.convolve(cpu, &plan.geometry, images, epilogue, &mut values))
        {
            convolve(cpu, &plan.geometry, images, filter.matrix, epilogue, &mut values);
        }
        Tensor::new(shape.clone(), values)
    })
}

/// The shape of images after a pointwise `filter`.
fn expanded(images: &PartialShape, filter: &PartialShape) -> Result<PartialShape> {
    let (dims, channels) = (images.with_rank(4)?, filter.dim(3));
    filter.merge(&PartialShape::new([Some(1), Some(1), dims[3], channels]))?;
    Ok(PartialShape::new([dims[0], dims[1], dims[2], channels]))
}

fn bottleneck_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let between = Spec::new(DType::F32, expanded(&inputs[0].shape, &inputs[1].shape)?);
    nn::DEPTHWISE.shapes(attrs, &[between, inputs[3].clone()])
}

fn bottleneck(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (images, expansion, filter) = (inputs[0], LayerWeights::of(inputs[1], 3)?, inputs[3]);
    let between: Shape =
        expanded(&images.shape().into(), &expansion.shape.into())?.to_shape().unwrap_or_default();
    let plan = ConvPlan::new(ConvKind::Depthwise, &Sliding::of(attrs)?, &between, filter.shape())?;
    let first = Ending::new(attrs.strings("first_ops")?, attrs.strings("first_activation")?, &inputs[2..3])?;
    let (geometry, shape) = (&plan.geometry, plan.geometry.output(plan.outputs).into());
    // This also refuses a filter that multiplies the channels.
    let between = first.epilogue(geometry.channels).and_then(|_| first.epilogue(plan.outputs))?;
    Ending::of(attrs, &inputs[4..])?.finish(&shape, plan.outputs, |epilogue| {
        let layers = Bottleneck {
            expansion: expansion.matrix,
            between,
            geometry,
            filter: filter.as_slice()?,
            epilogue,
        };
        let mut values = allocate(&shape)?;
        layers.compute(Cpu::detect(), images.as_slice()?, &mut values);
        Tensor::new(shape.clone(), values)
    })
}
