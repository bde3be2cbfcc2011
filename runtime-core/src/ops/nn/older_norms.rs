//! The versions of batch normalization that older models use. They lack the last output of the third.

use super::batch_norm::BATCH_NORM;
use super::layout::DATA_FORMAT;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

const OUTPUTS: usize = 5;

/// `$statistics` names the type of all but the images.
macro_rules! version {
    ($name:literal, $statistics:literal, $($types:expr),*) => {
        OpDef::new($name, shapes, kernel)
            .with_inputs(&[
                Arg::typed("x", "T"),
                Arg::typed("scale", $statistics),
                Arg::typed("offset", $statistics),
                Arg::typed("mean", $statistics),
                Arg::typed("variance", $statistics),
            ])
            .with_outputs(&[
                Arg::typed("y", "T"),
                Arg::typed("batch_mean", $statistics),
                Arg::typed("batch_variance", $statistics),
                Arg::typed("reserve_space_1", $statistics),
                Arg::typed("reserve_space_2", $statistics),
            ])
            .with_attrs(&[
                $($types,)*
                AttrDef::dtype($statistics, &[DType::F32]),
                AttrDef::float("epsilon").or(|| 1e-4_f32.into()),
                AttrDef::float("exponential_avg_factor").or(|| 1_f32.into()),
                DATA_FORMAT,
                AttrDef::flag("is_training").or(|| true.into()),
            ])
    };
}

pub(super) static V1: OpDef = version!("FusedBatchNorm", "T",);
pub(super) static V2: OpDef =
    version!("FusedBatchNormV2", "U", AttrDef::dtype("T", &[DType::F16, DType::BF16, DType::F32]));

fn shapes(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(BATCH_NORM.infer(inputs, attrs.clone())?.into_iter().take(OUTPUTS).map(|spec| spec.shape).collect())
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok(BATCH_NORM.compute(attrs, inputs)?.into_iter().take(OUTPUTS).collect())
}
