//! Every case of the runtime's op fixtures, run by a worker: it must accept our attributes and our functions.

use tensorweir_runtime_core::op::Spec;
use tensorweir_runtime_core::{Context, Handle, PartialShape, Result, Tensor};

use crate::case::{Case, agree, cases};
use crate::{connect, device};

fn sweep(run: impl Fn(&Context, &Case) -> Result<Vec<Handle>>) {
    let (cx, _cluster) = connect(&[0]);
    let check = |case: &Case, want: &[Tensor]| {
        let _scope = cx.place_on(&device(0)).unwrap();
        let got = run(&cx, case).map_err(|error| error.to_string())?;
        assert_eq!(got.len(), want.len(), "{}", case.name);
        // A batch norm's further outputs are scratch space, which differs between TensorFlow's kernels. Even
        // with oneDNN, the CPU's model decides which of them gets the half types.
        let meaningful = if case.op.starts_with("FusedBatchNorm") { 3 } else { want.len() };
        got.iter().zip(want).take(meaningful).try_for_each(|(got, want)| {
            agree(got.tensor().map_err(|error| error.to_string())?, want, 1.0)?;
            let place = got.device().to_string();
            if place == device(0) { Ok(()) } else { Err(format!("it ran on {place}")) }
        })
    };
    let failure =
        |case: &Case| Some(format!("{}: {}", case.name, check(case, case.outputs.as_ref()?).err()?));
    let failures: Vec<_> = cases().iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_worker_runs_every_op() {
    sweep(|cx, case| Ok(case.run(cx, &case.handles())?.into_vec()));
}

#[test]
#[ignore = "needs TensorFlow"]
fn a_worker_runs_every_op_within_a_function() {
    sweep(|cx, case| {
        let spec = |input: &Tensor| Spec::new(input.dtype(), PartialShape::of_rank(input.shape().rank()));
        let specs: Vec<_> = case.inputs.iter().map(spec).collect();
        let traced = cx.trace("case", &specs, |cx, inputs| Ok(case.run(cx, inputs)?.into_vec()))?;
        traced.call(cx, &case.handles())
    });
}
