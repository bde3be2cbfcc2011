//! Executors, thread options and the metrics of execution.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::op::{Arg, Attrs, OpDef, OpRegistry};
use tensorweir_runtime_core::{
    Context, ContextBuilder, DType, Dataset, Error, ErrorKind, Handle, PartialShape, Resource, Result, Tensor,
};

use crate::{assert_fails, context};

struct Action(Box<dyn Fn() -> Result<i64> + Send + Sync>);

/// Calls its input, on whichever thread runs the kernel.
static CALL: OpDef = OpDef::new(
    "Call",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, inputs| Ok([Tensor::scalar(inputs[0].to_scalar::<Resource>()?.get::<Action>()?.0()?)].into()),
)
.with_inputs(&[Arg::fixed("action", DType::Resource)])
.with_outputs(&[Arg::fixed("result", DType::I64)]);

pub(crate) fn builder() -> ContextBuilder {
    let mut ops = OpRegistry::builtin();
    ops.register(&CALL).unwrap();
    Context::builder().registry(Registry::new()).ops(ops)
}

pub(crate) fn action(body: impl Fn() -> Result<i64> + Send + Sync + 'static) -> Handle {
    Tensor::scalar(Resource::new(Action(Box::new(body)))).into()
}

fn call(cx: &Context, body: impl Fn() -> Result<i64> + Send + Sync + 'static) -> Result<Handle> {
    cx.op("Call", &[&action(body)])
}

/// An op that ends with what it is sent.
fn held(cx: &Context) -> (Handle, Sender<Result<i64>>) {
    let (release, released): (_, Receiver<Result<i64>>) = mpsc::channel();
    let released = Mutex::new(released);
    (call(cx, move || released.lock().unwrap().recv().unwrap()).unwrap(), release)
}

fn matrix(rows: usize) -> Handle {
    Tensor::new([rows, 2], vec![1_f32; 2 * rows]).unwrap().into()
}

#[test]
fn a_sync_executor_keeps_going_after_an_error() {
    let cx = context();
    assert_fails(cx.matmul(matrix(2), matrix(3)), "MatMul");
    assert!(!cx.matmul(matrix(2), matrix(2)).unwrap().is_pending());
    cx.wait().unwrap();
}

#[test]
fn an_async_error_stays_until_it_is_cleared() {
    let cx = builder().asynchronous(0).build().unwrap();
    let product = cx.matmul(matrix(2), matrix(3)).unwrap();
    let error = product.tensor().unwrap_err();
    assert_eq!(cx.executor().wait(), Err(error.clone()));
    assert_eq!(cx.matmul(matrix(2), matrix(2)).unwrap_err(), error);
    cx.executor().clear_error();
    assert_eq!(cx.matmul(matrix(2), matrix(2)).unwrap().as_slice::<f32>().unwrap(), [2.0; 4]);
    cx.executor().wait().unwrap();
    assert_eq!(product.tensor(), Err(error));
}

#[test]
fn a_wrong_type_fails_at_submission() {
    let cx = builder().asynchronous(0).build().unwrap();
    assert_fails(cx.matmul(matrix(2), Tensor::zeros(DType::F64, [2, 2]).unwrap()), "MatMul");
    cx.wait().unwrap();
}

#[test]
fn outputs_of_discarded_ops_carry_the_error() {
    let cx = builder().asynchronous(8).build().unwrap();
    let (_, release) = held(&cx);
    let unrelated = cx.matmul(matrix(3), matrix(2)).unwrap();
    assert!(unrelated.is_pending());
    assert_eq!((unrelated.dtype(), unrelated.shape()), (DType::F32, matrix(3).shape()));
    assert_eq!(cx.snapshot().queued_ops, 2);
    release.send(Err(Error::new(ErrorKind::Corrupt, "no good"))).unwrap();
    assert_fails(cx.wait(), "Call: no good");
    cx.executor().clear_error();
    assert_fails(unrelated.tensor(), "Call: no good");
    assert_eq!(cx.snapshot().queued_ops, 0);
}

#[test]
fn the_bound_blocks_the_submitter() {
    let cx = builder().asynchronous(2).build().unwrap();
    let (first, release) = held(&cx);
    let second = cx.add(&first, 1).unwrap();
    thread::scope(|scope| {
        let third = scope.spawn(|| (cx.add(&second, 1).unwrap(), first.is_pending()));
        thread::sleep(Duration::from_millis(30));
        assert_eq!(cx.executor().in_flight(), 2);
        release.send(Ok(40)).unwrap();
        let (third, overtook) = third.join().unwrap();
        assert_eq!((third.to_scalar::<i64>(), overtook), (Ok(42), false));
    });
    assert_fails(cx.async_executor(usize::MAX), "ops can be in flight");
}

#[test]
fn each_thread_has_its_own_executor_and_the_context_waits_for_all() {
    let cx = builder().build().unwrap();
    let executor = cx.async_executor(4).unwrap();
    let scope = cx.use_executor(&executor);
    let (value, release) = held(&cx);
    thread::scope(|threads| {
        let other = threads.spawn(|| {
            assert!(!cx.executor().is_async());
            release.send(Ok(7)).unwrap();
            cx.wait().unwrap();
            assert!(!value.is_pending());
        });
        other.join().unwrap();
    });
    assert!(!context().executor().is_async());
    executor.shut_down().unwrap();
    assert_eq!(cx.add(&value, 1).unwrap_err().kind(), ErrorKind::FailedPrecondition);
    drop(scope);
    assert_eq!(cx.add(&value, 1).unwrap().to_scalar::<i64>(), Ok(8));
}

#[test]
fn context_and_executor_are_dropped_in_either_order_without_waiting() {
    for context_first in [false, true] {
        let cx = builder().build().unwrap();
        let executor = cx.async_executor(4).unwrap();
        let scope = cx.use_executor(&executor);
        let (value, release) = held(&cx);
        let sum = cx.add(&value, 1).unwrap();
        if context_first {
            drop((cx, scope, executor))
        } else {
            drop((scope, executor, cx))
        }
        release.send(Ok(1)).unwrap();
        assert_eq!(sum.to_scalar::<i64>(), Ok(2));
    }
}

#[test]
fn a_panic_in_a_kernel_is_an_error() {
    for builder in [builder(), builder().asynchronous(1), builder().threads(1)] {
        let cx = builder.build().unwrap();
        let result = call(&cx, || panic!("out of {}", "luck")).and_then(|value| value.to_scalar::<i64>());
        assert_fails(result, "Call: the kernel panicked: out of luck");
        cx.executor().clear_error();
        assert_eq!(call(&cx, || Ok(1)).unwrap().to_scalar::<i64>(), Ok(1));
    }
}

#[test]
fn queued_updates_and_gradients_keep_their_order() {
    let cx = builder().asynchronous(4).build().unwrap();
    let x = cx.variable(0_f32).unwrap();
    (0..100).for_each(|_| x.assign_add(&cx, 1).unwrap());
    let tape = cx.tape();
    let y = cx.mul(&x, &x).unwrap();
    assert_eq!(tape.gradient_or_zeros(&y, [&x]).unwrap()[0].to_scalar::<f32>(), Ok(200.0));
}

#[test]
fn kernels_get_the_threads_that_were_asked_for() {
    let cx = builder().threads(3).build().unwrap();
    assert_eq!(call(&cx, || Ok(rayon::current_num_threads() as i64)).unwrap().to_scalar::<i64>(), Ok(3));
    assert_fails(builder().threads(0).build(), "`threads` must be from 1");
}

#[test]
fn ops_steps_and_values_are_counted() {
    let registry = Registry::new();
    let cx = builder().registry(registry.clone()).build().unwrap();
    let slow = Dataset::from_items([1_f32, 2.0]).map(|_, x| {
        thread::sleep(Duration::from_millis(2));
        Ok(Handle::from(Tensor::scalar(x)))
    });
    for x in slow.iter(&cx) {
        let (_step, x) = (cx.step(), x.unwrap());
        (0..500).for_each(|_| drop(cx.add(&x, &x).unwrap()));
    }
    cx.add(matrix(2), matrix(3)).unwrap_err();
    cx.execute("AddV2", &[], Attrs::new()).unwrap_err();
    cx.report("loss", 0.25);
    cx.report("ratio", f64::NAN);
    let _live = matrix(1000);
    let snapshot = cx.snapshot();
    let add = &snapshot.ops[0];
    assert_eq!((add.name.as_str(), add.count, add.errors, snapshot.steps), ("AddV2", 1002, 2, 2));
    assert!(add.seconds > 0.0 && snapshot.step_input_wait_seconds >= 0.004 && snapshot.tensor_bytes >= 8000);
    assert!(snapshot.step_seconds > snapshot.step_input_wait_seconds, "a step includes its wait");
    assert_eq!(snapshot.values, [("loss".to_owned(), 0.25)].into());
    let text = registry.encode_text();
    assert!(text.contains("weir_job_value{name=\"loss\"} 0.25\n"), "{text}");

    let cx = builder().instrumented(false).build().unwrap();
    drop((cx.step(), cx.add(matrix(2), 1).unwrap()));
    assert_eq!((cx.snapshot().ops.len(), cx.snapshot().steps), (0, 0));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod thread_options {
    use tensorweir_runtime_core::device::ParallelDevice;
    use tensorweir_runtime_core::thread::ThreadOptions;

    use super::*;

    const STACK: usize = 13 << 20;
    const GUARD: usize = 1 << 20;

    fn stack_and_guard() -> (usize, usize) {
        let (mut stack, mut guard) = (0, 0);
        // SAFETY: the attributes are filled in before they are read, and every pointer is to a local.
        unsafe {
            let mut attributes = std::mem::zeroed();
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
            libc::pthread_attr_getstacksize(&attributes, &mut stack);
            libc::pthread_attr_getguardsize(&attributes, &mut guard);
            libc::pthread_attr_destroy(&mut attributes);
        }
        (stack, guard)
    }

    fn allowed_cpus() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
    }

    fn cpus(list: &str) -> Vec<usize> {
        let ranges = list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
        ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
    }

    #[test]
    fn sizes_are_read_back_inside_the_threads() {
        let cx = builder()
            .thread_options(ThreadOptions::new().stack_size(STACK).guard_size(GUARD))
            .build()
            .unwrap();
        let (stack, guard) =
            cx.spawn("a-name-of-more-than-15-bytes", stack_and_guard).unwrap().join().unwrap();
        assert!(stack >= STACK && guard == GUARD, "{stack} {guard}");
        let in_kernel = call(&cx, || Ok(stack_and_guard().1 as i64)).unwrap();
        assert_eq!(in_kernel.to_scalar::<i64>(), Ok(GUARD as i64));
        assert!(cx.spawn("doomed", || panic!()).unwrap().join().is_err());
        let unguarded = ThreadOptions::new().stack_size(STACK).spawn("plain", stack_and_guard).unwrap();
        assert!(unguarded.join().unwrap().0 >= STACK);
    }

    #[test]
    fn executors_and_parallel_devices_get_the_options_too() {
        // Without inputs it is not handed on to the kernels' pool.
        static READ_GUARD: OpDef = OpDef::new(
            "ReadGuard",
            |_, _| Ok(vec![PartialShape::scalar()]),
            |_, _| Ok([Tensor::scalar(stack_and_guard().1 as u64)].into()),
        )
        .with_outputs(&[Arg::fixed("bytes", DType::U64)]);
        let mut ops = OpRegistry::builtin();
        ops.register(&READ_GUARD).unwrap();
        let cx = builder().ops(ops).thread_options(ThreadOptions::new().guard_size(GUARD)).build().unwrap();
        let is_guarded = |bytes: &Handle| bytes.to_scalar::<u64>().unwrap() == GUARD as u64;
        let read = || cx.op("ReadGuard", &[]).unwrap();
        assert!(!is_guarded(&read()));
        let _executor = cx.use_executor(&cx.async_executor(1).unwrap());
        assert!(is_guarded(&read()));
        let one = ParallelDevice::new(&cx, "/job:j/replica:0/task:0/device:ONE:0", &["CPU:0"]).unwrap();
        let _device = one.scope(&cx);
        assert!(is_guarded(&one.unpack(&cx, &read()).unwrap()[0]));
    }

    #[test]
    fn a_thread_runs_on_all_of_its_numa_node_and_nowhere_else() {
        assert_fails(
            builder().thread_options(ThreadOptions::new().numa_node(99_999)).build(),
            "NUMA node 99999",
        );
        let on_node = || ThreadOptions::new().numa_node(0).spawn("bound", allowed_cpus);
        let Ok(node) = std::fs::read_to_string("/sys/devices/system/node/node0/cpulist") else {
            return assert_fails(on_node(), "no NUMA node 0");
        };
        let (node, allowed) = (cpus(&node), cpus(&allowed_cpus()));
        // A thread inherits its parent's CPUs. This parent has one, so the rest come from the option.
        let first = allowed[0];
        let parent = thread::spawn(move || {
            // SAFETY: all zeros is the empty set, it has a bit for this CPU, and the size is its own.
            unsafe {
                let mut set: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(first, &mut set);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
            }
            on_node().unwrap().join().unwrap()
        });
        let bound = cpus(&parent.join().unwrap());
        assert!(bound.iter().all(|cpu| node.contains(cpu)), "{bound:?}");
        assert!(allowed.iter().all(|cpu| bound.contains(cpu) == node.contains(cpu)), "{bound:?}");
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        let huge = ThreadOptions::new().stack_size(usize::MAX / 2);
        for options in [huge.clone(), huge.guard_size(GUARD)] {
            assert_fails(options.spawn("huge", || ()), "cannot start thread \"huge\"");
        }
    }
}
