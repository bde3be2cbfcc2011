//! Every gradient against TensorFlow's, and against finite differences.

use std::collections::BTreeSet;

use tensorweir_runtime_core::autodiff::numerical_gradient;
use tensorweir_runtime_core::{Context, DType, Handle, Result, Tensor};

use super::case::{Case, agree, cases};
use super::check_all;
use crate::context;

/// The scalar that `make.py` differentiates.
fn weighted_sum(cx: &Context, tensors: Vec<Option<Handle>>) -> Result<Handle> {
    let mut total = cx.constant(0, DType::F64)?;
    for (index, tensor) in tensors.iter().enumerate() {
        let Some(tensor) = tensor.as_ref().filter(|tensor| tensor.dtype().is_float()) else { continue };
        let positions = cx.cast(cx.range(0_i64, cx.prod(cx.shape(tensor)?, 0)?, 1)?, DType::F64)?;
        let weights = cx.reshape_like(cx.cos(cx.add(positions, index as f64)?)?, tensor)?;
        total = cx.add(total, cx.sum(cx.mul(cx.cast(tensor, DType::F64)?, weights)?, ..)?)?;
    }
    Ok(total)
}

fn target(cx: &Context, case: &Case, inputs: &[Handle]) -> Result<Handle> {
    let has_scratch = case.op.contains("CrossEntropy") || case.op.contains("BatchNorm");
    let outputs = case.run(cx, inputs)?.into_iter().take(if has_scratch { 1 } else { usize::MAX });
    weighted_sum(cx, outputs.map(Some).collect())
}

/// The gradients of the float inputs.
pub(super) fn differentiate(
    cx: &Context,
    case: &Case,
    inputs: &[Handle],
    order: usize,
) -> Result<Vec<Option<Handle>>> {
    let sources: Vec<_> = inputs.iter().filter(|input| input.dtype().is_float()).collect();
    let tape = cx.tape();
    sources.iter().for_each(|&source| tape.watch(source));
    let target = match order {
        1 => target(cx, case, inputs)?,
        _ => weighted_sum(cx, differentiate(cx, case, inputs, order - 1)?)?,
    };
    tape.gradient(&target, &sources)
}

/// No gradient and a gradient of zeros say the same.
pub(super) fn dense(gradient: Option<&Tensor>, input: &Tensor) -> Tensor {
    gradient.cloned().unwrap_or_else(|| Tensor::zeros(input.dtype(), input.shape().clone()).unwrap())
}

pub(super) fn floats(case: &Case) -> impl Iterator<Item = (usize, &Tensor)> {
    case.inputs.iter().enumerate().filter(|(_, input)| input.dtype().is_float())
}

#[test]
fn first_and_second_gradients_agree() {
    let cx = context();
    check_all(|case| {
        // At a kink, a second gradient is a matter of convention.
        for (order, want) in (1..).zip(&case.gradients).take(if case.is_smooth { 2 } else { 1 }) {
            let got = differentiate(&cx, case, &case.handles(), order)
                .map_err(|error| format!("order {order}: {error}"))?;
            for (((index, input), got), want) in floats(case).zip(got).zip(want) {
                let got = dense(got.as_ref().map(|got| got.tensor().unwrap()), input);
                agree(&got, &dense(want.as_ref(), input), 10.0)
                    .map_err(|why| format!("order {order}, input {index}: {why}"))?;
            }
        }
        Ok(())
    });
}

fn suits_the_checker(case: &Case) -> bool {
    let is_fine =
        |tensor: &Tensor| !matches!(tensor.dtype(), DType::F16 | DType::BF16) && tensor.len() <= 256;
    case.is_smooth
        && !case.gradients.is_empty()
        && case.inputs.iter().chain(case.outputs.iter().flatten()).all(is_fine)
}

#[test]
fn every_differentiable_op_passes_the_numerical_checker() {
    let cx = context();
    check_all(|case| {
        if !suits_the_checker(case) {
            return Ok(());
        }
        let inputs = case.handles();
        let analytic = differentiate(&cx, case, &inputs, 1).map_err(|error| error.to_string())?;
        for ((index, input), analytic) in floats(case).zip(analytic) {
            let Some(analytic) = analytic else { continue };
            let numeric = numerical_gradient(&cx, |cx, inputs| target(cx, case, inputs), &inputs, index);
            let slack = if input.dtype() == DType::F64 { 1e7 } else { 1e3 };
            agree(analytic.tensor().unwrap(), &numeric.map_err(|error| error.to_string())?, slack)
                .map_err(|why| format!("input {index}: {why}"))?;
        }
        Ok(())
    });

    let checked: BTreeSet<_> = cases().into_iter().filter(suits_the_checker).map(|case| case.op).collect();
    let differentiable = cx.ops().iter().filter(|op| op.gradient().is_some() && !op.is_stateful());
    let unchecked: Vec<_> = differentiable.map(|op| op.name()).filter(|&op| !checked.contains(op)).collect();
    let unchecked: Vec<_> = unchecked.iter().filter(|&&op| !blocks_all_gradients(op)).collect();
    assert!(unchecked.is_empty() || std::env::var_os("FAMILY").is_some(), "{unchecked:?}");
}

/// Whether the op has cases, and TensorFlow lets no gradient through any of them, and neither do we.
fn blocks_all_gradients(op: &str) -> bool {
    thread_local!(static CASES: Vec<Case> = cases());
    let cx = context();
    let blocks = |case: &Case| {
        let ours = differentiate(&cx, case, &case.handles(), 1);
        case.gradients.is_empty() && ours.is_ok_and(|gradients| gradients.iter().all(Option::is_none))
    };
    CASES.with(|cases| {
        let mut own = cases.iter().filter(|case| case.op == op && case.outputs.is_some()).peekable();
        own.peek().is_some() && own.all(blocks)
    })
}

/// Wherever TensorFlow has a second gradient, forward mode must work and agree with the tape.
#[test]
fn tangents_agree_with_gradients() {
    let cx = context();
    check_all(|case| {
        if !suits_the_checker(case) || case.gradients.len() < 2 {
            return Ok(());
        }
        let both = || -> Result<[Handle; 2]> {
            let (inputs, mut expected) = (case.handles(), cx.constant(0, DType::F64)?);
            let gradients = differentiate(&cx, case, &inputs, 1)?;
            let forward = cx.accumulator();
            for ((index, input), gradient) in floats(case).zip(gradients) {
                let Some(gradient) = gradient else { continue };
                let tangent = cx.cos(input)?;
                forward.watch(&inputs[index], &tangent)?;
                expected = cx.add(expected, cx.cast(cx.sum(cx.mul(gradient, tangent)?, ..)?, DType::F64)?)?;
            }
            let got =
                forward.jvp(target(&cx, case, &inputs)?).map_or_else(|| cx.constant(0, DType::F64), Ok)?;
            Ok([cx.cast(got, DType::F32)?, cx.cast(expected, DType::F32)?])
        };
        let [got, expected] = both().map_err(|error| error.to_string())?;
        agree(got.tensor().unwrap(), expected.tensor().unwrap(), 100.0)
    });
}
