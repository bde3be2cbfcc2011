//! Tapes, accumulators and the numerical checker, against derivatives worked out by hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::autodiff::{numerical_gradient, numerical_jacobian};
use tensorweir_runtime_core::op::{Arg, Attrs, OpDef, OpRegistry, same_shape};
use tensorweir_runtime_core::{Context, DType, ErrorKind, Handle, Result, Tensor};

use crate::{assert_fails, context};

fn scalar(x: f32) -> Handle {
    Tensor::scalar(x).into()
}

fn vector<const N: usize>(values: [f32; N]) -> Handle {
    Tensor::vector(values).into()
}

fn matrix(values: [f32; 4]) -> Handle {
    Tensor::new([2, 2], values.into()).unwrap().into()
}

fn values(value: &Option<Handle>) -> &[f32] {
    value.as_ref().unwrap().as_slice().unwrap()
}

#[track_caller]
pub(crate) fn assert_near(actual: &[f32], expected: &[f32], tolerance: f32) {
    let near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

#[test]
fn a_persistent_tape_answers_twice_and_another_once() -> Result<()> {
    let (cx, x) = (context(), scalar(3.0));
    let (persistent, once) = (cx.persistent_tape(), cx.tape());
    persistent.watch(&x);
    once.watch(&x);
    let y = cx.mul(&x, &x)?;
    let z = cx.mul(&y, &y)?;
    let gradients = once.gradient(&z, [&x, &y, &z, &x])?;
    assert_eq!(gradients.iter().map(|g| values(g)[0]).collect::<Vec<_>>(), [108.0, 18.0, 1.0, 108.0]);
    assert_eq!(once.recorded_ops(), 0);
    assert_eq!(once.gradient(&y, [&x]).unwrap_err().kind(), ErrorKind::FailedPrecondition);
    assert_eq!(values(&persistent.gradient(&z, [&x])?[0]), [108.0]);
    assert_eq!(values(&persistent.gradient(&y, [&x])?[0]), [6.0]);
    Ok(())
}

#[test]
fn only_ops_on_tracked_floats_are_recorded() -> Result<()> {
    let (cx, x, other, count) = (context(), scalar(2.0), scalar(5.0), Handle::from(Tensor::scalar(3)));
    let tape = cx.persistent_tape();
    tape.watch(&x);
    tape.watch(&count);
    let paused = {
        let _pause = tape.pause();
        cx.square(&x)?
    };
    let _kept = [cx.square(&other)?, cx.cast(&count, DType::F32)?, cx.less(&x, 1.0)?, cx.stop_gradient(&x)?];
    assert_eq!(tape.recorded_ops(), 0);

    let y = cx.mul(cx.mul(&x, &other)?, &paused)?;
    tape.watch(&other);
    let gradients = tape.gradient(&y, [&x, &other, &count])?;
    assert_eq!(values(&gradients[0]), [20.0]);
    assert!(gradients[1].is_none() && gradients[2].is_none());
    tape.stop();
    assert!(tape.gradient(&cx.square(&x)?, [&x])?[0].is_none());
    Ok(())
}

#[test]
fn targets_are_weighted_and_summed() -> Result<()> {
    let (cx, x) = (context(), vector([1.0, 2.0]));
    let tape = cx.tape();
    tape.watch(&x);
    let (square, triple) = (cx.square(&x)?, cx.mul(&x, 3.0)?);
    assert_fails(tape.weighted_gradient(&[(&square, Some(&scalar(1.0)))], [&x]), "float32 [] does not fit");
    assert_fails(tape.gradient(&cx.shape(&x)?, [&x]), "target 0 is int64");
    let weights = vector([10.0, 100.0]);
    let gradients =
        tape.weighted_gradient(&[(&square, Some(&weights)), (&triple, None), (&x, None)], [&x])?;
    assert_eq!(values(&gradients[0]), [24.0, 404.0]);
    Ok(())
}

#[test]
fn unconnected_sources_get_nothing_or_zeros() -> Result<()> {
    let (cx, x, idle) = (context(), scalar(2.5), vector([1.0, 2.0]));
    let variable = cx.variable(vector([1.0; 3]))?;
    let tape = cx.persistent_tape();
    [&x, &idle].iter().for_each(|source| tape.watch(source));
    let y = cx.add(cx.floor(&x)?, cx.stop_gradient(&x)?)?;
    assert!(tape.gradient(&y, [&x, &idle, variable.handle()])?.iter().all(Option::is_none));
    let zeros = tape.gradient_or_zeros(&y, [&idle, variable.handle()])?;
    assert_eq!((zeros[0].as_slice::<f32>()?, zeros[1].as_slice::<f32>()?), (&[0.0; 2][..], &[0.0; 3][..]));
    Ok(())
}

#[test]
fn nested_tapes_give_higher_orders() -> Result<()> {
    let (cx, x) = (context(), scalar(5.0));
    let orders = |f: &dyn Fn() -> Result<Handle>| -> Result<Vec<f32>> {
        let tapes = [cx.tape(), cx.tape(), cx.tape()];
        tapes.iter().for_each(|tape| tape.watch(&x));
        let mut y = f()?;
        let mut next = |tape: &tensorweir_runtime_core::autodiff::Tape| {
            y = tape.gradient_or_zeros(&y, [&x])?.remove(0);
            y.to_scalar()
        };
        tapes.iter().rev().map(&mut next).collect()
    };
    assert_eq!(orders(&|| cx.mul(&x, &x))?, [10.0, 2.0, 0.0]);
    // This gradient is made from the op's output, which only the tapes still hold.
    assert_near(&orders(&|| cx.neg(cx.exp(cx.sub(&x, 5.0)?)?))?, &[-1.0; 3], 1e-6);
    Ok(())
}

#[test]
fn ops_go_with_their_last_output() -> Result<()> {
    let registry = Registry::new();
    let (cx, x) = (Context::builder().registry(registry).build()?, scalar(2.0));
    let tape = cx.tape();
    tape.watch(&x);
    let y = cx.exp(&x)?;
    let z = cx.exp(cx.neg(&y)?)?;
    assert_eq!((tape.recorded_ops(), cx.snapshot().tape_ops), (3, 3));
    drop(z);
    assert_eq!((tape.recorded_ops(), cx.snapshot().tape_ops), (1, 1));
    drop(y);
    let y = cx.square(&x)?;
    assert_eq!((tape.recorded_ops(), cx.snapshot().tape_ops), (1, 1));
    drop(tape);
    assert_eq!((y.to_scalar::<f32>()?, cx.snapshot().tape_ops), (4.0, 0));
    Ok(())
}

#[test]
fn the_backward_pass_frees_ops_as_it_goes() -> Result<()> {
    let (cx, x, held) = (context(), scalar(2.0), Arc::new(AtomicUsize::new(0)));
    let tape = cx.tape();
    tape.watch(&x);
    let seen = Arc::clone(&held);
    let [first] = cx.custom_gradient(
        &[&x],
        || Ok([x.clone()]),
        move |cx, op| {
            seen.store(cx.snapshot().tape_ops as usize, Ordering::Relaxed);
            Ok(op.gradients.to_vec())
        },
    )?;
    let (later, _aside) = (cx.neg(cx.neg(&first)?)?, cx.exp(&x)?);
    tape.gradient(&later, [&x])?;
    assert_eq!(held.load(Ordering::Relaxed), 1);
    Ok(())
}

#[test]
fn long_chains_and_wide_fans_need_no_stack() -> Result<()> {
    let run = || -> Result<()> {
        let (cx, x) = (context(), scalar(1.0));
        let tape = cx.persistent_tape();
        tape.watch(&x);
        let y = (0..5000).try_fold(x.clone(), |y, _| cx.add(&y, &x))?;
        assert_eq!(values(&tape.gradient(&y, [&x])?[0]), [5001.0]);
        drop(y);
        assert_eq!(tape.recorded_ops(), 0);
        Ok(())
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap()
}

#[test]
fn a_new_value_never_inherits_the_place_of_a_dropped_one() -> Result<()> {
    let cx = context();
    let tape = cx.tape();
    for _ in 0..100 {
        tape.watch(scalar(1.0));
        let _kept = cx.square(scalar(1.0))?;
        assert_eq!(tape.recorded_ops(), 0);
    }
    Ok(())
}

#[test]
fn custom_gradients_get_masks_and_default_zeros() -> Result<()> {
    let (cx, a, b) = (context(), scalar(2.0), scalar(3.0));
    let tape = cx.tape();
    [&a, &b].iter().for_each(|source| tape.watch(source));
    let [_, product] = cx.custom_gradient(
        &[&a, &b],
        || Ok([vector([1.0, 1.0]), cx.mul(&a, &b)?]),
        |cx, op| {
            assert!(op.needs(0) && !op.needs(1));
            assert_eq!(values(&op.gradients[0]), [0.0, 0.0]);
            Ok(vec![Some(cx.mul(op.gradients[1].as_ref().unwrap(), 7.0)?), None])
        },
    )?;
    let [skipped] = cx.custom_gradient(&[&a], || Ok([a.clone()]), |_, _| unreachable!())?;
    let [blocked] = cx.custom_gradient(&[&skipped], || Ok([skipped.clone()]), |_, _| Ok(vec![None]))?;
    assert_eq!(values(&tape.gradient(&cx.add(&product, &blocked)?, [&a])?[0]), [7.0]);
    Ok(())
}

#[test]
fn faulty_gradients_are_named() -> Result<()> {
    static OPAQUE: OpDef = OpDef::new("Opaque", same_shape, |_, inputs| Ok([inputs[0].clone()].into()))
        .with_inputs(&[Arg::fixed("x", DType::F32)])
        .with_outputs(&[Arg::fixed("y", DType::F32)]);
    let mut ops = OpRegistry::builtin();
    assert_eq!(ops.get("Opaque").unwrap_err().kind(), ErrorKind::NotFound);
    ops.register(&OPAQUE)?;
    assert_eq!(ops.register(&OPAQUE).unwrap_err().kind(), ErrorKind::AlreadyExists);
    let (cx, x) = (Context::builder().registry(Registry::new()).ops(ops).build()?, scalar(2.0));
    let tape = cx.persistent_tape();
    tape.watch(&x);

    let opaque = cx.op("Opaque", &[&x])?;
    let y = cx.square(&opaque)?;
    assert_eq!(values(&tape.gradient(&y, [&opaque])?[0]), [4.0]);
    assert_eq!(tape.gradient(&y, [&x]).unwrap_err().kind(), ErrorKind::Invalid);
    assert_fails(tape.gradient(&y, [&x]), "Opaque has no gradient");
    let [y] = cx.custom_gradient(&[&x], || Ok([x.clone()]), |_, _| Ok(vec![None, None]))?;
    assert_fails(tape.gradient(&y, [&x]), "2 gradients were returned for 1 inputs");
    let [y] = cx.custom_gradient(&[&x], || Ok([x.clone()]), |_, _| Ok(vec![Some(vector([1.0, 2.0]))]))?;
    assert_fails(tape.gradient(&y, [&x]), "input 0: a derivative of float32 [2] does not fit");
    Ok(())
}

#[test]
fn tangents_follow_ops_and_add_up() -> Result<()> {
    let (cx, x, constant) = (context(), matrix([1.0, 2.0, 3.0, 4.0]), matrix([0.5, -1.0, 1.0, 1.0]));
    let variable = cx.variable(3.0)?;
    let forward = cx.accumulator();
    assert_fails(forward.watch(&x, &scalar(1.0)), "does not fit");
    forward.watch(&x, &matrix([1.0, 0.0, 0.0, 0.0]))?;
    forward.watch(&x, &matrix([1.0, 0.0, 0.0, 1.0]))?;
    forward.watch(&variable, &scalar(0.5))?;
    assert_eq!(values(&forward.jvp(cx.matmul(&x, &constant)?)), [1.0, -2.0, 1.0, 1.0]);
    assert_eq!(values(&forward.jvp(cx.mul(&x, &variable)?)), [6.5, 1.0, 1.5, 5.0]);
    assert_eq!(values(&forward.jvp(cx.add_n(&[&x, &constant, &x])?)), [4.0, 0.0, 0.0, 2.0]);
    assert_eq!(values(&forward.jvp(&cx.unstack(&x, 0)?[1])), [0.0, 1.0]);
    assert!(forward.jvp(cx.square(&constant)?).is_none() && forward.jvp(cx.stop_gradient(&x)?).is_none());
    let _pause = forward.pause();
    assert!(forward.jvp(cx.square(&x)?).is_none());
    Ok(())
}

#[test]
fn accumulators_nest_with_each_other_and_with_tapes() -> Result<()> {
    // At 0, e^(2x) has the derivatives 2 and 4.
    let (cx, x, one) = (context(), scalar(0.0), scalar(1.0));
    let f = || cx.add(cx.exp(cx.mul(&x, 2.0)?)?, 1.0);
    {
        let (outer, inner) = (cx.accumulator(), cx.accumulator());
        outer.watch(&x, &one)?;
        inner.watch(&x, &one)?;
        let y = f()?;
        assert_eq!(values(&inner.jvp(&y)), [2.0]);
        assert_eq!(values(&outer.jvp(inner.jvp(&y).unwrap())), [4.0]);
        assert!(inner.jvp(outer.jvp(&y).unwrap()).is_none());
    }
    {
        let (outer, inner) = (cx.accumulator(), cx.tape());
        outer.watch(&x, &one)?;
        inner.watch(&x);
        assert_eq!(values(&outer.jvp(&inner.gradient_or_zeros(&f()?, [&x])?[0])), [4.0]);
    }
    {
        let (outer, inner) = (cx.tape(), cx.accumulator());
        outer.watch(&x);
        inner.watch(&x, &one)?;
        assert_eq!(values(&outer.gradient(&inner.jvp(f()?).unwrap(), [&x])?[0]), [4.0]);
    }
    assert_eq!(cx.snapshot().tape_ops, 0);
    Ok(())
}

#[test]
fn the_checker_differentiates_a_matrix_product() -> Result<()> {
    let inputs = [matrix([1.0, 2.0, 3.0, 4.0]), matrix([0.5, -1.0, 1.0, 1.0])];
    let gradient = numerical_gradient(&context(), |cx, x| cx.matmul(&x[0], &x[1]), &inputs, 0)?;
    assert_eq!(gradient.shape().dims(), [2, 2]);
    assert_near(gradient.as_slice()?, &[-0.5, 2.0, -0.5, 2.0], 1e-3);
    Ok(())
}

#[test]
fn the_checker_agrees_with_the_tape_on_cross_entropy() -> Result<()> {
    let (cx, inputs) = (context(), [matrix([1.0, 2.0, -3.0, 0.5]), Tensor::vector([1, 0]).into()]);
    let model = |cx: &Context, x: &[Handle]| cx.sparse_softmax_cross_entropy(&x[0], &x[1]);
    let tape = cx.tape();
    tape.watch(&inputs[0]);
    let numerical = numerical_gradient(&cx, model, &inputs, 0)?;
    assert_near(numerical.as_slice()?, values(&tape.gradient(&model(&cx, &inputs)?, &inputs)?[0]), 1e-3);
    assert_fails(numerical_gradient(&cx, model, &inputs, 1), "input 1 is int32");
    assert_fails(numerical_gradient(&cx, model, &inputs, 2), "no input 2 among 2");
    assert_fails(numerical_gradient(&cx, |cx, x| cx.shape(&x[0]), &inputs, 0), "output is int64");
    Ok(())
}

#[test]
fn the_checker_has_a_step_for_every_input() -> Result<()> {
    let cx = context();
    let awkward = [vector([0.0, -1.0, 1e-12, 1e4])];
    assert_near(
        numerical_gradient(&cx, |cx, x| cx.add(&x[0], 1.0), &awkward, 0)?.as_slice()?,
        &[1.0; 4],
        1e-3,
    );
    let near_the_edge = numerical_gradient(&cx, |cx, x| cx.log(&x[0]), &[scalar(1e-3)], 0)?;
    assert_near(near_the_edge.as_slice()?, &[1000.0], 1.0);
    let double = numerical_gradient(&cx, |cx, x| cx.sin(&x[0]), &[Tensor::scalar(1_f64).into()], 0)?;
    assert!((double.to_scalar::<f64>()? - 1_f64.cos()).abs() < 1e-9);
    Ok(())
}

#[test]
fn the_jacobian_shows_what_a_sum_hides() -> Result<()> {
    let model = |cx: &Context, x: &[Handle]| cx.mul(cx.softmax(&x[0])?, vector([1.0, 2.0]));
    let jacobian = numerical_jacobian(&context(), model, &[vector([0.0, 0.0])], 0)?;
    assert_eq!(jacobian.shape().dims(), [2, 2]);
    assert_near(jacobian.as_slice()?, &[0.25, -0.25, -0.5, 0.5], 1e-3);
    Ok(())
}

#[test]
fn a_tape_never_reads_a_value() -> Result<()> {
    static GATE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    static LATE: OpDef = OpDef::new(
        "Late",
        |_, _| Ok(vec![tensorweir_runtime_core::PartialShape::unknown()]),
        |_, _| Ok([GATE.lock().map(|_| Tensor::vector([1_f32, 2.0])).unwrap()].into()),
    )
    .with_outputs(&[Arg::fixed("y", DType::F32)]);
    let mut ops = OpRegistry::builtin();
    ops.register(&LATE)?;
    let cx = Context::builder().registry(Registry::new()).ops(ops).asynchronous(1000).build()?;

    let closed = GATE.lock().unwrap();
    let x = cx.execute_one("Late", &[], Attrs::new())?;
    let tape = cx.tape();
    tape.watch(&x);
    let gradients = tape.gradient(&cx.mul(cx.mul(&x, &x)?, 3.0)?, [&x])?;
    drop(closed);
    assert_eq!(values(&gradients[0]), [6.0, 12.0]);
    Ok(())
}
