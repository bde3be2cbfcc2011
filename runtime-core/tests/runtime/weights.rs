//! Large weights, which go from their files straight into tensors.

use std::fs;

use tensorweir_filesystem::{FileSystem, blocking};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::checkpoint::{Reader, Writer};
use tensorweir_runtime_core::graph::{Graph, Node};
use tensorweir_runtime_core::model::Model;
use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::{Context, DType, Tensor};

use crate::assert_fails;

fn context() -> (Context, blocking::FileSystem) {
    let fs = FileSystem::builder().registry(Registry::new()).build().unwrap();
    let fs = blocking::FileSystem::new(fs).unwrap();
    (Context::builder().registry(Registry::new()).filesystem(fs.clone()).build().unwrap(), fs)
}

fn counting(length: i64) -> Tensor {
    Tensor::vector(0..length)
}

#[test]
fn a_large_checkpoint_does_not_stay_in_the_memory_tier() {
    let (folder, (cx, fs)) = (tempfile::tempdir().unwrap(), context());
    let prefix = folder.path().join("large").display().to_string();
    // The odd bytes first make numbers straddle the blocks.
    let tensors = [("a", Tensor::vector([1_u8, 2, 3])), ("b", counting(2_200_000)), ("c", counting(5))];
    let mut writer = Writer::create(&context().0, &prefix).unwrap();
    tensors.iter().try_for_each(|(name, tensor)| writer.add(name, tensor)).unwrap();
    writer.finish().unwrap();

    let reader = Reader::open(&cx, &prefix).unwrap();
    for (name, tensor) in &tensors {
        assert_eq!(&reader.read(name).unwrap(), tensor);
    }
    assert_eq!(fs.open(&format!("{prefix}.data-00000-of-00001")).unwrap().inner().bytes_in_memory(), 0);
}

#[test]
fn a_frozen_graph_keeps_its_constants_of_every_size() {
    let (folder, (cx, _)) = (tempfile::tempdir().unwrap(), context());
    let mut graph = Graph::new();
    for (index, length) in [200_000, 1, 500, 510, 520, 0, 3000].into_iter().enumerate() {
        let attrs = Attrs::new().with("dtype", DType::I64).with("value", counting(length));
        let constant = graph.add(Node::new(format!("c{index}"), "Const").with_attrs(attrs)).unwrap();
        graph.add(Node::new(format!("n{index}"), "Neg").with_inputs([constant.output(0)])).unwrap();
    }
    let bytes = graph.encode(cx.ops()).unwrap();
    let load = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        Model::load(&cx, path.to_str().unwrap())
    };
    let (model, plain) = (load("whole.pb", &bytes).unwrap(), Graph::decode(&bytes, cx.ops()).unwrap());
    assert!(model.graph().nodes().eq(plain.nodes()));
    for end in [100, 5000, 1_500_000, bytes.len() - 1000] {
        assert_fails(load(&format!("{end}.pb"), &bytes[..end]), "not a valid tensorflow.GraphDef");
    }
}
