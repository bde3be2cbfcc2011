//! Traced functions against the same code run eagerly.

use tensorweir_runtime_core::autodiff::traced_numerical_gradient;
use tensorweir_runtime_core::graph::Graph;
use tensorweir_runtime_core::op::Spec;
use tensorweir_runtime_core::optimizer::{Adam, Optimizer};
use tensorweir_runtime_core::trace::Traced;
use tensorweir_runtime_core::{Context, DType, Generator, Handle, PartialShape, Result, Tensor, Variable};

use crate::{assert_fails, context};

fn floats<const N: usize>(dims: [Option<usize>; N]) -> [Spec; 1] {
    [Spec::new(DType::F32, PartialShape::new(dims))]
}

fn vector<const N: usize>(values: [f32; N]) -> [Handle; 1] {
    [Tensor::vector(values).into()]
}

fn rows(count: usize) -> [Handle; 1] {
    [Tensor::new([count, 2], (0..2 * count).map(|at| (at as f32).sin()).collect()).unwrap().into()]
}

fn values(handle: &Handle) -> &[f32] {
    handle.as_slice().unwrap()
}

fn ops(graph: &Graph) -> Vec<&str> {
    graph.nodes().map(|(_, node)| node.op()).collect()
}

#[track_caller]
fn assert_near(got: &[f32], want: &[f32], tolerance: f32) {
    assert!(
        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance),
        "{got:?} {want:?}"
    );
}

#[test]
fn arguments_are_checked() -> Result<()> {
    let cx = context();
    let negate = cx.trace("negate", &floats([None, Some(2)]), |cx, x| Ok([cx.neg(&x[0])?]))?;
    assert_eq!(negate.results()[0].1, floats([None, Some(2)])[0]);
    assert_fails(negate.call(&cx, &[]), "calling `negate`: it takes 1 arguments, not 0");
    assert_fails(negate.call(&cx, &vector([1.0])), "argument 0 must be");
    assert_fails(negate.call(&cx, &[cx.cast(&rows(1)[0], DType::F64)?]), "argument 0 must be");
    let vague = cx.trace("vague", &floats([None, None]), |cx, x| negate.call(cx, x))?;
    vague.call(&cx, &rows(3))?;
    assert_fails(vague.call(&cx, &[cx.zeros(DType::F32, [1, 3])?]), "EnsureShape");
    assert_fails(
        cx.trace("bad", &floats([Some(3)]), |cx, x| Ok([cx.add(&x[0], &rows(1)[0])?])),
        "tracing `bad`",
    );
    assert!(!cx.is_tracing());
    Ok(())
}

#[test]
fn a_symbol_cannot_be_read_or_leave_its_trace() -> Result<()> {
    let (cx, mut kept) = (context(), None);
    cx.trace("first", &floats([]), |cx, x| {
        assert_fails(x[0].to_scalar::<f32>(), "trace of `first`, and has no value");
        assert_fails(cx.variable(&x[0]), "cannot be symbolic");
        kept = Some(x[0].clone());
        Ok([])
    })?;
    let kept = kept.unwrap();
    assert_fails(cx.neg(&kept), "outside that trace");
    assert_fails(cx.trace("second", &[], |cx, _| Ok([cx.neg(&kept)?])), "outside that trace");
    assert_fails(cx.trace("third", &[], |_, _| Ok([kept.clone()])), "outside that trace");
    Ok(())
}

#[test]
fn effects_keep_their_order_and_wait_for_the_executor() -> Result<()> {
    let cx = context();
    let _queued = cx.use_executor(&cx.async_executor(0)?);
    let total = cx.variable(Tensor::vector([0_f32]))?;
    let add = cx.trace("add", &floats([Some(1)]), |cx, x| {
        let before = total.read(cx)?;
        assert_eq!(&before.shape(), total.shape());
        total.assign_add(cx, &x[0])?;
        let after = total.read(cx)?;
        total.assign(cx, cx.mul(&after, 10.0)?)?;
        Ok([before, after])
    })?;
    total.assign(&cx, Tensor::vector([1_f32]))?;
    let results = add.call(&cx, &vector([2.0]))?;
    assert_eq!([values(&results[0]), values(&results[1]), values(&total.read(&cx)?)], [[1.0], [3.0], [30.0]]);
    assert_fails(add.freeze(&cx), "AssignAddVariableOp does more than read");
    Ok(())
}

#[test]
fn nested_traces_capture_and_calls_are_inlined() -> Result<()> {
    let cx = context();
    let outer = cx.trace("outer", &floats([None]), |cx, x| {
        let scale = cx.trace("scale", &floats([None]), |cx, y| Ok([cx.mul(&x[0], &y[0])?]))?;
        scale.call(cx, &scale.call(cx, x)?)
    })?;
    assert_eq!(ops(outer.graph()).iter().filter(|&&op| op == "Mul").count(), 2);
    assert_eq!(values(&outer.call(&cx, &vector([2.0, 3.0]))?[0]), [8.0, 27.0]);
    Ok(())
}

#[test]
fn threads_share_a_function_and_its_variable() -> Result<()> {
    let cx = context();
    let count = cx.variable(0)?;
    let increment = cx.trace("increment", &[], |cx, _| count.assign_add(cx, 1).map(|()| []))?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| assert!(increment.call(&cx, &[]).unwrap().is_empty())));
        }
    });
    assert_eq!(count.read(&cx)?.to_scalar::<i32>()?, 100);
    Ok(())
}

struct Trainer {
    weights: [Variable; 1],
    adam: Adam,
    random: Generator,
}

impl Trainer {
    fn new(cx: &Context) -> Result<Self> {
        Ok(Self { weights: [cx.variable(&rows(2)[0])?], adam: Adam::new(0.1), random: Generator::new(3) })
    }

    fn step(&mut self, cx: &Context, x: &[Handle]) -> Result<[Handle; 1]> {
        let loss = || {
            let y = cx.matmul(self.random.dropout(cx, &x[0], 0.3)?, &self.weights[0])?;
            cx.mean(cx.squared_difference(y, &x[0])?, ..)
        };
        Ok([self.adam.minimize(cx, &self.weights, loss)?])
    }
}

#[test]
fn a_traced_training_step_with_dropout_follows_the_eager_one() -> Result<()> {
    for jit in [false, true] {
        let cx = context();
        cx.set_jit_compile_rewrite(jit);
        let (mut eager, mut traced) = (Trainer::new(&cx)?, Trainer::new(&cx)?);
        let step = cx.trace("step", &floats([None, Some(2)]), |cx, x| traced.step(cx, x))?;
        for x in [8, 8, 5, 8].map(rows) {
            assert_near(values(&step.call(&cx, &x)?[0]), values(&eager.step(&cx, &x)?[0]), 1e-5);
        }
        assert_near(values(&traced.weights[0].read(&cx)?), values(&eager.weights[0].read(&cx)?), 1e-5);
    }
    Ok(())
}

#[test]
fn tapes_see_through_a_call_to_second_order() -> Result<()> {
    let cx = context();
    let w = cx.variable(2.0)?;
    let f = cx.trace("f", &floats([None]), |cx, x| Ok([cx.mul(cx.square(&x[0])?, &w)?]))?;
    let (x, outer, inner) = (vector([3.0]), cx.tape(), cx.tape());
    outer.watch(&x[0]);
    inner.watch(&x[0]);
    let first = inner.gradient_or_zeros(&f.call(&cx, &x)?[0], [&x[0], w.handle()])?;
    assert_eq!([values(&first[0]), values(&first[1])], [[12.0], [9.0]]);
    assert_eq!(values(&outer.gradient_or_zeros(&first[0], &x)?[0]), [4.0]);
    Ok(())
}

#[test]
fn custom_gradients_and_pauses_outlive_the_trace() -> Result<()> {
    let cx = context();
    let inner = cx.trace("inner", &floats([None]), |cx, x| {
        let [y] = cx.custom_gradient(
            &[&x[0]],
            || Ok([cx.square(&x[0])?]),
            |cx, op| Ok(vec![Some(cx.mul(op.dy()?, 7.0)?)]),
        )?;
        let pause = cx.pause_recording();
        let hidden = cx.mul(&x[0], 100.0)?;
        drop(pause);
        Ok([cx.add(y, hidden)?])
    })?;
    let outer = cx.trace("outer", &floats([None]), |cx, x| inner.call(cx, x))?;
    let (x, tape) = (vector([3.0]), cx.tape());
    assert_eq!(values(&outer.call(&cx, &x)?[0]), [309.0]);
    tape.watch(&x[0]);
    assert_eq!(values(&tape.gradient_or_zeros(&outer.call(&cx, &x)?[0], &x)?[0]), [7.0]);
    Ok(())
}

#[test]
fn reductions_have_gradients_when_even_the_rank_is_unknown() -> Result<()> {
    let cx = context();
    let model = |cx: &Context, x: &[Handle]| {
        let tape = cx.tape();
        tape.watch(&x[0]);
        let parts = [cx.sum(&x[0], -1)?, cx.mean(&x[0], -1)?, cx.max(&x[0], -1)?, cx.prod(&x[0], -1)?];
        tape.gradient_or_zeros(&cx.prod(cx.add_n(&parts.each_ref())?, ..)?, x)
    };
    let traced = cx.trace("reduce", &[Spec::new(DType::F32, PartialShape::unknown())], model)?;
    assert_near(values(&traced.call(&cx, &rows(3))?[0]), values(&model(&cx, &rows(3))?[0]), 1e-5);
    Ok(())
}

#[test]
fn the_numerical_checker_runs_a_traced_model() -> Result<()> {
    let inputs = [[1_f32, 2.0, 3.0, 4.0], [0.5, -1.0, 1.0, 1.0]]
        .map(|x| Tensor::new([2, 2], x.to_vec()).unwrap().into());
    let model = |cx: &Context, x: &[Handle]| {
        assert!(x[0].is_symbolic());
        cx.matmul(&x[0], &x[1])
    };
    assert_near(
        traced_numerical_gradient(&context(), model, &inputs, 0)?.as_slice()?,
        &[-0.5, 2.0, -0.5, 2.0],
        1e-2,
    );
    Ok(())
}

#[test]
fn freezing_keeps_the_values_of_that_moment() -> Result<()> {
    let cx = context();
    let table = cx.variable(Tensor::vector([1_f32, 2.0]))?;
    let index = [Spec::new(DType::I32, PartialShape::scalar())];
    let live = cx.trace("look_up", &index, |cx, at| Ok([cx.add(table.gather(cx, &at[0])?, &table)?]))?;
    let frozen = live.freeze(&cx)?;
    table.assign(&cx, Tensor::vector([10_f32, 20.0]))?;
    let at = [Tensor::scalar(1).into()];
    assert_eq!(values(&live.call(&cx, &at)?[0]), [30.0, 40.0]);
    assert_eq!(values(&frozen.call(&cx, &at)?[0]), [3.0, 4.0]);
    assert_eq!(ops(frozen.graph()).iter().filter(|&&op| op == "Placeholder").count(), 1);
    Ok(())
}

#[test]
fn jit_keeps_a_bounded_number_of_fused_plans_for_exact_shapes() -> Result<()> {
    let cx = context();
    let dense = cx.trace("dense", &floats([None, Some(2)]), |cx, x| {
        let y = cx.relu(cx.bias_add(cx.matmul(&x[0], &rows(2)[0])?, &vector([1.0, -1.0])[0])?)?;
        Ok([cx.div(y, cx.cast(cx.prod(cx.shape(&x[0])?, 0)?, DType::F32)?)?])
    })?;
    let general = [dense.call(&cx, &rows(3))?, dense.call(&cx, &rows(4))?];
    let steps = || Result::<Vec<_>>::Ok(dense.steps(&cx, &rows(3))?.into_iter().map(|(_, op)| op).collect());
    assert!(steps()?.contains(&"Shape") && dense.cached_plans() == 1);

    cx.set_jit_compile_rewrite(true);
    for count in [3, 4, 3] {
        assert_near(values(&dense.call(&cx, &rows(count))?[0]), values(&general[count - 3][0]), 1e-6);
    }
    let exact = steps()?;
    assert_eq!(dense.cached_plans(), 3);
    assert!(!exact.contains(&"Shape") && exact.iter().any(|op| op.starts_with("_Fused")), "{exact:?}");

    (1..2 * Traced::MAX_PLANS).try_for_each(|count| dense.call(&cx, &rows(count)).map(drop))?;
    assert_eq!(dense.cached_plans(), Traced::MAX_PLANS);
    Ok(())
}

#[test]
fn an_eager_op_can_run_as_a_function() -> Result<()> {
    let (cx, [x]) = (context(), vector([3.0]));
    cx.neg(&x)?;
    assert!(cx.op_functions().is_empty());
    cx.set_run_eager_op_as_function(true);
    let tape = cx.tape();
    tape.watch(&x);
    let y = cx.mul(cx.mul(&x, &x)?, &x)?;
    assert_eq!(
        cx.op_functions().iter().map(ops).collect::<Vec<_>>(),
        [["Placeholder", "Placeholder", "Mul"]]
    );
    assert_eq!(values(&tape.gradient_or_zeros(&y, [&x])?[0]), [27.0]);
    let total = cx.variable(&x)?;
    total.assign_add(&cx, &y)?;
    assert_eq!(values(&total.read(&cx)?), [30.0]);
    Ok(())
}
