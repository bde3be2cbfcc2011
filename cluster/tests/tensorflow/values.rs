//! Values, variables, tapes and executors on workers that stay up.

use tensorweir_cluster::Cluster;
use tensorweir_runtime_core::device::ParallelDevice;
use tensorweir_runtime_core::op::{Attrs, Spec};
use tensorweir_runtime_core::optimizer::{Adam, Optimizer};
use tensorweir_runtime_core::{Bytes, Context, DType, ErrorKind, Handle, PartialShape, Tensor};

use crate::case::agree;
use crate::{ask, connect, context, definition, device, made_on, read};

const LARGE_BYTES: usize = 64 << 20;

#[test]
#[ignore = "needs TensorFlow"]
fn a_tape_follows_values_from_worker_to_worker() {
    let (cx, _cluster) = connect(&[0, 1]);
    let x = [Handle::from(Tensor::scalar(3_f32))];
    let tape = cx.tape();
    tape.watch(&x[0]);
    let square = cx.place_on(&device(0)).and_then(|_scope| cx.mul(&x[0], &x[0])).unwrap();
    let cube = cx.place_on(&device(1)).and_then(|_scope| cx.mul(&square, &x[0])).unwrap();
    assert_eq!([&square, &cube].map(|value| value.device().to_string()), [device(0), device(1)]);
    assert_eq!(tape.gradient_or_zeros(&cube, &x).unwrap()[0].to_scalar::<f32>().unwrap(), 27.0);
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_traced_step_trains_remote_variables_as_it_does_local_ones() {
    let train = |cx: &Context, place: &str| {
        let _scope = cx.place_on(place).unwrap();
        let weights = [cx.variable(Tensor::vector([1_f32, -2.0, 3.0])).unwrap()];
        let mut adam = Adam::new(0.1);
        let step = cx.trace("step", &[Spec::new(DType::F32, PartialShape::of_rank(1))], |cx, goal| {
            Ok([adam.minimize(cx, &weights, || cx.sum(cx.square(cx.sub(&weights[0], &goal[0])?)?, ..))?])
        });
        let (step, goal) = (step.unwrap(), [Handle::from(Tensor::vector([0.5_f32; 3]))]);
        for _ in 0..20 {
            step.call(cx, &goal).unwrap();
        }
        weights[0].read(cx).unwrap()
    };
    let (cx, _cluster) = connect(&[0]);
    let (remote, local) = (train(&cx, &device(0)), train(&context(), "CPU:0"));
    assert_eq!(remote.device().to_string(), device(0));
    agree(remote.tensor().unwrap(), local.tensor().unwrap(), 1.0).unwrap();
}

#[test]
#[ignore = "needs TensorFlow"]
fn ops_keep_their_order_under_the_async_executor() {
    let (cx, _cluster) = connect(&[0, 1]);
    let executor = cx.async_executor(16).unwrap();
    let _asynchronous = cx.use_executor(&executor);
    let _scope = cx.place_on(&device(0)).unwrap();
    let (total, mut expected) = (cx.variable(Tensor::scalar(0_f32)).unwrap(), 0.0);
    for step in 0..200_u8 {
        let term = made_on(&cx, usize::from(step % 2), step.into()).unwrap();
        total.assign(&cx, cx.sub(term, &total).unwrap()).unwrap();
        expected = f32::from(step) - expected;
    }
    executor.wait().unwrap();
    assert_eq!(read(total.read(&cx)).unwrap(), expected);
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_parallel_device_spans_workers_and_the_client() {
    let (cx, _cluster) = connect(&[0, 1]);
    let name = "/job:localhost/replica:0/task:0/device:PARALLEL:0";
    let all =
        ParallelDevice::new(&cx, name, &[&device(0), &device(1), "/job:localhost/device:CPU:0"]).unwrap();
    let x = all.pack(&cx, &[2_f32, 3.0, 6.0].map(Tensor::scalar)).unwrap();
    let totals = all.unpack(&cx, &all.all_reduce(&cx, &cx.mul(&x, &x).unwrap()).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(totals.iter().map(|total| total.to_scalar::<f32>().unwrap())), [49.0; 3]);
}

#[test]
#[ignore = "needs TensorFlow"]
fn strings_and_large_tensors_go_there_and_back() {
    let (cx, _cluster) = connect(&[0, 1]);
    let strings = [&b""[..], b"\0\xff", "zürich".as_bytes(), &[7; 70_000]].map(Bytes::from_static);
    for tensor in [Tensor::new([2, 2], strings.to_vec()).unwrap(), Tensor::vector(0..3_000_000_i32)] {
        let identity = |task, value: &Handle| {
            let _scope = cx.place_on(&device(task)).unwrap();
            cx.execute_one("Identity", &[value], Attrs::new()).unwrap()
        };
        let there = identity(1, &identity(0, &tensor.clone().into()));
        assert_eq!(there.device().to_string(), device(1));
        assert!(there.tensor().unwrap() == &tensor);
    }
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_failing_op_leaves_the_worker_usable() {
    let (cx, _cluster) = connect(&[0]);
    let _scope = cx.place_on(&device(0)).unwrap();
    let kept = cx.variable(Tensor::vector([1_f32, 2.0])).unwrap();
    for round in 1..=3_u8 {
        // Only the worker knows the index, so only the worker can refuse it.
        let failed = kept.gather(&cx, cx.add(Tensor::scalar(3), Tensor::scalar(4)).unwrap()).unwrap();
        let error = read(cx.add(&failed, 1.0)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains("7 is not in [0, 2)"), "{error}");
        kept.assign_add(&cx, Tensor::vector([1_f32, 0.0])).unwrap();
        assert_eq!(read(cx.sum(&kept, ..)).unwrap(), 3.0 + f32::from(round));
    }
}

/// A value that takes [`LARGE_BYTES`] on task 0.
fn large(cx: &Context) -> Handle {
    let _scope = cx.place_on(&device(0)).unwrap();
    let [dims, one] = [Tensor::vector([LARGE_BYTES as i32 / 4]), Tensor::scalar(1_f32)].map(Handle::from);
    let value = cx.execute_one("Fill", &[&dims, &one], Attrs::new()).unwrap();
    assert_eq!(read(cx.max(&value, ..)).unwrap(), 1.0);
    value
}

/// How many large values the worker's memory grew by, while what `make` gave in each of 8 calls is kept.
fn growth<T>(mut make: impl FnMut() -> T) -> usize {
    let memory = || ask("memory", 0).parse::<usize>().unwrap();
    let before = memory();
    let _kept: Vec<_> = (0..8).map(|_| make()).collect();
    memory().saturating_sub(before) / LARGE_BYTES
}

#[test]
#[ignore = "needs TensorFlow"]
fn what_is_dropped_or_closed_is_released() {
    let (cx, _cluster) = connect(&[0]);
    assert!(growth(|| drop(large(&cx))) <= 3, "values");
    let variable = || cx.place_on(&device(0)).and_then(|_scope| cx.variable(large(&cx))).unwrap();
    assert!(growth(|| drop(variable())) <= 3, "variables");
    let outliving_its_cluster = || {
        let cx = context();
        let _cluster = Cluster::builder().connect(&cx, &definition(&[0])).unwrap();
        large(&cx)
    };
    assert!(growth(outliving_its_cluster) <= 3, "contexts");
    assert!(growth(|| large(&cx)) >= 5, "the measure must notice values that are kept");
}
