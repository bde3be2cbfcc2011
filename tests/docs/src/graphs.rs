//! The examples about graphs, sessions, models and tracing.

use std::fs;

use tensorweir::runtime::graph::{Graph, ImportOptions};
use tensorweir::runtime::model::Model;
use tensorweir::runtime::op::{OpRegistry, Spec};
use tensorweir::runtime::optimize::{Options, Plugin, TriState};
use tensorweir::runtime::optimizer::{Adam, Optimizer};
use tensorweir::runtime::session::{Config, Session};
use tensorweir::runtime::{Context, DType, Handle, PartialShape, Tensor};

use crate::{Outcome, context, filled};

fn placeholder(name: &str) -> String {
    format!("node {{ name: '{name}' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} }}")
}

fn add(name: &str, a: &str, b: &str) -> String {
    let attr = "attr { key: 'T' value { type: DT_FLOAT } }";
    format!("node {{ name: '{name}' op: 'AddV2' input: '{a}' input: '{b}' {attr} }}")
}

fn doubling(input: &str, output: &str) -> String {
    placeholder(input) + &add(output, input, input)
}

#[test]
fn graphs_are_copied_and_joined() -> Outcome {
    let (cx, _) = context();
    let ops = cx.ops().clone();
    fs::write("frozen.pb", doubling("image", "features"))?;
    example!("graphs-1");

    let encoder = Graph::decode(fs::read("copy.pb")?, &ops)?;
    let mut graph = Graph::decode(placeholder("resized"), &ops)?;
    let features = example!("graphs-2");
    assert_eq!(features, graph.output("encoder/features")?);
    Ok(())
}

#[test]
fn sessions_run() -> Outcome {
    let ((cx, _), one) = (context(), Tensor::scalar(1_f32));
    let (bytes, input) = (doubling("x", "logits") + "node { name: 'init' op: 'NoOp' }", one.clone());
    let outputs = example!("sessions-1");
    assert_eq!(outputs, [Tensor::scalar(2_f32)]);

    let text = doubling("a", "plus2") + &placeholder("b") + &add("sum", "plus2", "b");
    let options = example!("optimizer-1");
    let session = Session::new(&cx, Graph::decode(text, cx.ops())?, Config::default().optimizer(options))?;
    let (a, b) = (one.clone(), one);
    let second = example!("sessions-2");
    assert_eq!(second, [Tensor::scalar(3_f32)]);
    Ok(())
}

#[test]
fn a_model_predicts() -> Outcome {
    let ((context, store), images) = (context(), Tensor::vector([4_f32]));
    store.insert("mnist", doubling("image", "logits"));
    let logits = example!("models-1");
    assert_eq!(logits, [Tensor::vector([8_f32])]);
    Ok(())
}

#[test]
fn a_model_is_traced_trained_and_exported() -> Outcome {
    let (cx, _) = context();
    let (weights, images) = (cx.variable(filled([784, 2], 0.0))?, filled([1, 784], 1.0));
    let results = example!("tracing-1");
    assert_eq!(results[0].as_slice::<f32>()?, [0.5, 0.5]);

    let images = Spec::new(DType::F32, PartialShape::new([Some(1), Some(784)]));
    let labels = Spec::new(DType::I64, PartialShape::new([Some(1)]));
    let (mut adam, variables) = (Adam::new(1e-3), [weights.clone()]);
    let loss = |cx: &Context, batch: &[Handle]| {
        cx.mean(cx.sparse_softmax_cross_entropy(&cx.matmul(&batch[0], &weights)?, &batch[1])?, ..)
    };
    let step = example!("tracing-2");
    let batch = [filled([1, 784], 1.0), Tensor::vector([0_i64]).into()];
    let before = step.call(&cx, &batch)?[0].to_scalar::<f32>()?;
    assert!(step.call(&cx, &batch)?[0].to_scalar::<f32>()? < before);

    let traced = cx.trace("weights", &[], |cx, _| Ok([cx.square(&weights)?]))?;
    example!("tracing-3");
    assert!(!Graph::decode(fs::read("graph.pb")?, cx.ops())?.is_empty());
    Ok(())
}
