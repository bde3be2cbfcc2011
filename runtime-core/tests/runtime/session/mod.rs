//! Feeds, fetches, extension, partial runs and settings.

mod control;

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::graph::{Graph, Node, NodeId};
use tensorweir_runtime_core::op::{Arg, Attrs, OpDef, OpRegistry};
use tensorweir_runtime_core::session::{Config, Session};
use tensorweir_runtime_core::{Context, DType, ErrorKind, PartialShape, Result, Tensor};

use crate::{assert_fails, context, read_json};

fn add(graph: &mut Graph, name: &str, op: &str, inputs: &[&str], attrs: Attrs) -> Result<NodeId> {
    let inputs: Vec<_> = inputs.iter().map(|name| graph.output(name).unwrap()).collect();
    graph.add(Node::new(name, op).with_inputs(inputs).with_attrs(attrs))
}

/// `plus2 = a + 2` and `sum = plus2 + b`, then `more`, each a name, an op and inputs.
fn sums(more: &[(&str, &str, &[&str])]) -> Graph {
    let (mut graph, int) = (Graph::new(), Attrs::new().with("dtype", DType::I32));
    add(&mut graph, "a", "Placeholder", &[], int.clone().with("shape", PartialShape::scalar())).unwrap();
    add(&mut graph, "b", "Placeholder", &[], int.clone()).unwrap();
    add(&mut graph, "two", "Const", &[], int.with("value", Tensor::scalar(2))).unwrap();
    let own: [(&str, &str, &[&str]); 2] =
        [("plus2", "AddV2", &["a", "two"]), ("sum", "AddV2", &["plus2", "b"])];
    for (name, op, inputs) in own.iter().chain(more) {
        add(&mut graph, name, op, inputs, Attrs::new()).unwrap();
    }
    graph
}

fn start(graph: Graph) -> Session {
    Session::new(&context(), graph, Config::default()).unwrap()
}

fn ints<'a>(feeds: &[(&'a str, i32)]) -> Vec<(&'a str, Tensor)> {
    feeds.iter().map(|&(name, value)| (name, Tensor::scalar(value))).collect()
}

fn run(session: &Session, feeds: &[(&str, i32)], fetches: &[&str]) -> Result<Vec<i32>> {
    session.run(&ints(feeds), fetches, &[])?.iter().map(Tensor::to_scalar).collect()
}

#[test]
fn any_output_can_be_fed_or_fetched_from_many_threads() {
    let session = &start(sums(&[]));
    std::thread::scope(|scope| {
        for b in 0..4 {
            scope.spawn(move || {
                for a in 0..50 {
                    let got = run(session, &[("a", a), ("b:0", b)], &["sum", "a", "sum:0"]).unwrap();
                    assert_eq!(got, [a + 2 + b, a, a + 2 + b]);
                    assert_eq!(run(session, &[("plus2", a), ("b", b)], &["sum"]).unwrap(), [a + b]);
                }
            });
        }
    });
}

#[test]
fn errors_name_their_cause() {
    let session = start(sums(&[
        ("ratio", "FloorDiv", &["a", "b"]),
        ("odd", "Frobnicate", &["a"]),
        ("odder", "Transmogrify", &["odd"]),
    ]));
    let feed = |value| session.run(&[("a", value)], &["plus2"], &[]);
    assert_fails(feed(Tensor::scalar(1_f32)), "feed `a:0` must have dtype int32, not float32");
    assert_fails(feed(Tensor::vector([1, 2])), "feed `a:0` must have shape [], not [2]");
    assert_fails(run(&session, &[("a", 1)], &["sum"]), "node `b`: this placeholder must be fed");
    assert_fails(run(&session, &[("c", 1)], &["sum"]), "no node `c`");
    assert_fails(run(&session, &[("a", 1), ("a:0", 1)], &["plus2"]), "`a:0` is fed twice");
    assert_fails(run(&session, &[("a", 1)], &["plus2:1"]), "has no output 1");
    assert_fails(run(&session, &[("a", 1), ("b", 0)], &["ratio"]), "node `ratio`: FloorDiv");
    assert_fails(run(&session, &[("a", 1)], &["odder"]), "unsupported ops: Frobnicate, Transmogrify");
}

#[test]
fn a_graph_grows_after_a_run_or_stays_as_it_was() {
    let session = start(sums(&[]));
    assert_eq!(run(&session, &[("a", 3)], &["plus2"]).unwrap(), [5]);
    let negate = |graph: &mut Graph, name| add(graph, name, "Neg", &["plus2"], Attrs::new());
    session.extend(|graph| negate(graph, "neg")).unwrap();
    assert_eq!(run(&session, &[("a", 7)], &["neg"]).unwrap(), [-9]);

    let taken = session.extend(|graph| negate(graph, "fresh").and_then(|_| negate(graph, "neg")));
    assert_eq!(taken.unwrap_err().kind(), ErrorKind::Invalid);
    assert_fails(session.extend(|graph| Ok(std::mem::replace(graph, sums(&[])))), "must keep node `neg`");
    let newer = Graph::decode("versions { producer: 27 }", &OpRegistry::builtin()).unwrap();
    assert_fails(session.extend(|graph| Ok(std::mem::replace(graph, newer))), "producer version");
    assert_eq!((session.graph().len(), session.graph().find("fresh")), (6, None));
}

#[test]
fn a_partial_run_survives_refusals_and_ends_with_its_last_fetch() {
    let mut partial = start(sums(&[])).partial_run(&["a", "b"], &["plus2", "sum"], &[]).unwrap();
    let mut call = |feeds: &[(&str, i32)], fetch| partial.run(&ints(feeds), &[fetch])?[0].to_scalar::<i32>();
    assert_fails(call(&[("a", 1)], "sum"), "need feed `b:0`");
    assert_fails(call(&[("two", 1)], "plus2"), "feed `two` was not declared");
    assert_fails(call(&[("a", 1)], "two"), "fetch `two` was not declared");
    assert_eq!(call(&[("a", 1)], "plus2").unwrap(), 3);
    assert_fails(call(&[("a", 1), ("b", 4)], "sum"), "already used");
    assert_fails(call(&[("b", 4)], "plus2"), "already used");
    assert_eq!(call(&[("b", 4)], "sum").unwrap(), 7);
    assert_fails(call(&[], "sum"), "has ended");
}

#[test]
fn a_failed_node_ends_a_partial_run() {
    let session = start(sums(&[("ratio", "FloorDiv", &["a", "b"])]));
    let mut partial = session.partial_run(&["a", "b"], &["ratio", "sum"], &[]).unwrap();
    assert_fails(partial.run(&ints(&[("a", 1), ("b", 0)]), &["ratio"]), "FloorDiv");
    assert_fails(partial.run(&[], &["sum"]), "has ended");
}

#[test]
fn a_config_is_tensorflows_and_keeps_what_it_does_not_know() {
    let theirs = hex::decode(read_json("sessions/expected.json")["config"].as_str().unwrap()).unwrap();
    assert_eq!(Config::create(true, true, 3).encode(), theirs);
    // `gpu_options { visible_device_list: "0" }`, to which `intra_op_parallelism_threads: 2` is added.
    let gpu = [0x32, 3, 0x2a, 1, b'0'];
    assert_eq!(Config::decode(&gpu).unwrap().threads(2).encode(), [&gpu[..], &[0x10, 2]].concat());
    assert_fails(Config::decode(&gpu[..4]), "not a ConfigProto");
}

#[test]
fn devices_and_soft_placement_take_effect() {
    let on = |device: &str, config: Config| {
        let mut graph = sums(&[]);
        let a = graph.output("a")?;
        graph.add(Node::new("neg", "Neg").with_inputs([a]).with_device(device))?;
        run(&Session::new(&context(), graph, Config::decode(&config.encode())?)?, &[("a", 1)], &["neg"])
    };
    assert_eq!(on("/device:CPU:2", Config::create(false, false, 3)).unwrap(), [-1]);
    assert_fails(on("/device:CPU:2", Config::create(false, false, 2)), "node `neg`: no device matches");
    assert_eq!(on("/device:GPU:0", Config::default()).unwrap(), [-1]);
    assert_fails(on("/device:GPU:0", Config::default().soft_placement(false)), "no device matches");
    assert_fails(on("/job:other", Config::default()), "no device matches");
}

#[test]
fn placement_is_logged_on_request() {
    for on in [false, true] {
        let session = Session::new(&context(), sums(&[]), Config::default().log_placement(on)).unwrap();
        let lines = crate::devices::logged(|| drop(run(&session, &[("a", 1)], &["plus2"]).unwrap()));
        let line = "plus2: (AddV2): /job:localhost/replica:0/task:0/device:CPU:0";
        assert_eq!(lines.iter().any(|logged| logged == line), on, "{lines:?}");
    }
}

#[test]
fn kernels_get_the_configured_threads() {
    static THREADS: OpDef = OpDef::new(
        "Threads",
        |_, _| Ok(vec![PartialShape::scalar()]),
        |_, _| Ok([Tensor::scalar(rayon::current_num_threads() as i32)].into()),
    )
    .with_inputs(&[Arg::fixed("x", DType::I32)])
    .with_outputs(&[Arg::fixed("count", DType::I32)]);
    let mut ops = OpRegistry::builtin();
    ops.register(&THREADS).unwrap();
    let cx = Context::builder().registry(Registry::new()).ops(ops).threads(3).build().unwrap();
    for (threads, expected) in [(0, 3), (5, 5)] {
        let graph = sums(&[("count", "Threads", &["a"])]);
        let session = Session::new(&cx, graph, Config::default().threads(threads)).unwrap();
        assert_eq!(run(&session, &[("a", 1)], &["count"]).unwrap(), [expected]);
    }
}

#[test]
fn jit_plans_for_each_shape_and_runs_are_counted() {
    for (jit, plans) in [(false, 1), (true, 2)] {
        let registry = Registry::new();
        let cx = Context::builder().registry(registry.clone()).build().unwrap();
        let session =
            Session::new(&cx, sums(&[("size", "Size", &["b"])]), Config::default().jit(jit)).unwrap();
        let feeds = |size| [("b", Tensor::vector(0..size))];
        for size in [2, 3, 2] {
            assert_eq!(session.run(&feeds(size), &["size"], &[]).unwrap(), [Tensor::scalar(size)]);
        }
        let steps = session.steps(&feeds(2), &["size"], &[]).unwrap();
        assert_eq!(steps.iter().any(|&(_, op)| op == "Size"), !jit, "{steps:?}");
        let text = registry.encode_text();
        assert!(text.contains(&format!("weir_session_plans_total {plans}\n")), "{text}");
        assert!(text.contains("weir_session_runs_total{outcome=\"ok\"} 3\n"), "{text}");
        assert_eq!(text.contains("weir_node_seconds_total{node=\"size\",op=\"Size\"}"), !jit);
    }
}
