//! `CombinedNonMaxSuppression`: suppression within each class, and then the best boxes of each image.

use super::greedy::{Selection, Suppression, iou};
use super::{count, fitted};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::filled;
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUTS: &[Arg] = &[
    Arg::fixed("boxes", DType::F32),
    Arg::fixed("scores", DType::F32),
    Arg::fixed("max_output_size_per_class", DType::I32),
    Arg::fixed("max_total_size", DType::I32),
    Arg::fixed("iou_threshold", DType::F32),
    Arg::fixed("score_threshold", DType::F32),
];

pub(super) static COMBINED: OpDef = OpDef::new("CombinedNonMaxSuppression", shape, kernel)
    .with_inputs(INPUTS)
    .with_outputs(&[
        Arg::fixed("nmsed_boxes", DType::F32),
        Arg::fixed("nmsed_scores", DType::F32),
        Arg::fixed("nmsed_classes", DType::F32),
        Arg::fixed("valid_detections", DType::I32),
    ])
    .with_attrs(&[AttrDef::flag("pad_per_class"), AttrDef::flag("clip_boxes").or(|| true.into())]);

struct Detection {
    corners: [f32; 4],
    score: f32,
    class: usize,
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let [batch, anchors, variants, _] = fitted(&inputs[0], "boxes", [None, None, None, Some(4)])?;
    let [batch, _, classes] = fitted(&inputs[1], "scores", [batch, anchors, None])?;
    if let Some((variants, classes)) = variants.zip(classes)
        && variants != 1
        && variants != classes
    {
        return Err(invalid!("axis 2 of `boxes` must be 1 or the {classes} classes, not {variants}"));
    }
    inputs.iter().zip(INPUTS).skip(2).try_for_each(|(input, arg)| scalar(input, arg.name))?;
    let positive = |at: usize| {
        let name = INPUTS[at].name;
        match inputs[at].value.as_ref().map(|limit| count(limit, name)).transpose()? {
            Some(0) => Err(invalid!("`{name}` cannot be 0")),
            limit => Ok(limit),
        }
    };
    let (per_class, mut length) = (positive(2)?, positive(3)?);
    if attrs.bool("pad_per_class")? {
        let most = per_class.zip(classes).map(|(per_class, classes)| per_class.saturating_mul(classes));
        length = length.zip(most).map(|(total, most)| total.min(most));
    }
    let each = PartialShape::new([batch, length]);
    Ok(vec![PartialShape::new([batch, length, Some(4)]), each.clone(), each, PartialShape::new([batch])])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    let (batch, length) = (shape.dims()[0], shape.dims()[1]);
    let selection = Selection {
        // No class can place more boxes than the output holds.
        limit: count(inputs[2], "max_output_size_per_class")?.min(length),
        score_threshold: inputs[5].to_scalar()?,
        suppression: Suppression::by_iou(inputs[4].to_scalar()?)?,
    };
    let (clips, each) = (attrs.bool("clip_boxes")?, Shape::from([batch, length]));
    let (mut boxes, mut valid) = (filled(&shape, 0_f32)?, filled(&[batch].into(), 0_i32)?);
    let (mut scores, mut classes) = (filled(&each, 0_f32)?, filled(&each, 0_f32)?);
    for (image, valid) in valid.iter_mut().enumerate() {
        let rows = image..image + 1;
        let found = detect(&selection, &inputs[0].slice(rows.clone())?, &inputs[1].slice(rows)?)?;
        *valid = found.len().min(length) as i32;
        for (at, Detection { corners, score, class }) in (image * length..).zip(found).take(length) {
            let corners = corners.map(|side| if clips { side.clamp(0.0, 1.0) } else { side });
            boxes[4 * at..][..4].copy_from_slice(&corners);
            (scores[at], classes[at]) = (score, class as f32);
        }
    }
    Ok(Outputs::from_vec(vec![
        Tensor::new(shape, boxes)?,
        Tensor::new(each.clone(), scores)?,
        Tensor::new(each, classes)?,
        Tensor::new([batch], valid)?,
    ]))
}

/// What is left of all classes in a batch of one image, best first.
fn detect(selection: &Selection, boxes: &Tensor, scores: &Tensor) -> Result<Vec<Detection>> {
    // With no anchors, the number of classes costs nothing to claim.
    if scores.is_empty() {
        return Ok(Vec::new());
    }
    let (anchors, variants, classes) =
        (boxes.shape().dims()[1], boxes.shape().dims()[2], scores.shape().dims()[2]);
    let (boxes, scores) = (boxes.as_slice::<f32>()?.as_chunks::<4>().0, scores.as_slice::<f32>()?);
    let mut by_class: Vec<Vec<Detection>> = (0..classes).map(|_| Vec::new()).collect();
    in_parallel(&mut by_class, 1, anchors * 8, |first, part| {
        for (class, found) in (first..).zip(part) {
            // Either each class has a box of its own at an anchor, or all share one.
            let corners = |anchor: usize| boxes[anchor * variants + class % variants];
            let scores = scores[class..].iter().step_by(classes).copied();
            let selected = selection.run(scores, |a, b| iou(corners(a), corners(b)));
            found.extend(selected.iter().map(|kept| Detection {
                corners: corners(kept.index),
                score: kept.score,
                class,
            }));
        }
    });
    let mut found: Vec<_> = by_class.into_iter().flatten().collect();
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(found)
}
