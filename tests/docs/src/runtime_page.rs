//! The examples of `docs/runtime.md` and `docs/serving.md`.

use std::sync::Arc;

use tensorweir::filesystem::{MemoryBackend, blocking};
use tensorweir::monitoring::Registry;
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::graph::Graph;
use tensorweir::runtime::op::Spec;
use tensorweir::runtime::optimizer::{Adam, Optimizer, Sgd};
use tensorweir::runtime::session::{Config, Session};
use tensorweir::runtime::tfrecord::RecordWriter;
use tensorweir::runtime::{Context, DType, Dataset, Error, Handle, PartialShape, Shape, Tensor, checkpoint};

use crate::{Outcome, filesystem};

fn context() -> (Context, Arc<MemoryBackend>) {
    let (fs, store) = filesystem();
    let builder = Context::builder().registry(Registry::new());
    (builder.filesystem(blocking::FileSystem::new(fs).unwrap()).build().unwrap(), store)
}

fn filled(shape: impl Into<Shape>, value: f32) -> Handle {
    let shape = shape.into();
    let values = vec![value; shape.elements().unwrap()];
    Tensor::new(shape, values).unwrap().into()
}

/// A text GraphDef in which `logits` is twice the placeholder `input`.
fn doubling(input: &str) -> String {
    let float = "value { type: DT_FLOAT }";
    format!(
        "node {{ name: '{input}' op: 'Placeholder' attr {{ key: 'dtype' {float} }} }}
         node {{ name: 'logits' op: 'AddV2' input: '{input}' input: '{input}' attr {{ key: 'T' {float} }} }}"
    )
}

#[test]
fn ops_run() -> Outcome {
    let cx = example!("runtime-1");
    let (images, weights, bias) = (filled([1, 2], 1.0), filled([2, 3], 1.0), filled([3], 1.0));
    let spread = example!("runtime-2");
    assert!((spread.as_slice::<f32>()?[0] - 3.0).abs() < 1e-5);

    let (x, axis) = (filled([3], 1.0), Handle::from(Tensor::scalar(0_i32)));
    let sums = example!("runtime-3");
    assert_eq!(sums.as_slice::<f32>()?, [0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn gradients_are_taken() -> Outcome {
    let (cx, _) = context();
    let (images, labels) = (filled([2, 784], 1.0), Handle::from(Tensor::vector([3_i64, 4])));
    let loss = example!("runtime-4");
    assert!((loss.to_scalar::<f32>()? - 10_f32.ln()).abs() < 1e-5);

    let (x, weights) = (filled([1], 2.25), cx.variable(filled([1], 5.0))?);
    let gradients = example!("runtime-5");
    assert_eq!(gradients[0].as_ref().unwrap().as_slice::<f32>()?, [5.0]);
    Ok(())
}

#[test]
fn a_pipeline_reads_its_shard() -> Outcome {
    let (cx, store) = context();
    for name in ["fashion/train-0", "fashion/train-1"] {
        let mut file = RecordWriter::new(Vec::new());
        for label in 0..200 {
            file.write(&ExampleBuilder::new().bytes("image", [[0; 4]]).int64s("label", [label]).encode())?;
        }
        store.insert(name, file.finish()?);
    }
    let (workers, rank, seed) = (2, 0, 1);
    example!("runtime-6");
    assert_eq!(cx.snapshot().records, 200);
    Ok(())
}

#[test]
fn steps_are_marked() -> Outcome {
    let ((cx, _), dataset, mut steps) = (context(), Dataset::from_items([0.5, 0.25]), 0);
    let train = |_: &Context, batch: f64| Ok::<_, Error>(batch);
    example!("runtime-7");
    let totals = cx.job().totals();
    assert_eq!((totals.steps, totals.values["loss"]), (2, 0.25));
    Ok(())
}

#[test]
fn a_checkpoint_is_saved() -> Outcome {
    let (cx, _) = context();
    let weights = cx.variable(filled([2], 1.0))?;
    let (mut adam, variables) = (Adam::new(1e-3), [weights.clone()]);
    let prefix = example!("runtime-8");
    assert_eq!(prefix, "s3://runs/7/ckpt-1");
    assert_eq!(checkpoint::Reader::open(&cx, &prefix)?.read("weights")?, Tensor::vector([1_f32, 1.0]));
    Ok(())
}

#[test]
fn a_model_is_traced_exported_and_trained() -> Outcome {
    let (cx, _) = context();
    let (weights, images) = (cx.variable(filled([784, 2], 0.0))?, filled([1, 784], 1.0));
    let graph_def = example!("runtime-9");
    let session = Session::new(&cx, Graph::decode(graph_def, cx.ops())?, Config::default())?;
    let results = session.run(&[("input", Tensor::zeros(DType::F32, [1, 784])?)], &["output"], &[])?;
    assert_eq!(results[0].as_slice::<f32>()?, [0.5, 0.5]);

    let images = Spec::new(DType::F32, PartialShape::new([Some(1), Some(784)]));
    let labels = Spec::new(DType::I64, PartialShape::new([Some(1)]));
    let (mut adam, variables) = (Adam::new(1e-3), [weights.clone()]);
    let loss = |cx: &Context, batch: &[Handle]| {
        cx.mean(cx.sparse_softmax_cross_entropy(&cx.matmul(&batch[0], &weights)?, &batch[1])?, ..)
    };
    let step = example!("runtime-10");
    let batch = [filled([1, 784], 1.0), Tensor::vector([0_i64]).into()];
    let before = step.call(&cx, &batch)?[0].to_scalar::<f32>()?;
    assert!(step.call(&cx, &batch)?[0].to_scalar::<f32>()? < before);
    Ok(())
}

#[test]
fn a_session_runs() -> Outcome {
    let (cx, _) = context();
    let (bytes, input) = (doubling("x") + "node { name: 'init' op: 'NoOp' }", Tensor::scalar(1_f32));
    let outputs = example!("runtime-11");
    assert_eq!(outputs, [Tensor::scalar(2_f32)]);
    Ok(())
}

#[test]
fn an_op_runs_in_the_background() -> Outcome {
    let ((cx, _), a, b) = (context(), filled([1, 2], 1.0), filled([2, 1], 1.0));
    example!("runtime-12");
    assert!(cx.snapshot().ops.iter().any(|op| op.name == "MatMul"));
    Ok(())
}

#[test]
fn two_devices_take_the_same_step() -> Outcome {
    let (initial, mut optimizer) = (filled([1, 1], 1.0), Sgd::new(0.25));
    let (first_half, second_half) = (filled([1, 1], 1.0), filled([1, 1], 2.0));
    let copies = example!("runtime-13");
    // The gradients are 2 and 8, and each copy moves by a quarter of their sum.
    assert_eq!(copies.len(), 2);
    for copy in copies {
        assert_eq!(copy.as_slice::<f32>()?, [-1.5]);
    }
    Ok(())
}

#[test]
fn a_model_predicts() -> Outcome {
    let ((cx, store), images) = (context(), Tensor::vector([4_f32]));
    store.insert("classifier", doubling("image"));
    let logits = example!("serving-1");
    assert_eq!(logits, [Tensor::vector([8_f32])]);
    Ok(())
}
