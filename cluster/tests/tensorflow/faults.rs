//! Workers that come late, die, freeze, or are added, dropped and replaced.

use std::thread;
use std::time::Duration;

use tensorweir_cluster::Cluster;
use tensorweir_runtime_core::{Context, ErrorKind, Result};

use crate::{SPARE, ask, connect, context, definition, device, made_on, read};

const TIMEOUT: Duration = Duration::from_secs(2);

#[track_caller]
fn assert_lost<T: std::fmt::Debug>(result: Result<T>, task: usize) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(error.to_string().contains(&format!("task:{task}")), "{error}");
}

fn tasks(cx: &Context) -> Vec<usize> {
    (0..=SPARE).filter(|&task| cx.device(&device(task)).is_ok()).collect()
}

#[test]
#[ignore = "needs TensorFlow"]
fn retries_reach_a_late_worker() {
    let (cx, definition) = (context(), definition(&[0, 1]));
    ask("kill", 1);
    assert_lost(Cluster::builder().timeout(TIMEOUT).retries(0).connect(&cx, &definition), 1);
    assert_eq!(tasks(&cx), [0; 0]);
    let starter = thread::spawn(|| {
        thread::sleep(Duration::from_millis(500));
        ask("start", 1)
    });
    let _cluster = Cluster::builder().retries(100).connect(&cx, &definition).unwrap();
    starter.join().unwrap();
    assert_eq!(read(made_on(&cx, 1, 5.0)).unwrap(), 5.0);
}

/// `fault` befalls task 1, and `cure` brings it back.
fn check_loss(fault: &str, cure: &str) {
    let (cx, definition) = (context(), definition(&[0, 1]));
    let cluster = Cluster::builder().timeout(TIMEOUT).retries(3).connect(&cx, &definition).unwrap();
    let [kept, lost] = [0, 1].map(|task| made_on(&cx, task, 5.0).unwrap());
    cx.wait().unwrap();
    ask(fault, 1);
    assert_lost(lost.tensor(), 1);
    assert_lost(read(made_on(&cx, 1, 5.0)), 1);
    assert_eq!(read(made_on(&cx, 0, 6.0)).unwrap(), 6.0);
    ask(cure, 1);
    cluster.update(&definition).unwrap();
    assert_eq!(read(made_on(&cx, 1, 7.0)).unwrap(), 7.0);
    assert_eq!(kept.to_scalar::<f32>().unwrap(), 5.0);
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_dead_worker_gives_a_typed_error_until_it_is_back() {
    check_loss("kill", "start");
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_frozen_worker_gives_a_typed_error_until_it_is_back() {
    check_loss("freeze", "thaw");
}

#[test]
#[ignore = "needs TensorFlow"]
fn an_update_notices_a_restart_that_no_op_saw() {
    let (cx, cluster) = connect(&[0]);
    let lost = made_on(&cx, 0, 5.0).unwrap();
    cx.wait().unwrap();
    ask("kill", 0);
    ask("start", 0);
    cluster.update(&definition(&[0])).unwrap();
    assert_eq!(read(made_on(&cx, 0, 6.0)).unwrap(), 6.0);
    // The new context numbers its values anew, and the old handle must not name one of them.
    let error = read(cx.place_on(&device(0)).and_then(|_scope| cx.add(&lost, 1.0))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition, "{error}");
}

#[test]
#[ignore = "needs TensorFlow"]
fn workers_are_added_replaced_and_dropped() {
    let (cx, cluster) = connect(&[0, 1]);
    let kept = made_on(&cx, 0, 5.0).unwrap();

    cluster.update(&definition(&[0, 1, 2])).unwrap();
    assert_eq!(tasks(&cx), [0, 1, 2]);
    assert_eq!(read(made_on(&cx, 2, 6.0)).unwrap(), 6.0);

    cluster.update(&definition(&[0, SPARE, 2])).unwrap();
    ask("kill", 1);
    assert_eq!(read(made_on(&cx, 1, 7.0)).unwrap(), 7.0);

    cluster.update(&definition(&[0])).unwrap();
    assert_eq!(tasks(&cx), [0]);
    assert!(made_on(&cx, 2, 8.0).is_err());
    assert_eq!(kept.to_scalar::<f32>().unwrap(), 5.0);

    drop(cluster);
    assert_eq!(tasks(&cx), [0; 0]);
}
