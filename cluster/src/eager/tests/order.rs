//! Ordering, batching, releases and bounds, and ops that fail.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tensorweir_runtime_core::op::Spec;
use tensorweir_runtime_core::{DType, PartialShape};

use super::*;
use crate::eager::queue::{MAX_BYTES, MAX_STEPS};

#[test]
fn ops_that_queue_are_batched_in_order_and_their_values_released() {
    let (mock, cx, _cluster) = connect(builder());
    mock.state().is_busy = true;
    let mut sum = make(&cx, 0, 0.0).unwrap();
    for _ in 1..1000 {
        sum = cx.add(&sum, 1.0).unwrap();
    }
    assert!(sum.is_pending());
    mock.state().is_busy = false;
    assert_eq!(sum.to_scalar(), Ok(999_f32));
    assert!(mock.state().ran.iter().map(|(_, sum)| *sum as u32).eq(0..1000));
    assert!(mock.state().requests < 20);
    assert_eq!(mock.values(), 1);
    drop(sum);
    eventually(|| mock.values() == 0);
}

#[test]
fn a_read_is_sent_before_its_op_is_answered() {
    let (mock, cx, cluster) = connect(builder());
    let peer = cluster.state.lock().members.values().next().unwrap().peer().clone();
    mock.state().is_busy = true;
    let value = make(&cx, 0, 1.0).unwrap();
    eventually(|| mock.state().requests == 1);
    let sent = peer.metrics().sent.value();
    thread::scope(|scope| {
        let reader = scope.spawn(|| value.to_scalar());
        // More than a `KeepAlive` would add.
        eventually(|| peer.metrics().sent.value() > sent + 80);
        mock.state().is_busy = false;
        assert_eq!(reader.join().unwrap(), Ok(1_f32));
    });
}

/// Against a plain model: each op runs once and in order, unless an input has failed.
#[test]
fn an_error_reaches_only_what_depends_on_it_wherever_it_falls_in_a_batch() {
    let (mock, cx, _cluster) = connect(builder());
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let variable = cx.variable(make(&cx, 0, 0.0).unwrap()).unwrap();
        let mut live = vec![(make(&cx, 0, 1.0).unwrap(), Some(1.0)); 6];
        cx.wait().unwrap();
        mock.state().ran.clear();
        mock.state().is_busy = true;
        let (mut expected, mut has_failed) = (Vec::new(), false);
        for _ in 0..80 {
            let term = if random.u8(..10) == 0 { -1e6 } else { f32::from(random.u8(..)) };
            let (input, known) = live[random.usize(..6)].clone();
            let sum = match random.u8(..3) {
                0 => variable.assign_add(&cx, term).map(|()| Some(term)).unwrap(),
                choice => {
                    let (value, sum) = match choice {
                        1 => (make(&cx, 0, term), Some(term)),
                        _ => (cx.add(input, term), known.map(|known| known + term)),
                    };
                    live[random.usize(..6)] = (value.unwrap(), sum.filter(|sum| *sum >= 0.0));
                    sum
                }
            };
            has_failed |= sum.is_some_and(|sum| sum < 0.0);
            expected.extend(sum);
        }
        mock.state().is_busy = false;
        assert_eq!((cx.wait().is_err(), cx.wait()), (has_failed, Ok(())), "seed {seed}");
        let ran: Vec<_> = mock.state().ran.iter().map(|(_, sum)| *sum).collect();
        assert_eq!(ran, expected, "seed {seed}");
        for (value, known) in live {
            match known {
                Some(known) => assert_eq!(value.to_scalar(), Ok(known), "seed {seed}"),
                None => assert_fails(value.tensor(), ErrorKind::OutOfRange, " is negative"),
            }
        }
    }
    eventually(|| mock.values() == 0);
}

#[test]
fn waiting_reports_a_failure_only_if_nobody_has_seen_it() {
    let (_mock, cx, cluster) = connect(builder());
    let variable = cx.variable(make(&cx, 0, 0.0).unwrap()).unwrap();
    let bad = make(&cx, 0, -1.0).unwrap();
    assert_fails(bad.tensor(), ErrorKind::OutOfRange, "AddV2: /job:worker/replica:0/task:0: -1 is negative");
    assert_eq!(cx.wait(), Ok(()));
    // No value tells that this assignment is passed over.
    variable.assign(&cx, &bad).unwrap();
    assert_fails(cluster.close(), ErrorKind::OutOfRange, "-1 is negative");
}

#[test]
fn a_function_is_registered_once_for_each_context() {
    let (mock, cx, cluster) = connect(builder());
    let scalar = [Spec::new(DType::F32, PartialShape::scalar())];
    let function = cx.trace("same", &scalar, |cx, x| Ok([cx.relu(&x[0])?])).unwrap();
    for contexts in 1..=2 {
        for value in [1.0, 2.0] {
            let results = function.call(&cx, &[make(&cx, 0, value).unwrap()]).unwrap();
            assert_eq!(results[0].to_scalar(), Ok(value));
        }
        assert_eq!(mock.state().registrations, contexts);
        mock.state().contexts.clear();
        cluster.update(&def(&[&mock])).unwrap();
    }
}

#[test]
fn submitting_waits_at_the_bounds_of_steps_and_of_bytes() {
    // With its framing, a quarter of the bound fits three times.
    for (elements, fit) in [(1, MAX_STEPS), (MAX_BYTES / 16, 3)] {
        let (mock, cx, _cluster) = connect(builder());
        let (input, submitted) = (Tensor::vector(vec![1_f32; elements]), AtomicUsize::new(0));
        mock.state().is_busy = true;
        thread::scope(|scope| {
            scope.spawn(|| {
                let _scope = cx.place_on("/job:worker/device:CPU:0").unwrap();
                for _ in 0..fit + 2 {
                    cx.relu(&input).unwrap();
                    submitted.fetch_add(1, SeqCst);
                }
            });
            eventually(|| submitted.load(SeqCst) >= fit);
            thread::sleep(Duration::from_millis(200));
            let held = submitted.load(SeqCst);
            mock.state().is_busy = false;
            assert_eq!(held, fit);
        });
        cx.wait().unwrap();
        assert_eq!(mock.state().ran.len(), fit + 2);
    }
}

#[tokio::test]
async fn all_of_it_works_inside_another_runtime() {
    let (mock, cx, cluster) = connect(builder());
    for _ in 0..100 {
        cluster.update(&def(&[&mock])).unwrap();
    }
    assert_eq!(read(make(&cx, 0, 2.0)), Ok(2.0));
    drop(cluster);
    assert!(mock.state().contexts.is_empty());
    assert!(!cx.devices().iter().any(|device| device.is_remote()));
}
