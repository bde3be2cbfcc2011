//! Every op against what TensorFlow computed, from `fixtures/ops/`. `FAMILY=math` selects one file.
//!
//! To add a case, edit `FAMILY_cases.py` there and run `TF_ENABLE_ONEDNN_OPTS=1 python make.py FAMILY`.
//! Without the variable, TensorFlow chooses its kernels by the CPU's model. Image decoding, `Example`
//! parsing, tensor lists and fused ops are tested apart from these cases.

mod case;
mod gradients;
mod traced;
mod types;

use std::collections::BTreeSet;

use tensorweir_runtime_core::op::{OpRegistry, Spec};
use tensorweir_runtime_core::{DType, PartialShape, Tensor};

use self::case::{Case, agree, cases, records};
use crate::context;

/// Ops whose inputs or results a fixture cannot hold, and which have tests of their own.
const TESTED_ELSEWHERE: &[&str] = &[
    "DecodeAndCropJpeg",
    "DecodeImage",
    "DecodeJpeg",
    "DecodePng",
    "ParseExampleV2",
    "ParseSequenceExampleV2",
    "StringFormat",
    "RaggedTensorFromVariant",
    "RaggedTensorToVariant",
];

/// Runs `check` on every case, and reports all that fail.
fn check_all(check: impl Fn(&Case) -> Result<(), String>) {
    let failure = |case: &Case| check(case).err().map(|reason| format!("{}: {reason}", case.name));
    let failures: Vec<_> = cases().iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn results_and_errors_agree() {
    let cx = context();
    check_all(|case| match (case.run(&cx, &case.handles()), &case.outputs) {
        (Ok(got), Some(want)) if got.len() == want.len() => {
            got.iter().zip(want).try_for_each(|(got, want)| agree(got.tensor().unwrap(), want, 1.0))
        }
        (Err(error), None) if error.to_string().contains(&case.op) && case.def(&cx).is_ok() => Ok(()),
        (got, want) => Err(format!("got {got:?}, but TensorFlow {want:?}")),
    });
}

#[test]
fn inference_takes_any_length_that_a_graph_may_claim() {
    let cx = context();
    let extremes = [0, i32::MAX as usize, 1 << 62, i64::MAX as usize];
    check_all(|case| {
        let Some(outputs) = &case.outputs else { return Ok(()) };
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut claim = |input: &Tensor| {
                // Integers are mostly axes and sizes, whose values lead further into a shape function.
                if matches!(input.dtype(), DType::I32 | DType::I64) && rng.u8(..4) > 0 {
                    return input.clone().into();
                }
                let length = |&dim: &usize| Some(*extremes.get(rng.usize(..8)).unwrap_or(&dim));
                Spec::new(input.dtype(), PartialShape::new(input.shape().dims().iter().map(length)))
            };
            let inputs: Vec<_> = case.inputs.iter().map(&mut claim).collect();
            let Ok(specs) = case.def(&cx)?.infer(&inputs, case.attrs.clone()) else { continue };
            if !specs.iter().map(|spec| spec.dtype).eq(outputs.iter().map(Tensor::dtype)) {
                return Err(format!("inferred {specs:?} from {inputs:?}"));
            }
        }
        Ok(())
    });
}

#[test]
fn inferred_shapes_admit_the_results_however_little_is_known() {
    let cx = context();
    let views: [fn(&Tensor) -> Spec; 4] = [
        |input| input.clone().into(),
        |input| Spec::new(input.dtype(), input.shape().into()),
        |input| Spec::new(input.dtype(), PartialShape::of_rank(input.shape().rank())),
        |input| Spec::new(input.dtype(), PartialShape::unknown()),
    ];
    check_all(|case| {
        for view in views {
            let specs =
                case.def(&cx)?.infer(&case.inputs.iter().map(view).collect::<Vec<_>>(), case.attrs.clone());
            // Where the op fails, inference need only not panic.
            let Some(outputs) = &case.outputs else { continue };
            let specs = specs.map_err(|error| error.to_string())?;
            let admits = |(spec, output): (&Spec, &Tensor)| {
                spec.dtype == output.dtype() && spec.shape.admits(output.shape())
            };
            if specs.len() != outputs.len() || !specs.iter().zip(outputs).all(admits) {
                return Err(format!("inferred {specs:?} for {outputs:?}"));
            }
        }
        Ok(())
    });
}

#[test]
fn signatures_agree() {
    let (ops, mut wrong) = (OpRegistry::builtin(), Vec::new());
    for (_, record) in records().into_iter().filter(|(_, record)| record["signature"].is_object()) {
        let (op, theirs) = (ops.get(record["op"].as_str().unwrap()).unwrap(), &record["signature"]);
        let ours = serde_json::json!({
            "inputs": op.inputs().iter().map(|arg| arg.name).collect::<Vec<_>>(),
            "outputs": op.outputs().iter().map(|arg| arg.name).collect::<Vec<_>>(),
            "attrs": op.attrs().iter().map(|attr| attr.name).collect::<BTreeSet<_>>(),
        });
        let mut theirs = theirs.clone();
        theirs["attrs"].as_array_mut().unwrap().sort_by_key(|name| name.as_str().unwrap().to_owned());
        if ours != theirs {
            wrong.push(format!("{}: {ours}, but TensorFlow {theirs}", op.name()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_op_has_a_case() {
    let tested: BTreeSet<_> = cases().into_iter().map(|case| case.op).collect();
    let untested =
        OpRegistry::builtin().iter().filter(|op| !op.is_stateful()).map(|op| op.name()).collect::<Vec<_>>();
    // A fixture cannot hold a list either.
    let untested: Vec<_> = untested.into_iter().filter(|op| !op.contains("TensorList")).collect();
    // The optimizer's tests compare fused ops with the ops that they replace.
    let untested: Vec<_> = untested.into_iter().filter(|op| !op.starts_with("_Fused")).collect();
    let untested: Vec<_> =
        untested.iter().filter(|&&op| !tested.contains(op) && !TESTED_ELSEWHERE.contains(&op)).collect();
    assert!(untested.is_empty() || std::env::var_os("FAMILY").is_some(), "{untested:?}");
}
