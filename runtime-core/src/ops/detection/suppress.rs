//! Non-maximum suppression of one set of boxes. Each version adds inputs and outputs to the one before.

use super::greedy::{Candidate, Selection, Suppression, iou};
use super::{check, count, fitted};
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::scalar;
use crate::tensor::{Element, filled};
use crate::{DType, PartialShape, Result, Tensor};

const BOXES: Arg = Arg::typed("boxes", "T");
const SCORES: Arg = Arg::typed("scores", "T");
const LIMIT: Arg = Arg::fixed("max_output_size", DType::I32);
const IOU: Arg = Arg::typed("iou_threshold", "T_threshold");
const THRESHOLDED: &[Arg] = &[BOXES, SCORES, LIMIT, IOU, Arg::typed("score_threshold", "T_threshold")];
const INDICES: Arg = Arg::fixed("selected_indices", DType::I32);
const VALID: Arg = Arg::fixed("valid_outputs", DType::I32);

const T: AttrDef = AttrDef::dtype("T", &[DType::F16, DType::F32]).or(|| DType::F32.into());
const T_THRESHOLD: AttrDef =
    AttrDef::dtype("T_threshold", &[DType::F16, DType::F32]).or(|| DType::F32.into());
const PAD: AttrDef = AttrDef::flag("pad_to_max_output_size");

/// The names of the scalar inputs, which come after the boxes and the scores.
const SCALARS: [&str; 4] = ["max_output_size", "iou_threshold", "score_threshold", "soft_nms_sigma"];

pub(super) static V1: OpDef = OpDef::new("NonMaxSuppression", shape, indices_only)
    .with_inputs(&[Arg::fixed("boxes", DType::F32), Arg::fixed("scores", DType::F32), LIMIT])
    .with_outputs(&[INDICES])
    .with_attrs(&[AttrDef::float("iou_threshold").or(|| 0.5_f32.into())]);

pub(super) static V2: OpDef = OpDef::new("NonMaxSuppressionV2", shape, indices_only)
    .with_inputs(&[BOXES, SCORES, LIMIT, IOU])
    .with_outputs(&[INDICES])
    .with_attrs(&[T, T_THRESHOLD]);

pub(super) static V3: OpDef = OpDef::new("NonMaxSuppressionV3", shape, indices_only)
    .with_inputs(THRESHOLDED)
    .with_outputs(&[INDICES])
    .with_attrs(&[T, T_THRESHOLD]);

pub(super) static V4: OpDef = OpDef::new(
    "NonMaxSuppressionV4",
    |attrs, inputs| Ok(vec![selected_shape(attrs, inputs)?, PartialShape::scalar()]),
    |attrs, inputs| {
        let mut outputs = suppress(attrs, inputs)?;
        outputs.remove(1);
        Ok(outputs)
    },
)
.with_inputs(THRESHOLDED)
.with_outputs(&[INDICES, VALID])
.with_attrs(&[T, T_THRESHOLD, PAD]);

pub(super) static V5: OpDef = OpDef::new(
    "NonMaxSuppressionV5",
    |attrs, inputs| {
        selected_shape(attrs, inputs).map(|shape| vec![shape.clone(), shape, PartialShape::scalar()])
    },
    suppress,
)
.with_inputs(&[
    BOXES,
    SCORES,
    LIMIT,
    Arg::typed("iou_threshold", "T"),
    Arg::typed("score_threshold", "T"),
    Arg::typed("soft_nms_sigma", "T"),
])
.with_outputs(&[INDICES, Arg::typed("selected_scores", "T"), VALID])
.with_attrs(&[T, PAD]);

pub(super) static WITH_OVERLAPS: OpDef =
    OpDef::new("NonMaxSuppressionWithOverlaps", overlaps_shape, by_overlaps)
        .with_inputs(&[
            Arg::fixed("overlaps", DType::F32),
            Arg::fixed("scores", DType::F32),
            LIMIT,
            Arg::fixed("overlap_threshold", DType::F32),
            Arg::fixed("score_threshold", DType::F32),
        ])
        .with_outputs(&[INDICES]);

fn pads(attrs: &Attrs) -> bool {
    attrs.bool("pad_to_max_output_size").unwrap_or(false)
}

fn selected_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<PartialShape> {
    let [boxes, _] = fitted(&inputs[0], "boxes", [None, Some(4)])?;
    fitted(&inputs[1], "scores", [boxes])?;
    inputs[2..].iter().zip(SCALARS).try_for_each(|(input, name)| scalar(input, name))?;
    let limit = inputs[2].value.as_ref().map(|limit| count(limit, "max_output_size")).transpose()?;
    Ok(PartialShape::new([limit.filter(|_| pads(attrs))]))
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![selected_shape(attrs, inputs)?])
}

/// The outputs of the last version, from the inputs of any.
fn suppress(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    check(shape, attrs, inputs)?;
    through_f32(inputs, |inputs| {
        let given = |at: usize| inputs.get(at).map(|input| input.to_scalar::<f32>()).transpose();
        let hard = Suppression::by_iou(given(3)?.map_or_else(|| attrs.float("iou_threshold"), Ok)?)?;
        let suppression = match given(5)?.unwrap_or(0.0) {
            0.0 => hard,
            sigma if sigma > 0.0 => Suppression::Soft { sigma },
            sigma => return Err(invalid!("`soft_nms_sigma` must be at least 0, not {sigma}")),
        };
        let limit = count(inputs[2], "max_output_size")?;
        let selection = Selection { limit, score_threshold: given(4)?.unwrap_or(f32::MIN), suppression };
        let (boxes, scores) = (inputs[0].as_slice::<f32>()?.as_chunks().0, inputs[1].as_slice::<f32>()?);
        let selected = selection.run(scores.iter().copied(), |a, b| iou(boxes[a], boxes[b]));

        let length = if pads(attrs) { limit } else { selected.len() };
        Ok(Outputs::from_vec(vec![
            padded(&selected, length, |kept| kept.index as i32)?,
            padded(&selected, length, |kept| kept.score)?,
            Tensor::scalar(selected.len() as i32),
        ]))
    })
}

fn indices_only(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Ok(suppress(attrs, inputs)?.into_iter().take(1).collect())
}

/// One field of each selected box, and then zeros up to `length`.
fn padded<T: Element>(selected: &[Candidate], length: usize, field: fn(&Candidate) -> T) -> Result<Tensor> {
    let mut values = filled(&[length].into(), T::default())?;
    values.iter_mut().zip(selected).for_each(|(value, kept)| *value = field(kept));
    Tensor::new([length], values)
}

fn overlaps_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let [boxes] = fitted(&inputs[1], "scores", [None])?;
    fitted(&inputs[0], "overlaps", [boxes, boxes])?;
    let names = ["max_output_size", "overlap_threshold", "score_threshold"];
    inputs[2..].iter().zip(names).try_for_each(|(input, name)| scalar(input, name))?;
    Ok(vec![PartialShape::of_rank(1)])
}

fn by_overlaps(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    check(overlaps_shape, attrs, inputs)?;
    let selection = Selection {
        limit: count(inputs[2], "max_output_size")?,
        score_threshold: inputs[4].to_scalar()?,
        suppression: Suppression::Hard { threshold: inputs[3].to_scalar()? },
    };
    let (overlaps, scores) = (inputs[0].as_slice::<f32>()?, inputs[1].as_slice::<f32>()?);
    let selected = selection.run(scores.iter().copied(), |a, b| overlaps[a * scores.len() + b]);
    Ok([Tensor::vector(selected.iter().map(|kept| kept.index as i32))].into())
}
