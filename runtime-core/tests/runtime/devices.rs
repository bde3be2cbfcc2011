//! Placement, custom devices and the parallel device.

use std::sync::{Arc, Barrier, Mutex};

use tensorweir_runtime_core::device::{
    Call, CustomDevice, CustomTensor, Device, ParallelDevice, is_cancelled,
};
use tensorweir_runtime_core::op::{Attrs, Outputs};
use tensorweir_runtime_core::optimizer::{Optimizer, Sgd};
use tensorweir_runtime_core::{
    Context, DType, Error, ErrorKind, Handle, PartialShape, Result, Tensor, Variable,
};
use tracing::span;

use crate::assert_fails;
use crate::executors::{action, builder};

fn name(device: &str) -> String {
    format!("/job:localhost/replica:0/task:0/device:{device}")
}

fn scalar(value: f32) -> Handle {
    Tensor::scalar(value).into()
}

#[track_caller]
fn assert_on(value: Result<Handle>, device: &str) {
    assert_eq!(value.unwrap().device().to_string(), name(device));
}

#[test]
fn scopes_nest_and_soft_placement_stays_in_the_task() {
    let cx = builder().cpu_devices(3).build().unwrap();
    let outer = cx.place_on("CPU:2").unwrap();
    let inner = cx.place_on("/job:localhost").unwrap();
    assert_on(cx.neg(1), "CPU:2");
    let gpu = cx.place_on("GPU:0").unwrap();
    assert_fails(cx.neg(1), "Neg: no device matches /job:localhost/device:GPU:0");
    cx.set_soft_placement(true);
    assert_on(cx.neg(1), "CPU:0");
    let elsewhere = cx.place_on("/task:1").unwrap();
    assert_eq!(cx.neg(1).unwrap_err().kind(), ErrorKind::Invalid);
    drop((outer, elsewhere, gpu, inner));
    assert_on(cx.neg(1), "CPU:0");
    assert_on(cx.copy_to(&scalar(1.0), "CPU:1"), "CPU:1");
    assert_fails(builder().cpu_devices(0).build(), "`cpu_devices`");
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::INFO
    }
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            self.push(format!("{value:?}"))
        });
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// The info lines that `body` logs on this thread.
pub(crate) fn logged(body: impl FnOnce()) -> Vec<String> {
    let log = Log::default();
    tracing::subscriber::with_default(log.clone(), body);
    log.take()
}

#[test]
fn placement_is_logged_while_the_switch_is_on() {
    let (cx, log) = (builder().build().unwrap(), Log::default());
    tracing::subscriber::with_default(log.clone(), || {
        for on in [false, true, false] {
            cx.set_log_placement(on);
            cx.neg(1).unwrap();
        }
    });
    assert_eq!(log.take(), [format!("Executing op Neg in device {}", name("CPU:0"))]);
}

/// Wraps plain handles, and logs what it is asked to do.
struct Wrapper {
    log: Log,
    pin: Option<bool>,
}

struct Wrapped(Handle);

impl CustomTensor for Wrapped {
    fn dtype(&self) -> DType {
        self.0.dtype()
    }
    fn shape(&self) -> PartialShape {
        self.0.shape()
    }
}

impl CustomDevice for Wrapper {
    fn copy_to(&self, _: &Context, this: &Device, value: &Handle) -> Result<Handle> {
        self.log.push("copy_to");
        Ok(Handle::custom(this, Wrapped(value.clone())))
    }
    fn copy_from(&self, _: &Context, this: &Device, value: &Handle) -> Result<Handle> {
        self.log.push("copy_from");
        Ok(value.as_custom::<Wrapped>(this).unwrap().0.clone())
    }
    fn execute(&self, cx: &Context, call: &Call<'_>) -> Result<Outputs<Handle>> {
        self.log.push(format!("{} {}", call.op.name(), if call.explicit { "placed" } else { "pinned" }));
        let inputs = call
            .inputs
            .iter()
            .map(|&input| input.as_custom::<Wrapped>(call.device).map_or(input, |own| &own.0));
        let outputs = cx.execute(call.op.name(), &inputs.collect::<Vec<_>>(), call.attrs.clone())?;
        Ok(outputs.into_iter().map(|output| Handle::custom(call.device, Wrapped(output))).collect())
    }
    fn shall_pin(&self, _: &Call<'_>) -> Option<bool> {
        self.pin
    }
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        self.log.push("drop");
    }
}

/// A context with `CUSTOM:0`, and the number 3 on it.
fn wrapped(pin: Option<bool>) -> (Context, Handle, Log) {
    let (cx, log) = (builder().cpu_devices(2).build().unwrap(), Log::default());
    cx.register_device(&name("CUSTOM:0"), Wrapper { log: log.clone(), pin }).unwrap();
    let x = cx.copy_to(&scalar(3.0), "CUSTOM:0").unwrap();
    assert_eq!(log.take(), ["copy_to"]);
    (cx, x, log)
}

#[test]
fn a_device_needs_a_full_new_name_and_is_dropped_either_way() {
    let (cx, x, log) = wrapped(None);
    for (name, kind) in [
        ("/device:CUSTOM:1".to_owned(), ErrorKind::Invalid),
        (name("CUSTOM:0"), ErrorKind::AlreadyExists),
        (name("CPU:0"), ErrorKind::AlreadyExists),
    ] {
        assert_eq!(
            cx.register_device(&name, Wrapper { log: log.clone(), pin: None }).unwrap_err().kind(),
            kind
        );
        assert_eq!(log.take(), ["drop"]);
    }
    drop((cx, x));
    assert_eq!(log.take(), ["drop"]);
}

#[test]
fn inputs_on_two_custom_devices_are_refused() {
    let (cx, x, log) = wrapped(None);
    cx.register_device(&name("CUSTOM:1"), Wrapper { log: log.clone(), pin: None }).unwrap();
    let y = cx.copy_to(&x, "CUSTOM:1").unwrap();
    assert_eq!(log.take(), ["copy_to"]);
    assert_fails(cx.mul(&x, &y), &format!("{} and {}", name("CUSTOM:0"), name("CUSTOM:1")));
    assert_fails(cx.pack(&[&scalar(1.0), &y, &x]), "CUSTOM:1 cannot pack");
}

#[test]
fn a_custom_input_takes_the_op_unless_it_is_placed() {
    let (cx, x, log) = wrapped(None);
    assert_on(cx.mul(scalar(2.0), &x), "CUSTOM:0");
    assert_fails(x.tensor(), "copy it to a CPU device");
    let _custom = cx.place_on("CUSTOM:0").unwrap();
    assert_on(cx.neg(1), "CUSTOM:0");
    let _cpu = cx.place_on("CPU:1").unwrap();
    let y = cx.mul(&x, 2);
    assert_eq!(y.as_ref().unwrap().to_scalar::<f32>(), Ok(6.0));
    assert_on(y, "CPU:1");
    assert_eq!(log.take(), ["Mul pinned", "Neg placed", "copy_from"]);
}

#[test]
fn the_answer_of_the_device_comes_before_placement() {
    let (cx, x, _) = wrapped(Some(false));
    assert_on(cx.neg(&x), "CPU:0");
    let (cx, x, _) = wrapped(Some(true));
    let _cpu = cx.place_on("CPU:1").unwrap();
    assert_on(cx.neg(&x), "CUSTOM:0");
}

#[test]
fn the_first_resource_decides() {
    let (cx, x, log) = wrapped(None);
    let plain = cx.variable(0_f32).unwrap();
    plain.assign(&cx, &x).unwrap();
    assert_eq!(
        (log.take(), plain.read(&cx).unwrap().to_scalar::<f32>()),
        (vec!["copy_from".into()], Ok(3.0))
    );
    let custom = cx.variable(&x).unwrap();
    let _cpu = cx.place_on("CPU:1").unwrap();
    assert_on(custom.read(&cx), "CUSTOM:0");
}

#[test]
fn gradients_cross_copies() {
    let (cx, _, _) = wrapped(None);
    let (x, tape) = (scalar(3.0), cx.tape());
    tape.watch(&x);
    let there = cx.copy_to(&x, "CUSTOM:0").unwrap();
    let y = cx.copy_to(&cx.mul(&there, &there).unwrap(), "CPU:0").unwrap();
    let gradient = &tape.gradient_or_zeros(&y, [&x]).unwrap()[0];
    assert_eq!(cx.copy_to(gradient, "CPU:0").unwrap().to_scalar::<f32>(), Ok(6.0));
}

fn pair() -> (Context, ParallelDevice) {
    let cx = builder().cpu_devices(2).build().unwrap();
    let both = ParallelDevice::new(&cx, &name("PARALLEL:0"), &["CPU:0", "CPU:1"]).unwrap();
    (cx, both)
}

fn parts(cx: &Context, both: &ParallelDevice, value: &Handle) -> Vec<f32> {
    both.unpack(cx, value).unwrap().iter().flat_map(|part| part.as_slice::<f32>().unwrap().to_vec()).collect()
}

#[test]
fn components_stay_on_their_devices_and_may_differ_in_shape() {
    let (cx, both) = pair();
    let ids = cx.cast(both.ids(&cx).unwrap(), DType::F32).unwrap();
    assert_eq!(parts(&cx, &both, &cx.add(&ids, 10).unwrap()), [10.0, 11.0]);
    assert_on(Ok(both.unpack(&cx, &ids).unwrap().remove(1)), "CPU:1");
    let zeros = |dims: &[usize]| Tensor::zeros(DType::F32, dims).unwrap();
    let uneven = both.pack(&cx, &[zeros(&[1, 3]), zeros(&[2, 3])]).unwrap();
    assert_eq!(cx.neg(&uneven).unwrap().shape(), PartialShape::new([None, Some(3)]));
    assert_eq!(both.pack(&cx, &[zeros(&[1]), zeros(&[])]).unwrap().shape().rank(), None);
    assert_fails(both.all_reduce(&cx, &uneven), "AllReduce");
}

#[test]
fn misuse_of_a_parallel_device_is_named() {
    let (cx, both) = pair();
    let x = both.replicate(&cx, 1_f32).unwrap();
    assert_fails(both.pack(&cx, &[1_f32]), "2 devices, but 1 components");
    assert_fails(both.pack(&cx, &[&x, &x]), "must be plain");
    assert_fails(both.pack(&cx, &[Tensor::scalar(1_f32), Tensor::scalar(1_i32)]), "TPUReplicatedInput");
    assert_fails(both.unpack(&cx, &scalar(1.0)), "expected a parallel tensor");
    assert_fails(cx.execute("TPUReplicatedOutput", &[&x], Attrs::new().with("num_replicas", 3_i64)), "but 3");
    assert_eq!(cx.copy_to(&x, "CPU:0").unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(cx.copy_to(&scalar(1.0), "PARALLEL:0").unwrap_err().kind(), ErrorKind::Unsupported);
    assert_fails(ParallelDevice::new(&cx, &name("PARALLEL:1"), &[]), "at least one");
    assert_fails(ParallelDevice::new(&cx, &name("PARALLEL:1"), &["CPU:0", "CPU:0"]), "twice");
    let single = ParallelDevice::new(&cx, &name("PARALLEL:1"), &["CPU:1"]).unwrap();
    assert_eq!(
        cx.copy_to(&single.replicate(&cx, 5_f32).unwrap(), "CPU:0").unwrap().to_scalar::<f32>(),
        Ok(5.0)
    );
    let plain = cx.variable(1_f32).unwrap();
    let _scope = both.scope(&cx);
    assert_fails(plain.assign_add(&cx, 1), "a plain variable");
}

#[test]
fn one_failure_cancels_the_other_devices() {
    let (cx, both) = pair();
    let started = Arc::new(Barrier::new(2));
    let also_started = Arc::clone(&started);
    let patient = action(move || {
        started.wait();
        while !is_cancelled() {
            std::thread::yield_now();
        }
        Err(Error::new(ErrorKind::Unavailable, "cancelled"))
    });
    let failing = action(move || {
        also_started.wait();
        Err(Error::new(ErrorKind::Corrupt, "the cause"))
    });
    assert_fails(cx.op("Call", &[&both.pack(&cx, &[patient, failing]).unwrap()]), "CPU:1: Call: the cause");
    assert_eq!(parts(&cx, &both, &cx.neg(both.pack(&cx, &[1_f32, 2.0]).unwrap()).unwrap()), [-1.0, -2.0]);
}

#[test]
fn gradients_cross_pack_all_reduce_and_unpack() {
    let (cx, both) = pair();
    let (a, b, scale, tape) = (scalar(2.0), scalar(3.0), scalar(10.0), cx.tape());
    [&a, &b, &scale].into_iter().for_each(|value| tape.watch(value));
    let x = both.pack(&cx, &[&a, &b]).unwrap();
    let total = both.all_reduce(&cx, &cx.mul(cx.mul(&x, &x).unwrap(), &scale).unwrap()).unwrap();
    let y = both.unpack(&cx, &total).unwrap().remove(1);
    let gradients = tape.gradient_or_zeros(&y, [&a, &b, &scale]).unwrap();
    let gradients: Vec<f32> = gradients.iter().map(|gradient| gradient.to_scalar().unwrap()).collect();
    assert_eq!((y.to_scalar::<f32>(), gradients), (Ok(130.0), vec![40.0, 60.0, 13.0]));
}

#[test]
fn a_data_parallel_step_gives_the_single_device_result() -> Result<()> {
    let (cx, both) = pair();
    let mut random = fastrand::Rng::with_seed(6);
    let mut matrix =
        |rows, columns| Tensor::new([rows, columns], (0..rows * columns).map(|_| random.f32()).collect());
    let (x, y, initial) = (matrix(7, 3)?, matrix(7, 2)?, [matrix(3, 2)?, matrix(1, 2)?]);
    let gradients = |model: &[Variable], x: &Handle, y: &Handle| {
        let tape = cx.tape();
        let error = cx.sub(cx.tanh(cx.add(cx.matmul(x, &model[0])?, &model[1])?)?, y)?;
        tape.gradient_or_zeros(&cx.div(cx.sum(cx.square(error)?, ..)?, 7)?, model)
    };
    let shards = |all: &Tensor| both.pack(&cx, &[all.slice(0..4)?, all.slice(4..7)?]);
    let single = [cx.variable(&initial[0])?, cx.variable(&initial[1])?];
    let mirrored =
        [cx.variable(both.replicate(&cx, &initial[0])?)?, cx.variable(both.replicate(&cx, &initial[1])?)?];
    let (mut alone, mut together) = (Sgd::new(0.5).momentum(0.9), Sgd::new(0.5).momentum(0.9));
    for _ in 0..3 {
        let whole = gradients(&single, &x.clone().into(), &y.clone().into())?;
        alone.apply(&cx, &single, &whole.into_iter().map(Some).collect::<Vec<_>>())?;
        let partial = gradients(&mirrored, &shards(&x)?, &shards(&y)?)?;
        let summed = partial.iter().map(|gradient| both.all_reduce(&cx, gradient).map(Some));
        together.apply(&cx, &mirrored, &summed.collect::<Result<Vec<_>>>()?)?;
    }
    for ((single, mirrored), initial) in single.iter().zip(&mirrored).zip(&initial) {
        let (expected, actual) = (single.read(&cx)?, parts(&cx, &both, &mirrored.read(&cx)?));
        assert_ne!(expected.tensor()?, initial);
        let expected = expected.as_slice::<f32>()?.repeat(2);
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{actual:?} {expected:?}");
    }
    Ok(())
}
