mod elements;
mod mock;

use std::thread::sleep;
use std::time::Duration;

use prost::Message;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, Dataset, ErrorKind, Result, Tensor};
use tonic::Status;

use self::mock::{Mock, Reply, tasks};
use super::DataService;
use super::proto::{GetElementResponse, GetOrCreateIterationRequest};

const RELEASE: &str = "ReleaseIterationClient";
const SHORT: Duration = Duration::from_millis(500);

fn service(mock: &Mock) -> DataService {
    let service = DataService::new(format!("grpc://{}", mock.address), "numbers");
    service.heartbeat(Duration::from_millis(20))
}

fn element(tensor: Tensor) -> Reply {
    Reply::With(elements::uncompressed(vec![tensor.to_proto().unwrap()]).encode_to_vec())
}

fn read(dataset: &Dataset<Vec<Tensor>>) -> Result<Vec<i32>> {
    let numbers = dataset.iter(&Context::new()?).map(|element| element?[0].to_scalar());
    let mut numbers = numbers.collect::<Result<Vec<i32>>>()?;
    numbers.sort_unstable();
    Ok(numbers)
}

fn until(done: impl Fn() -> bool) {
    let came = (0..6000).any(|_| {
        sleep(Duration::from_millis(5));
        done()
    });
    assert!(came);
}

/// Yields 0 to 49, between skips and passing refusals, beside the `other` worker.
fn numbers(other: Option<String>) -> Mock {
    let (mut numbers, mut calls) = (0..50, 0);
    Mock::start(move |method, own| {
        calls += usize::from(method == "GetElement");
        match (method, calls, &other) {
            ("ClientHeartbeat", _, Some(other)) => Reply::With(tasks(&[own, other])),
            ("GetElement", 1, _) => Reply::Fail(Status::unavailable("Task 1 not found")),
            ("GetElement", 9, _) => {
                Reply::With(GetElementResponse { skip_task: true, ..Default::default() }.encode_to_vec())
            }
            ("GetElement", ..) => numbers.next().map_or(Reply::Usual, |n: i32| element(Tensor::scalar(n))),
            _ => Reply::Usual,
        }
    })
}

#[test]
fn each_pass_is_a_new_repetition_and_is_released() {
    let mock = numbers(None);
    let dataset = service(&mock).job_name("shared").dataset();
    assert_eq!(read(&dataset).unwrap(), Vec::from_iter(0..50));
    assert!(read(&dataset).unwrap().is_empty());
    let joined = mock.requests("GetOrCreateIteration").into_iter().map(GetOrCreateIterationRequest::decode);
    assert_eq!(Vec::from_iter(joined.map(|request| request.unwrap().repetition)), [1, 2]);
    until(|| mock.requests(RELEASE).len() == 2);
}

#[test]
fn a_consumer_that_stalls_stops_the_requests_but_not_the_heartbeats() {
    let mock = Mock::start(|method, _| match method {
        "GetElement" => element(Tensor::scalar(1)),
        _ => Reply::Usual,
    });
    let pass = service(&mock).buffer(3).requests_per_worker(2).dataset().iter(&Context::new().unwrap());
    until(|| mock.requests("GetElement").len() >= 5 && mock.requests("ClientHeartbeat").len() > 5);
    assert_eq!(mock.requests("GetElement").len(), 5);
    drop(pass);
    until(|| mock.requests(RELEASE).len() == 1);
}

#[test]
fn dropping_returns_whichever_call_hangs() {
    for first in ["GetOrCreateJob", "GetElement"] {
        let mock = Mock::start(move |method, _| match method {
            _ if method == first || method == RELEASE => Reply::Never,
            _ => Reply::Usual,
        });
        let dataset = service(&mock).timeout(Duration::MAX).dataset().prefetch(1);
        let pass = dataset.iter(&Context::new().unwrap());
        until(|| !mock.requests(first).is_empty());
        let dropping = std::thread::spawn(move || drop(pass));
        until(|| dropping.is_finished());
    }
}

#[test]
fn a_silent_worker_is_left_out_unless_all_are_required() {
    let frozen = Mock::start(|_, _| Reply::Never);
    let mock = numbers(Some(frozen.address.clone()));
    assert_eq!(read(&service(&mock).timeout(SHORT).dataset()).unwrap(), Vec::from_iter(0..50));
    let error = read(&service(&mock).timeout(SHORT).require_all_workers(true).dataset()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains(&frozen.address), "{error}");
}

#[test]
fn waiting_is_counted_but_not_as_work() {
    let (registry, mock) = (Registry::new(), numbers(None));
    let context = Context::builder().registry(registry.clone()).build().unwrap();
    // The first request is refused, so the only lane pauses for 50 ms or more.
    let dataset = service(&mock).requests_per_worker(1).dataset();
    assert_eq!(dataset.iter(&context).count(), 50);
    let text = registry.encode_text();
    assert!(text.contains("weir_cluster_peer_up{"), "the context's registry is the default");
    let sum = |name: &str| -> f64 {
        let lines = text.lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    assert!(sum("weir_cluster_wait_seconds_total") > 0.0 && sum("weir_stage_waiting_seconds_total") > 0.0);
    assert!(sum("weir_cluster_bytes_total") > 50.0 * 8.0);
    assert_eq!(sum("weir_cluster_retries_total"), 2.0);
}

#[test]
fn a_slow_element_is_waited_for_beyond_the_timeout() {
    let mock = Mock::start(|method, _| if method == "GetElement" { Reply::Never } else { Reply::Usual });
    let service = service(&mock).timeout(SHORT).requests_per_worker(1).require_all_workers(true);
    let _pass = service.dataset().iter(&Context::new().unwrap());
    until(|| mock.requests("GetWorkerTasks").len() > 40);
    assert_eq!(mock.requests("GetElement").len(), 1);
}

#[test]
fn bad_replies_are_errors() {
    type Case = (&'static str, fn() -> Reply, &'static str);
    let cases: [Case; 9] = [
        ("GetOrCreateJob", || Reply::Fail(Status::not_found("no such id")), "dataset \"numbers\""),
        ("GetOrCreateIteration", || Reply::Never, "no answer"),
        ("ClientHeartbeat", || Reply::With(vec![0xff; 3]), "malformed"),
        ("ClientHeartbeat", || Reply::With(tasks(&["nonsense"])), "not host:port"),
        ("ClientHeartbeat", || Reply::With(tasks(&[])), "has had no worker"),
        ("GetElement", || Reply::With(vec![0xff; 3]), "malformed"),
        ("GetElement", || element(Tensor::vector(0..100_000)), "over max_element_bytes"),
        ("GetElement", || Reply::Fail(Status::unknown("py_func raised")), "py_func raised"),
        ("GetElement", || Reply::Fail(Status::unavailable("the bucket is away")), "the bucket is away"),
    ];
    for (bad, reply, expected) in cases {
        let mock = Mock::start(move |method, _| if method == bad { reply() } else { Reply::Usual });
        let error = read(&service(&mock).timeout(SHORT).max_element_bytes(1000).dataset()).unwrap_err();
        assert!(error.to_string().contains(expected), "{bad}: {error}");
    }
}

#[test]
fn tasks_that_end_under_a_dispatcher_that_forgot_them_are_not_an_epoch() {
    let mut forgotten = false;
    let mock = Mock::start(move |method, _| {
        forgotten |= method == "GetElement";
        match method {
            "ClientHeartbeat" if forgotten => Reply::Fail(Status::not_found("Unknown iteration client")),
            _ => Reply::Usual,
        }
    });
    let error = read(&service(&mock).heartbeat(Duration::MAX).dataset()).unwrap_err();
    assert!(error.to_string().contains("forgotten this pass"), "{error}");
}

#[test]
fn bad_settings_are_named() {
    let mock = Mock::start(|_, _| Reply::Usual);
    for (service, expected) in [
        (service(&mock).buffer(0), "buffer"),
        (service(&mock).requests_per_worker(65), "requests_per_worker"),
        (service(&mock).timeout(Duration::ZERO), "timeout"),
        (service(&mock).job_name(""), "job_name"),
        (DataService::new("no port", "numbers"), "not host:port"),
    ] {
        let error = read(&service.dataset()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(expected), "{error}");
    }
}
