//! Remote devices, on workers in this process.

mod training;
mod worker;

use std::sync::{Arc, Barrier};

use tensorweir_runtime_core::device::remote::Worker;
use tensorweir_runtime_core::op::{Arg, Attrs, OpDef, OpRegistry, Spec};
use tensorweir_runtime_core::{Context, DType, ErrorKind, Handle, PartialShape, Resource, Tensor};

use self::worker::Server;
use crate::executors::builder;
use crate::{assert_fails, context};

const HERE: &str = "/job:localhost/replica:0/task:0/device:CPU:0";
const TASKS: [&str; 2] =
    ["/job:worker/replica:0/task:0/device:CPU:0", "/job:worker/replica:0/task:1/device:CPU:0"];

fn install(cx: &Context, servers: &[&Arc<Server>]) {
    let device = |(name, server): (&&str, &&Arc<Server>)| {
        (name.parse().unwrap(), Arc::clone(server) as Arc<dyn Worker>)
    };
    cx.set_remote_devices(TASKS.iter().zip(servers).map(device).collect()).unwrap();
}

fn connect(cx: Context) -> (Context, Arc<Server>, Arc<Server>) {
    let (a, b) = (Server::new(), Server::new());
    install(&cx, &[&a, &b]);
    (cx, a, b)
}

/// A context whose job `worker` has two tasks.
pub(crate) fn context_with_worker() -> Context {
    connect(context()).0
}

fn on(cx: &Context, device: &str, values: &[f32]) -> Handle {
    cx.copy_to(&Tensor::vector(values.iter().copied()).into(), device).unwrap()
}

fn floats(value: &Handle) -> &[f32] {
    value.as_slice().unwrap()
}

fn device(value: &Handle) -> String {
    value.device().to_string()
}

fn pair() -> Spec {
    Spec::new(DType::F32, PartialShape::new([Some(2)]))
}

#[test]
fn results_stay_remote_until_read_and_go_when_dropped() {
    let (cx, a, _) = connect(context());
    let _scope = cx.place_on("/job:worker/task:0").unwrap();
    let y = cx.square(cx.add(Tensor::vector([1_f32, 2.0]), 1).unwrap()).unwrap();
    assert_eq!((device(&y), y.shape(), a.fetches(), a.held()), (TASKS[0].into(), pair().shape, 0, 1));
    assert_eq!((floats(&y), floats(&y), a.fetches()), (&[4.0, 9.0][..], &[4.0, 9.0][..], 1));
    drop(y);
    assert_eq!(a.held(), 0);
    let kinds: Vec<_> = cx.snapshot().devices.into_iter().map(|device| device.kind).collect();
    assert_eq!(kinds, ["cpu", "remote", "remote"]);
}

#[test]
fn a_resource_pins_then_the_scope_decides_then_the_first_remote_input() {
    let (cx, ..) = connect(context());
    let [x, y] = TASKS.map(|task| on(&cx, task, &[1.0, 2.0]));
    let (local, remote) = (cx.variable(0.0).unwrap(), cx.variable(&x).unwrap());
    let sum = cx.add(&y, &x).unwrap();
    assert_eq!((device(&sum), floats(&sum)), (TASKS[1].into(), &[2.0, 4.0][..]));
    for scope in [HERE, TASKS[1]] {
        let _scope = cx.place_on(scope).unwrap();
        assert_eq!(device(&cx.neg(&x).unwrap()), scope);
        assert_eq!(device(&remote.read(&cx).unwrap()), TASKS[0]);
        assert_eq!(device(&local.read(&cx).unwrap()), HERE);
        assert_eq!(device(cx.variable(&x).unwrap().handle()), scope);
    }
    for target in [HERE, TASKS[0], TASKS[1]] {
        let copy = cx.copy_to(&x, target).unwrap();
        assert_eq!((device(&copy), floats(&copy)), (target.into(), floats(&x)));
    }
    assert_fails(cx.execute("IdentityN", &[local.handle(), remote.handle()], Attrs::new()), "two tasks");
    assert_fails(cx.copy_to(remote.handle(), HERE), "cannot leave");
    assert_fails(cx.device("/task:1"), "no device matches");
}

#[test]
fn errors_come_at_once_if_shapes_tell_and_else_from_reads_and_waits() {
    let (cx, ..) = connect(context());
    let x = on(&cx, TASKS[0], &[1.0, 2.0]);
    assert_fails(cx.add(&x, Tensor::vector([0_f32; 3])), "AddV2");
    let missing = cx.variable(&x).unwrap().gather(&cx, 7).unwrap();
    assert_fails(cx.wait(), "ResourceGather");
    assert_fails(missing.tensor(), "ResourceGather");
    cx.wait().unwrap();
}

#[test]
fn values_of_a_replaced_or_dropped_worker_are_lost_unless_read() {
    let (cx, a, _) = connect(context());
    let [kept, lost, read] = [TASKS[0], TASKS[1], TASKS[1]].map(|task| on(&cx, task, &[1.0]));
    let variable = cx.variable(&lost).unwrap();
    read.tensor().unwrap();
    let fresh = Server::new();
    for servers in [&[&a, &fresh][..], &[&a]] {
        install(&cx, servers);
        for error in [lost.tensor().err(), cx.neg(&lost).err(), variable.read(&cx).err()] {
            let error = error.unwrap();
            assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
            assert!(error.to_string().contains(TASKS[1]), "{error}");
        }
        assert_eq!(floats(&cx.add(&read, &kept).unwrap()), [2.0]);
    }
    assert_eq!(cx.snapshot().devices.len(), 2);
    let twice = vec![(TASKS[0].parse().unwrap(), a as Arc<dyn Worker>); 2];
    assert_fails(cx.set_remote_devices(twice), "already is");
}

/// Gives 1 once it has passed the barrier in its input.
static GATE: OpDef = OpDef::new(
    "Gate",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, inputs| {
        inputs[0].to_scalar::<Resource>()?.get::<Arc<Barrier>>()?.wait();
        Ok([Tensor::scalar(1_f32)].into())
    },
)
.with_inputs(&[Arg::fixed("barrier", DType::Resource)])
.with_outputs(&[Arg::fixed("one", DType::F32)]);

static TWICE: OpDef = OpDef::new("Twice", tensorweir_runtime_core::op::same_shape, |_, inputs| {
    Ok([Tensor::vector(inputs[0].as_slice::<f32>()?.iter().map(|x| 2.0 * x))].into())
})
.with_inputs(&[Arg::fixed("x", DType::F32)])
.with_outputs(&[Arg::fixed("y", DType::F32)]);

fn with_own_ops() -> Context {
    let mut ops = OpRegistry::builtin();
    [&GATE, &TWICE].into_iter().for_each(|op| ops.register(op).unwrap());
    builder().ops(ops).build().unwrap()
}

#[test]
fn ops_that_only_we_have_are_never_sent() {
    let (cx, a, _) = connect(with_own_ops());
    let x = on(&cx, TASKS[0], &[1.0, 2.0]);
    let twice = |cx: &Context, x: &Handle| cx.execute_one("Twice", &[x], Attrs::new());
    let traced = cx.trace("f", &[pair()], |cx, x| Ok([twice(cx, &cx.neg(&x[0])?)?])).unwrap();
    assert_eq!(floats(&traced.call(&cx, std::slice::from_ref(&x)).unwrap()[0]), [-2.0, -4.0]);
    let _scope = cx.place_on(TASKS[0]).unwrap();
    assert_eq!(twice(&cx, &x).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(a.take_ops(), ["Identity", "Neg"]);
}

#[test]
fn an_async_executor_takes_remote_ops_whose_inputs_are_pending() {
    let (cx, a, _) = connect(with_own_ops());
    let executor = cx.async_executor(16).unwrap();
    let _scope = cx.use_executor(&executor);
    let barrier = Arc::new(Barrier::new(2));
    let gate = Handle::from(Tensor::scalar(Resource::new(Arc::clone(&barrier))));
    let one = cx.execute_one("Gate", &[&gate], Attrs::new()).unwrap();
    let variable = cx.variable(cx.copy_to(&one, TASKS[0]).unwrap()).unwrap();
    variable.assign_add(&cx, &one).unwrap();
    let there = cx.copy_to(&variable.read(&cx).unwrap(), TASKS[1]).unwrap();
    let back = cx.copy_to(&there, HERE).unwrap();
    assert!(there.is_pending() && back.is_pending() && a.take_ops().is_empty());
    barrier.wait();
    assert_eq!(floats(&back), [2.0]);

    cx.execute_one("Gate", &[&gate], Attrs::new()).unwrap();
    let failing = cx.add(Tensor::vector([0_f32; 2]), Tensor::vector([0_f32; 3])).unwrap();
    let discarded = cx.copy_to(&failing, TASKS[0]).unwrap();
    barrier.wait();
    assert_fails(discarded.tensor(), "AddV2");
}

#[test]
fn a_function_is_one_request_with_its_captures_and_nested_calls() {
    let (cx, a, b) = connect(context());
    let offset = on(&cx, TASKS[0], &[10.0, 20.0]);
    let total = cx.variable(&offset).unwrap();
    let inner = cx.trace("inner", &[pair()], |cx, x| Ok([cx.mul(&x[0], cx.add(1.0, 1.0)?)?])).unwrap();
    let _scope = cx.place_on(TASKS[0]).unwrap();
    a.take_log();
    let model = |cx: &Context, x: &[Handle]| {
        total.assign_add(cx, &inner.call(cx, x)?[0])?;
        Ok([cx.add(cx.sub(&total, &offset)?, cx.neg(0.0)?)?])
    };
    let [outer, again] = [(); 2].map(|()| cx.trace("a step", &[pair()], model).unwrap());
    let x = [Tensor::vector([1_f32, 2.0]).into()];
    let results = [&outer, &again].map(|traced| traced.call(&cx, &x).unwrap().remove(0));
    let ops = a.take_ops();
    assert!(ops.len() == 2 && ops[0] == ops[1] && ops[0].starts_with("weir_astep_"), "{ops:?}");
    assert_eq!(
        (a.fetches(), floats(&results[0]), floats(&results[1])),
        (0, &[2.0, 4.0][..], &[4.0, 8.0][..])
    );

    // With variables on two tasks, each op goes its own way.
    let other = cx.place_on(TASKS[1]).and_then(|_scope| cx.variable(1.0)).unwrap();
    let spread = cx.trace("spread", &[], |cx, _| Ok([cx.add(&total, &other)?])).unwrap();
    b.take_log();
    assert_eq!(floats(&spread.call(&cx, &[]).unwrap()[0]), [15.0, 29.0]);
    assert_eq!(b.take_ops(), ["ReadVariableOp"]);

    let frozen = spread.freeze(&cx).unwrap();
    assert!(frozen.graph().nodes().all(|(_, node)| node.op() != "Placeholder"));
}
