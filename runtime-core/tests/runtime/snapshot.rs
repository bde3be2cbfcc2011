//! What a snapshot lists: devices, executors, models and nodes.

use tensorweir_filesystem::{FileSystem, blocking};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::device::ParallelDevice;
use tensorweir_runtime_core::graph::{Graph, Node};
use tensorweir_runtime_core::model::Model;
use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::session::{Config, Session};
use tensorweir_runtime_core::{Context, DType, Tensor};

use crate::context;

#[test]
fn devices_and_executors_are_listed_while_they_exist() {
    let registry = Registry::new();
    let cx = Context::builder().registry(registry.clone()).build().unwrap();
    let other = Context::builder().registry(registry).cpu_devices(2).asynchronous(4).build().unwrap();
    let name = "/job:localhost/replica:0/task:0/device:CUSTOM:0";
    ParallelDevice::new(&other, name, &["CPU:0", "CPU:1"]).unwrap();
    let snapshot = cx.snapshot();
    let devices = snapshot.devices.iter().map(|one| (one.name.rsplit('/').next().unwrap(), &*one.kind));
    let expected = [("device:CPU:0", "cpu"), ("device:CPU:1", "cpu"), ("device:CUSTOM:0", "custom")];
    assert_eq!(Vec::from_iter(devices), expected);
    let executors = snapshot.executors.iter().map(|one| (&*one.name, one.is_async));
    assert_eq!(Vec::from_iter(executors), [("sync", false), ("async-1", true)]);
    assert!(snapshot.cores > 0);

    drop(other);
    assert_eq!(cx.snapshot().devices.len(), 1);
}

#[test]
fn a_model_is_listed_until_its_last_session_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("negate.pbtxt").display().to_string();
    let text = r#"
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { dim { size: 2 } } } } }
        node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }"#;
    std::fs::write(&path, text).unwrap();
    let fs = FileSystem::builder().registry(Registry::new()).build().unwrap();
    let builder = Context::builder().filesystem(blocking::FileSystem::new(fs).unwrap());
    let cx = builder.registry(Registry::new()).build().unwrap();
    let session = Model::load(&cx, &path).unwrap().session(Config::default()).unwrap();

    let [model] = &cx.snapshot().models[..] else { panic!("{:?}", cx.snapshot().models) };
    assert_eq!(model.name, path);
    let (x, y) = (&model.signatures[0].inputs[0], &model.signatures[0].outputs[0]);
    assert_eq!([&x.name, &x.dtype, &x.shape, &y.name], ["x", "float32", "[2]", "y"]);
    drop(session);
    assert_eq!(cx.snapshot().models, []);
}

#[test]
fn the_slowest_nodes_are_listed() {
    let (cx, mut graph) = (context(), Graph::new());
    let dtype = Attrs::new().with("dtype", DType::F32);
    let mut last = graph.add(Node::new("x", "Placeholder").with_attrs(dtype)).unwrap();
    for index in 0..60 {
        last = graph.add(Node::new(format!("n{index}"), "Sin").with_inputs([last.output(0)])).unwrap();
    }
    let session = Session::new(&cx, graph, Config::default()).unwrap();
    session.run(&[("x", Tensor::scalar(1_f32))], &["n59"], &[]).unwrap();
    let nodes = cx.snapshot().nodes;
    assert_eq!(nodes.len(), 50);
    assert!(nodes.is_sorted_by(|a, b| a.seconds >= b.seconds), "{nodes:?}");
    assert!(nodes.iter().all(|node| node.op == "Sin" && node.name.starts_with('n') && node.seconds > 0.0));
}
