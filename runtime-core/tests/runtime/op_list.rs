//! Keeps the manual's list of ops true. `UPDATE=1` rewrites it.

use std::path::Path;

use tensorweir_runtime_core::op::{OpDef, OpRegistry};

const HEAD: &str = "# Supported ops

To learn whether a model can run, give it to [`weir inspect`](serving.md), which names the ops that are missing here.

Each op has TensorFlow's name, inputs and attributes, and [runs from Rust](runtime.md#tensors-and-ops) by that name.
Training through an op needs its gradient. In Rust, `cx.ops()` also gives each op's outputs and attributes.

This table is generated from the registry by `UPDATE=1 cargo test -p tensorweir-runtime-core --test runtime op_list`.

| Op | Inputs | Gradient |
| --- | --- | --- |
";

fn row(op: &OpDef) -> String {
    let inputs: Vec<_> = op.inputs().iter().map(|arg| arg.name).collect();
    let gradient = if op.gradient().is_some() { "yes" } else { "no" };
    format!("| `{}` | {} | {gradient} |\n", op.name(), inputs.join(", "))
}

#[test]
fn the_manual_lists_every_op() {
    let mut ops: Vec<_> =
        OpRegistry::builtin().iter().filter(|op| !op.name().starts_with("_Fused")).collect();
    ops.sort_by_key(|op| op.name());
    let want = HEAD.to_owned() + &ops.into_iter().map(row).collect::<String>();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/ops.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, &want).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == want,
        "docs/ops.md is stale; run this test with UPDATE=1"
    );
}
