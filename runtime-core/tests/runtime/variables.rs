//! Variables, and optimizers against the steps that TensorFlow took in `fixtures/optimizers/`.

use std::thread;

use serde_json::Value;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::device::ParallelDevice;
use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::optimizer::{Adam, Optimizer, Sgd};
use tensorweir_runtime_core::{Context, DType, ErrorKind, Handle, PartialShape, Result, Tensor, Variable};

use crate::autodiff::assert_near;
use crate::{assert_fails, context, read_json};

fn floats(list: &Value) -> Vec<f32> {
    list.as_array().unwrap().iter().map(|x| x.as_f64().unwrap() as f32).collect()
}

fn read(cx: &Context, variable: &Variable) -> Vec<f32> {
    cx.cast(variable, DType::F32).unwrap().as_slice().unwrap().to_vec()
}

#[test]
fn reads_are_snapshots_and_updates_otherwise_in_place() -> Result<()> {
    let cx = context();
    let (variable, ones) = (cx.variable(Tensor::vector([1_f32, 2.0]))?, Tensor::vector([1_f32; 2]));
    let snapshot = variable.read(&cx)?;
    variable.assign_add(&cx, &ones)?;
    assert_eq!((snapshot.as_slice::<f32>()?, read(&cx, &variable)), (&[1.0, 2.0][..], vec![2.0, 3.0]));

    let address = || variable.read(&cx).unwrap().as_slice::<f32>().unwrap().as_ptr();
    let before = address();
    variable.assign_sub(&cx, &ones)?;
    let _loss = Sgd::new(0.25).minimize(&cx, std::slice::from_ref(&variable), || cx.square(&variable))?;
    assert_eq!((address(), read(&cx, &variable)), (before, vec![0.5, 1.0]));
    Ok(())
}

#[test]
fn misuse_changes_nothing() -> Result<()> {
    let cx = context();
    let variables = [cx.variable(1.0)?, cx.variable(Tensor::vector([1_f32, 2.0]))?];
    let [first, second] = &variables;
    assert_fails(
        second.assign(&cx, 1.0),
        "AssignVariableOp: cannot assign shape [] to a variable of shape [2]",
    );
    assert_fails(second.assign_add(&cx, 1.0), "of shape [2] with shape []");
    assert_fails(first.assign(&cx, Tensor::scalar(1)), "holds float32, not int32");
    assert_fails(second.gather(&cx, 2), "ResourceGather");

    let one = Handle::from(Tensor::scalar(1_f32));
    let twice = [Some(one.clone()), Some(one.clone())];
    assert_fails(Adam::new(0.1).apply(&cx, &variables, &twice), "variable 1 is float32 [2]");
    assert_fails(Adam::new(0.1).apply(&cx, &variables, &twice[1..]), "1 gradients for 2 variables");
    assert_fails(Adam::new(0.1).betas(0.9, 1.0).apply(&cx, &variables[..1], &twice[1..]), "1 is not");
    assert_fails(Sgd::new(f64::NAN).apply(&cx, &variables, &twice), "learning rate");
    assert_fails(Sgd::new(0.1).minimize(&cx, &variables, || Ok(one.clone())), "no variable has a gradient");
    let aliased = [first.handle(), first.handle(), &one, &one, &one];
    assert_fails(cx.execute("ResourceApplyKerasMomentum", &aliased, Attrs::new()), "are the same variable");
    assert_eq!((read(&cx, first), read(&cx, second)), (vec![1.0], vec![1.0, 2.0]));
    Ok(())
}

#[test]
fn a_shared_name_lasts_as_long_as_a_handle() -> Result<()> {
    let cx = context();
    let open = |dtype: DType| {
        let attrs = Attrs::new().with("dtype", dtype).with("shape", PartialShape::scalar());
        let handle = cx.execute_one("VarHandleOp", &[], attrs.with("shared_name", "shared/count"))?;
        cx.execute_one("ReadVariableOp", &[&handle], Attrs::new().with("dtype", dtype))
    };
    let variable = cx.shared_variable("shared/count", 7)?;
    assert_eq!(open(DType::I32)?.to_scalar::<i32>()?, 7);
    assert_fails(open(DType::F32), "`shared/count` is int32 []");
    assert!(cx.op("VarIsInitializedOp", &[variable.handle()])?.to_scalar::<bool>()?);
    assert!(cx.op("VariableShape", &[variable.handle()])?.as_slice::<i32>()?.is_empty());
    drop(variable);
    assert_eq!(open(DType::F32).unwrap_err().kind(), ErrorKind::FailedPrecondition);
    Ok(())
}

#[test]
fn threads_lose_no_update_and_see_none_half_done() -> Result<()> {
    let cx = context();
    let (variable, step) = (cx.variable(Tensor::vector([0_i64; 64]))?, Tensor::vector([-1_i64; 64]));
    let work = || {
        for _ in 0..200 {
            variable.assign_sub(&cx, &step).unwrap();
            assert!(variable.read(&cx).unwrap().as_slice::<i64>().unwrap().windows(2).all(|x| x[0] == x[1]));
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(variable.read(&cx)?.as_slice::<i64>()?, [800; 64]);
    Ok(())
}

#[test]
fn tapes_watch_variables_and_keep_what_was_read() -> Result<()> {
    let cx = context();
    let (scale, table) = (cx.variable(3.0)?, cx.variable(Tensor::vector([1_f32, 2.0, 4.0]))?);
    let (tape, picky) = (cx.tape(), cx.tape().only_watched());
    picky.watch(&scale);
    let y = cx.mul(table.gather(&cx, Tensor::vector([2, 0, 2]))?, &scale)?;
    scale.assign(&cx, 100.0)?;
    assert!(matches!(picky.gradient(&y, [&scale, &table])?[..], [Some(_), None]));
    let gradients = tape.gradient_or_zeros(&y, [&scale, &table])?;
    assert_eq!(
        (gradients[0].to_scalar::<f32>()?, gradients[1].as_slice::<f32>()?),
        (9.0, &[3.0, 0.0, 6.0][..])
    );
    Ok(())
}

#[test]
fn fused_updates_match_tensorflow() -> Result<()> {
    let (cx, steps) = (context(), read_json("optimizers/steps.json"));
    let ops: [(&str, usize, &[f64], usize); 3] = [
        ("ResourceApplyGradientDescent", 0, &[0.1], 2),
        ("ResourceApplyKerasMomentum", 1, &[0.1, 0.9], 3),
        ("ResourceApplyAdam", 2, &[0.5, 0.75, 0.1, 0.8, 0.9, 0.01], 9),
    ];
    // The most copies fill several blocks, on several cores.
    let runs =
        [(DType::F32, 4000, 1e-6), (DType::F64, 1, 1e-6), (DType::F16, 1, 1e-2), (DType::BF16, 1, 5e-2)];
    for (op, slots, scalars, position) in ops {
        for &nesterov in &[false, true][..=slots.min(1)] {
            for (dtype, copies, tolerance) in runs {
                let tensor = |list: &Value| cx.cast(Tensor::vector(floats(list).repeat(copies)), dtype);
                let mut state = vec![cx.variable(tensor(&steps["start"])?)?];
                for _ in 0..slots {
                    state.push(cx.variable(cx.zeros_like(&state[0])?)?);
                }
                for gradient in steps["gradients"].as_array().unwrap() {
                    let mut inputs: Vec<_> = state.iter().map(|variable| variable.handle().clone()).collect();
                    inputs.extend(scalars.iter().map(|&x| cx.constant(x, dtype).unwrap()));
                    inputs.insert(position, tensor(gradient)?);
                    let attrs = if nesterov { Attrs::new().with("use_nesterov", true) } else { Attrs::new() };
                    cx.execute(op, &inputs.iter().collect::<Vec<_>>(), attrs)?;
                }
                let expected = floats(&steps[format!("{op} {nesterov}")]);
                for (variable, expected) in state.iter().zip(expected.chunks(expected.len() / state.len())) {
                    assert_near(&read(&cx, variable), &expected.repeat(copies), tolerance);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn optimizers_match_keras_and_resume_from_their_state() -> Result<()> {
    let steps = read_json("optimizers/steps.json");
    let make = |name: &str| -> Box<dyn Optimizer> {
        match name {
            "sgd" => Box::new(Sgd::new(0.1)),
            "momentum" => Box::new(Sgd::new(0.1).momentum(0.9)),
            "nesterov" => Box::new(Sgd::new(0.1).momentum(0.9).nesterov(true)),
            "adam" => Box::new(Adam::new(0.1)),
            _ => Box::new(Adam::new(0.1).betas(0.5, 0.9).epsilon(0.01)),
        }
    };
    for asynchronous in [false, true] {
        let cx = context();
        let _scope = asynchronous.then(|| cx.use_executor(&cx.async_executor(16).unwrap()));
        for name in ["sgd", "momentum", "nesterov", "adam", "tuned adam"] {
            let variables = [cx.variable(Tensor::vector(floats(&steps["start"])))?];
            let mut optimizer = make(name);
            for gradient in steps["gradients"].as_array().unwrap() {
                optimizer
                    .minimize(&cx, &variables, || cx.mul(&variables[0], Tensor::vector(floats(gradient))))?;
                let mut resumed = make(name);
                for (new, old) in
                    resumed.state(&cx, &variables)?.iter().zip(optimizer.state(&cx, &variables)?)
                {
                    new.1.assign(&cx, &old.1)?;
                }
                optimizer = resumed;
            }
            assert_near(&read(&cx, &variables[0]), &floats(&steps[name]), 1e-5);
        }
    }
    Ok(())
}

#[test]
fn idle_averages_never_become_denormal() -> Result<()> {
    let cx = context();
    let variables = [cx.variable(Tensor::vector([1_f32; 3]))?];
    let optimizers: [Box<dyn Optimizer>; 2] =
        [Box::new(Adam::new(0.1).betas(0.5, 0.5)), Box::new(Sgd::new(0.1).momentum(0.5))];
    for mut optimizer in optimizers {
        for step in 0..160 {
            let gradient = Tensor::vector([if step == 0 { 1_f32 } else { 0.0 }, 1e-20, 1e-40]);
            optimizer.apply(&cx, &variables, &[Some(gradient.into())])?;
            for (name, slot) in optimizer.state(&cx, &variables)? {
                assert!(!read(&cx, &slot).into_iter().any(f32::is_subnormal), "{name} at step {step}");
            }
        }
    }
    Ok(())
}

#[test]
fn adam_keeps_its_slots_on_the_variables_device() -> Result<()> {
    let cx = Context::builder().registry(Registry::new()).cpu_devices(2).build()?;
    let both =
        ParallelDevice::new(&cx, "/job:localhost/replica:0/task:0/device:PARALLEL:0", &["CPU:0", "CPU:1"])?;
    let steps = read_json("optimizers/steps.json");
    let start = both.replicate(&cx, Tensor::vector(floats(&steps["start"])))?;
    let (variables, mut adam) = ([cx.variable(&start)?], Adam::new(0.1));
    for gradient in steps["gradients"].as_array().unwrap() {
        adam.minimize(&cx, &variables, || cx.mul(&variables[0], Tensor::vector(floats(gradient))))?;
    }
    for copy in both.unpack(&cx, &variables[0].read(&cx)?)? {
        assert_near(copy.as_slice()?, &floats(&steps["adam"]), 1e-5);
    }
    Ok(())
}

#[test]
fn a_trace_says_why_it_cannot_capture_parallel_values() -> Result<()> {
    let cx = Context::builder().registry(Registry::new()).cpu_devices(2).build()?;
    let name = "/job:localhost/replica:0/task:0/device:PARALLEL:0";
    let tensor = ParallelDevice::new(&cx, name, &["CPU:0", "CPU:1"])?.replicate(&cx, 2_f32)?;
    let variable = cx.variable(&tensor)?;
    let traced = cx.trace("step", &[], |cx, _| Ok(vec![variable.read(cx)?]));
    assert_fails(traced, &format!("cannot capture a variable on {name}"));
    let traced = cx.trace("step", &[], |cx, _| Ok(vec![cx.square(&tensor)?]));
    assert_fails(traced, &format!("cannot capture a tensor on {name}"));
    Ok(())
}
