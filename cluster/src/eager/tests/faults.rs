//! Workers that are late, dead, frozen or wrong, and updates.

use bytes::Bytes;
use prost::Message;

use super::mock::{Answer, Answers, devices};
use super::*;
use crate::eager::proto::{Dim, TensorShape};
use crate::rpc::encode;

const BRIEF: Duration = Duration::from_secs(1);

#[test]
fn metrics_go_to_the_contexts_registry_by_default() {
    let (mock, cx) = (Mock::start(), context());
    let _cluster = builder().connect(&cx, &def(&[&mock])).unwrap();
    assert!(cx.registry().encode_text().contains("weir_cluster_peer_up{"));
}

#[test]
fn retries_are_bounded_and_counted() {
    let (mock, cx, registry) = (Mock::start(), context(), Registry::new());
    mock.state().refusals = 5;
    let refused = builder().retries(2).connect(&cx, &def(&[&mock]));
    assert_fails(refused, ErrorKind::Unavailable, "after 2 retries: starting");
    let cluster = builder().retries(2).registry(registry.clone()).connect(&cx, &def(&[&mock])).unwrap();
    assert_eq!(read(make(&cx, 0, 1.0)), Ok(1.0));

    let text = registry.encode_text();
    let sum = |name: &str, labels: &[&str]| -> f64 {
        let series = text.lines().filter(|line| line.starts_with(&format!("weir_cluster_{name}{{")));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(&format!("=\"{label}\""))));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    assert_eq!(sum("retries_total", &["eager", "/job:worker/replica:0/task:0"]), 2.0);
    assert_eq!(sum("requests_total", &["CreateContext", "error"]), 2.0);
    assert_eq!(sum("requests_total", &["CreateContext", "ok"]), 1.0);
    assert_eq!(sum("request_duration_seconds_count", &["StreamingEnqueue"]), mock.state().requests as f64);
    assert!(sum("bytes_total", &["sent"]) > sum("bytes_total", &["received"]));
    assert_eq!(sum("peer_up", &[]), 1.0);
    cluster.close().unwrap();
    assert!(!registry.encode_text().contains("weir_cluster_peer_up{"));
}

#[test]
fn settings_are_checked() {
    for (builder, name) in [
        (builder().timeout(Duration::ZERO), "timeout"),
        (builder().keep_alive(Duration::from_millis(999)), "keep_alive"),
        (builder().max_reply_bytes(100), "max_reply_bytes"),
    ] {
        assert_fails(builder.connect(&context(), &ServerDef::new()), ErrorKind::Invalid, name);
    }
    let (_mock, cx, _cluster) = connect(builder().timeout(Duration::MAX).keep_alive(Duration::MAX));
    assert_eq!(read(make(&cx, 0, 1.0)), Ok(1.0));
}

#[test]
fn an_op_may_outlast_the_timeout_but_silence_may_not() {
    let (mock, cx, cluster) = connect(builder().timeout(BRIEF));
    mock.state().is_busy = true;
    let slow = make(&cx, 0, 1.0).unwrap();
    thread::sleep(BRIEF * 3 / 2);
    mock.state().is_busy = false;
    assert_eq!(slow.to_scalar(), Ok(1_f32));

    mock.state().is_frozen = true;
    assert_fails(read(make(&cx, 0, 2.0)), ErrorKind::Unavailable, "task:0: KeepAlive");
    mock.state().is_frozen = false;
    assert_fails(make(&cx, 0, 3.0), ErrorKind::Unavailable, "lost the context");
    cluster.update(&def(&[&mock])).unwrap();
    assert_eq!(read(make(&cx, 0, 4.0)), Ok(4.0));
    assert_eq!(mock.state().contexts.len(), 1);
}

#[test]
fn a_silence_that_nothing_waits_on_loses_nothing() {
    let (mock, cx, cluster) = connect(builder().timeout(BRIEF));
    let value = make(&cx, 0, 1.0).unwrap();
    cx.wait().unwrap();
    mock.state().is_frozen = true;
    assert_fails(cluster.update(&def(&[&mock])), ErrorKind::Unavailable, "no answer within 1s");
    mock.state().is_frozen = false;
    cluster.update(&def(&[&mock])).unwrap();
    assert_eq!(value.to_scalar(), Ok(1_f32));
}

#[test]
fn a_dead_or_restarted_worker_is_unavailable() {
    let (mock, cx, cluster) = connect(builder());
    mock.state().contexts.clear();
    assert_fails(read(make(&cx, 0, 1.0)), ErrorKind::Unavailable, "unknown context");
    cluster.update(&def(&[&mock])).unwrap();

    mock.state().is_busy = true;
    let pending = make(&cx, 0, 1.0).unwrap();
    eventually(|| mock.state().requests == 2);
    drop(mock);
    assert_fails(
        pending.tensor(),
        ErrorKind::Unavailable,
        "lost the context on /job:worker/replica:0/task:0",
    );
}

#[test]
fn an_update_changes_only_what_differs_and_nothing_if_it_fails() {
    let ([a, b, c, late], cx) = ([(); 4].map(|()| Mock::start()), context());
    let cluster = builder().connect(&cx, &def(&[&a, &b])).unwrap();
    let values = [0, 1].map(|task| make(&cx, task, 5.0).unwrap());
    let contexts = || [&a, &b, &c].map(|mock| mock.state().contexts.len());

    late.state().refusals = 1;
    assert_fails(cluster.update(&def(&[&a, &c, &late])), ErrorKind::Unavailable, "task:2");
    assert_eq!(contexts(), [1, 1, 0]);
    assert_eq!(read(cx.add(&values[1], 1.0)), Ok(6.0));

    cluster.update(&def(&[&a, &c, &late])).unwrap();
    assert_eq!(contexts(), [1, 0, 1]);
    assert_eq!(read(cx.add(&values[0], 1.0)), Ok(6.0));
    assert_fails(values[1].tensor(), ErrorKind::FailedPrecondition, "values are lost");

    cluster.update(&def(&[&a, &c, &late]).without_task("worker", 0).client("worker", 1)).unwrap();
    assert_eq!(contexts(), [0, 0, 0]);
    assert_eq!(read(make(&cx, 2, 7.0)), Ok(7.0));
}

#[test]
fn a_dropped_worker_leaves_no_stream_behind() {
    let (mock, cx, cluster) = connect(builder());
    assert_eq!(read(make(&cx, 0, 1.0)), Ok(1.0));
    let worker = std::sync::Arc::downgrade(&cluster.state.lock().members.values().next().unwrap().worker());
    assert!(mock.has_connections());
    cluster.update(&ServerDef::new()).unwrap();
    eventually(|| !mock.has_connections() && worker.strong_count() == 0);
}

#[test]
fn a_wrong_list_of_devices_is_refused() {
    let mock = Mock::start();
    for (reply, kind, cause) in [
        (Bytes::new(), ErrorKind::Corrupt, "no device"),
        (devices("CPU:0"), ErrorKind::Corrupt, "full name"),
        (devices("/job:ps/replica:0/task:0/device:CPU:0"), ErrorKind::FailedPrecondition, "another task"),
        (Bytes::from_static(b"\x12\x7f"), ErrorKind::Corrupt, "malformed"),
        (devices(&"x".repeat(2 << 20)), ErrorKind::OutOfRange, "too large"),
    ] {
        mock.state().devices = Some(reply);
        assert_fails(builder().retries(5).connect(&context(), &def(&[&mock])), kind, cause);
    }
}

#[test]
fn a_wrong_reply_to_an_op_loses_the_context() {
    let shapes = |shape: Vec<Vec<u8>>| encode(&Answers { items: vec![Answer { shape, tensor: vec![] }] });
    let shape =
        |size, rank| TensorShape { dim: vec![Dim { size }; rank], unknown_rank: false }.encode_to_vec();
    let (mock, cx, cluster) = connect(builder().max_reply_bytes(1 << 20));
    for (reply, kind, cause) in [
        (Bytes::new(), ErrorKind::Corrupt, "expected 1 items, but it has 0"),
        (b"\x0a\x00".repeat(100_000).into(), ErrorKind::Corrupt, "expected 1 items, but it has more"),
        (Bytes::from_static(b"\x0a\x09\x00"), ErrorKind::Corrupt, "malformed"),
        (vec![0x13; 1000].into(), ErrorKind::Corrupt, "malformed"),
        (shapes(vec![]), ErrorKind::Corrupt, "expected 1 shapes"),
        (shapes(vec![shape(-7, 1)]), ErrorKind::Corrupt, "the length -7"),
        (shapes(vec![shape(1, 10_000)]), ErrorKind::Corrupt, "a shape takes"),
        (vec![0; 2 << 20].into(), ErrorKind::OutOfRange, "too large"),
    ] {
        mock.state().tamper = Some(Box::new(move |_| reply.clone()));
        let _value = make(&cx, 0, 1.0).unwrap();
        assert_fails(cx.wait(), kind, cause);
        cluster.update(&def(&[&mock])).unwrap();
    }
}

#[test]
fn a_wrong_or_oversized_value_fails_only_its_read() {
    let proto = |tensor: Tensor| tensor.to_proto().unwrap();
    let (mock, cx, _cluster) = connect(builder().max_reply_bytes(1 << 20));
    for (tensor, kind, cause) in [
        (Bytes::from_static(b"\x08\x01\x22\x03abc"), ErrorKind::Corrupt, "malformed"),
        (proto(Tensor::scalar(1_i32)), ErrorKind::Corrupt, "holds int32"),
        (proto(Tensor::vector([1_f32, 2.0])), ErrorKind::Corrupt, "holds float32 [2]"),
        (proto(Tensor::vector(vec![1_f32; 1 << 19])), ErrorKind::OutOfRange, "too large"),
    ] {
        mock.state().tamper = Some(Box::new(move |mut answers| {
            answers.items.iter_mut().for_each(|item| item.tensor.fill(tensor.clone()));
            encode(&answers)
        }));
        let value = make(&cx, 0, 3.0).unwrap();
        assert_fails(value.tensor(), kind, cause);
        mock.state().tamper = None;
        assert_eq!(value.to_scalar(), Ok(3_f32));
    }
}
