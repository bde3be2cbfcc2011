//! Tapes, optimizers, the parallel device and checkpoints across tasks.

use tensorweir_filesystem::{FileSystem, blocking};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::checkpoint::Manager;
use tensorweir_runtime_core::device::ParallelDevice;
use tensorweir_runtime_core::optimizer::{Adam, Optimizer, Sgd};
use tensorweir_runtime_core::{Context, Result, Tensor};

use super::{HERE, Server, TASKS, builder, connect, device, floats, install, on};
use crate::{assert_fails, context};

#[test]
fn gradient_ops_run_where_the_forward_op_ran() -> Result<()> {
    let (cx, a, b) = connect(context());
    let (x, tape) = (on(&cx, HERE, &[0.5]), cx.tape());
    tape.watch(&x);
    let mut y = x.clone();
    for (op, name) in [("Exp", HERE), ("Sin", TASKS[0]), ("Cos", TASKS[1])] {
        let _scope = cx.place_on(name)?;
        y = cx.execute_one(op, &[&y], Default::default())?;
    }
    assert_eq!((a.take_ops(), b.take_ops()), (vec!["Sin".into()], vec!["Cos".into()]));
    let dx = tape.gradient_or_zeros(&y, &[&x])?.remove(0);
    let e = 0.5_f32.exp();
    assert!((floats(&dx)[0] + e.sin().sin() * e.cos() * e).abs() < 1e-6);
    let waves = |ops: Vec<String>| Vec::from_iter(ops.into_iter().filter(|op| op == "Sin" || op == "Cos"));
    assert_eq!((waves(a.take_ops()), waves(b.take_ops())), (vec!["Cos".into()], vec!["Sin".into()]));
    assert_eq!(device(&dx), HERE);
    Ok(())
}

#[test]
fn optimizers_update_variables_on_their_worker_without_fetching() -> Result<()> {
    let optimizers: [fn() -> Box<dyn Optimizer>; 3] =
        [|| Box::new(Sgd::new(0.1)), || Box::new(Sgd::new(0.1).momentum(0.9)), || Box::new(Adam::new(0.1))];
    let (cx, a, _) = connect(context());
    for make in optimizers {
        let train = |name| {
            let (mut optimizer, variables) = (make(), [cx.variable(on(&cx, name, &[1.0, -2.0]))?]);
            let fetches = a.fetches();
            for _ in 0..3 {
                optimizer.minimize(&cx, &variables, || cx.mean(cx.square(&variables[0])?, ..))?;
            }
            assert_eq!(a.fetches(), fetches);
            variables[0].read(&cx)?.tensor().cloned()
        };
        assert_eq!(train(TASKS[0])?, train(HERE)?);
    }
    assert_eq!(a.held(), 0);
    let log = a.take_log();
    let mut names = log.iter().filter_map(|(_, attrs)| attrs.string("shared_name").ok()).peekable();
    assert!(names.peek().is_some() && names.all(|name| name == "cd2c89b7-88b7-44c8-ad83-06c2a9158347"));
    Ok(())
}

fn parallel_step(cx: &Context, both: &ParallelDevice) -> Result<()> {
    let weights = [cx.variable(both.replicate(cx, Tensor::vector([1_f32, 1.0]))?)?];
    let x = both.pack(cx, &[Tensor::vector([1_f32, 2.0]), Tensor::vector([3_f32, 4.0])])?;
    let tape = cx.tape();
    let partial = tape.gradient_or_zeros(&cx.sum(cx.mul(&x, &weights[0])?, ..)?, &weights)?;
    Sgd::new(0.5).apply(cx, &weights, &[Some(both.all_reduce(cx, &partial[0])?)])?;
    for (part, component) in both.unpack(cx, &weights[0].read(cx)?)?.iter().zip(both.components()) {
        assert_eq!((&part.device(), floats(part)), (component.name(), &[-1.0, -2.0][..]));
    }
    Ok(())
}

#[test]
fn a_parallel_device_spans_tasks_and_outlives_a_worker() -> Result<()> {
    for components in [TASKS, [HERE, TASKS[1]]] {
        for settings in [builder(), builder().asynchronous(8)] {
            let (cx, a, _) = connect(settings.build()?);
            let both = ParallelDevice::new(&cx, &HERE.replace("CPU", "PARALLEL"), &components)?;
            parallel_step(&cx, &both)?;
            let fresh = Server::new();
            install(&cx, &[&a, &fresh]);
            parallel_step(&cx, &both)?;
            assert!(fresh.take_ops().contains(&"ResourceApplyGradientDescent".into()));
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_carries_variables_to_a_new_worker() -> Result<()> {
    let fs = blocking::FileSystem::new(FileSystem::builder().registry(Registry::new()).build()?)?;
    let (cx, ..) = connect(builder().filesystem(fs).build()?);
    let folder = tempfile::tempdir().unwrap();
    let manager = Manager::new(&cx, folder.path().to_str().unwrap());
    let before = [("w", cx.variable(on(&cx, TASKS[0], &[1.0, 2.0]))?)];
    manager.save(&before)?;
    before[0].1.assign_add(&cx, Tensor::vector([0_f32; 3]))?;
    assert_fails(manager.save(&before), "AssignAddVariableOp");

    install(&cx, &[&Server::new()]);
    assert_fails(manager.restore(&before), TASKS[0]);
    let after = [("w", cx.variable(on(&cx, TASKS[0], &[0.0, 0.0]))?)];
    assert!(manager.restore(&after)?.unwrap().ends_with("ckpt-1"));
    assert_eq!(floats(&after[0].1.read(&cx)?), [1.0, 2.0]);
    Ok(())
}
