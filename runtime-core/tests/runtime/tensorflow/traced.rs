//! Every case again, traced with little known of its inputs.

use std::iter;

use tensorweir_runtime_core::op::Spec;
use tensorweir_runtime_core::{Context, Handle, PartialShape, Result};

use super::case::{Case, agree};
use super::check_all;
use super::gradients::{dense, differentiate, floats};
use crate::context;

/// Traces `model` with only the ranks of the case's inputs known, and calls it on them.
fn run_traced(
    cx: &Context,
    case: &Case,
    model: impl FnOnce(&Context, &[Handle]) -> Result<Vec<Handle>>,
) -> Result<Vec<Handle>> {
    let ranks =
        case.inputs.iter().map(|input| Spec::new(input.dtype(), PartialShape::of_rank(input.shape().rank())));
    cx.trace("case", &ranks.collect::<Vec<_>>(), model)?.call(cx, &case.handles())
}

fn compare(case: &Case, got: Result<Vec<Handle>>) -> Result<(), String> {
    match (got, &case.outputs) {
        (Ok(got), Some(want)) if got.len() == want.len() => {
            iter::zip(got, want).try_for_each(|(got, want)| agree(got.tensor().unwrap(), want, 1.0))
        }
        (Err(_), None) => Ok(()),
        (got, want) => Err(format!("got {got:?}, but TensorFlow {want:?}")),
    }
}

#[test]
fn results_agree_with_one_plan_and_with_exact_plans() {
    let cx = context();
    for jit in [false, true] {
        cx.set_jit_compile_rewrite(jit);
        check_all(|case| {
            // An op that gives nothing is not needed, and so does not get to fail.
            if case.def(&cx)?.outputs().is_empty() {
                return Ok(());
            }
            compare(case, run_traced(&cx, case, |cx, inputs| Ok(case.run(cx, inputs)?.into_vec())))
        });
    }
}

#[test]
fn results_agree_when_ops_run_as_functions() {
    let cx = context();
    cx.set_run_eager_op_as_function(true);
    check_all(|case| compare(case, case.run(&cx, &case.handles()).map(|outputs| outputs.into_vec())));
}

#[test]
fn results_agree_on_a_remote_device() {
    let cx = crate::remote::context_with_worker();
    let _scope = cx.place_on("/job:worker").unwrap();
    let read = |outputs: Vec<Handle>| {
        outputs.iter().try_for_each(|output| output.tensor().map(drop)).map(|()| outputs)
    };
    check_all(|case| {
        if case.def(&cx)?.outputs().is_empty() {
            return Ok(());
        }
        let run = |cx: &Context, inputs: &[Handle]| Ok(case.run(cx, inputs)?.into_vec());
        compare(case, run(&cx, &case.handles()).and_then(read))?;
        compare(case, run_traced(&cx, case, run).and_then(read))
    });
}

#[test]
fn first_gradients_agree() {
    let cx = context();
    check_all(|case| {
        let Some(want) = case.gradients.first() else { return Ok(()) };
        let got = run_traced(&cx, case, |cx, inputs| {
            let gradients = iter::zip(differentiate(cx, case, inputs, 1)?, floats(case));
            gradients.map(|(got, (index, _))| got.map_or_else(|| cx.zeros_like(&inputs[index]), Ok)).collect()
        });
        for (((index, input), got), want) in
            floats(case).zip(got.map_err(|error| error.to_string())?).zip(want)
        {
            agree(got.tensor().unwrap(), &dense(want.as_ref(), input), 10.0)
                .map_err(|why| format!("input {index}: {why}"))?;
        }
        Ok(())
    });
}
