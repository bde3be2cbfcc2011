//! The examples about ops, gradients, executors and devices.

use std::time::Duration;

use tensorweir::cluster::{Cluster, ServerDef};
use tensorweir::runtime::device::ParallelDevice;
use tensorweir::runtime::op::Attrs;
use tensorweir::runtime::optimizer::{Adam, Optimizer, Sgd};
use tensorweir::runtime::thread::ThreadOptions;
use tensorweir::runtime::{Context, DType, Dataset, Error, ErrorKind, Handle, Result, Tensor};

use crate::{Outcome, context, filled};

#[test]
fn ops_run() -> Outcome {
    let (cx, _) = context();
    let (images, weights, bias) = (filled([1, 2], 1.0), filled([2, 3], 1.0), filled([3], 1.0));
    let spread = example!("runtime-1");
    assert!((spread.as_slice::<f32>()?[0] - 3.0).abs() < 1e-5);

    let (x, axis) = (filled([3], 1.0), Handle::from(Tensor::scalar(0_i32)));
    let sums = example!("runtime-2");
    assert_eq!(sums.as_slice::<f32>()?, [0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn gradients_are_taken() -> Outcome {
    let (cx, _) = context();
    let (images, labels) = (filled([2, 784], 1.0), Handle::from(Tensor::vector([3_i64, 4])));
    let loss = example!("gradients-1");
    assert!((loss.to_scalar::<f32>()? - 10_f32.ln()).abs() < 1e-5);

    let (x, weights) = (filled([1], 2.25), cx.variable(filled([1], 5.0))?);
    let gradients = example!("gradients-2");
    assert_eq!(gradients[0].as_ref().unwrap().as_slice::<f32>()?, [5.0]);

    let [rounded] = example!("gradients-3");
    assert_eq!(rounded.as_slice::<f32>()?, [2.0]);

    let (direction, model) = (filled([1], 1.0), |cx: &Context, x: &Handle| cx.square(x));
    let slope = example!("gradients-4");
    assert_eq!(slope.unwrap().as_slice::<f32>()?, [4.5]);
    Ok(())
}

#[test]
fn executors_and_devices_run_ops() -> Outcome {
    let (cx, _) = context();
    let (a, b) = (filled([1, 2], 1.0), filled([2, 1], 1.0));
    example!("execution-1");
    assert!(cx.snapshot().ops.iter().any(|op| op.name == "MatMul"));

    let (initial, first_half, second_half, mut optimizer) = (b, a.clone(), a, Sgd::new(0.1));
    example!("execution-2");

    let cx = example!("execution-3");
    assert_eq!(cx.add(filled([1], 1.0), 1.0)?.as_slice::<f32>()?, [2.0]);
    Ok(())
}

#[test]
fn steps_are_marked() -> Outcome {
    let ((cx, _), dataset, mut steps) = (context(), Dataset::from_items([0.5, 0.25]), 0);
    let train = |_: &Context, batch: f64| Ok::<_, Error>(batch);
    example!("execution-4");
    let totals = cx.job().totals();
    assert_eq!((totals.steps, totals.values["loss"]), (2, 0.25));
    Ok(())
}

#[expect(dead_code, reason = "it needs TensorFlow's workers")]
fn a_cluster_is_used(
    cx: Context,
    cluster: Cluster,
    def: ServerDef,
    train: fn(&Context) -> Result<()>,
) -> Result<()> {
    const MOST_LOSSES: usize = 3;
    example!("cluster-1");
    example!("cluster-2");
    Ok(())
}
