//! Each kind of nesting may reach the limit but not pass it, on the small stack of a test's thread.

use prost::encoding::bytes;
use tensorweir_filesystem::{FileSystem, blocking};
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::checkpoint::Writer;
use tensorweir_runtime_core::graph::Graph;
use tensorweir_runtime_core::model::Model;
use tensorweir_runtime_core::op::OpRegistry;
use tensorweir_runtime_core::session::Config;
use tensorweir_runtime_core::{Context, Result, Tensor};

use crate::assert_fails;

const SEVEN: &str = "node { name: 'seven' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
    attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 7 } } } }";

/// Loads the `file` that `text` makes for each depth, beside a checkpoint, and computes its `y`.
fn assert_limited(file: &str, what: &str, text: impl Fn(usize) -> String) {
    let fs = FileSystem::builder().registry(Registry::new()).build().unwrap();
    let fs = blocking::FileSystem::new(fs).unwrap();
    for (setting, limit) in [(None, 100), (Some(1000), 1000)] {
        let builder = Context::builder().registry(Registry::new()).filesystem(fs.clone());
        let cx = setting.into_iter().fold(builder, |builder, n| builder.max_nesting(n)).build().unwrap();
        let run = |depth| -> Result<i32> {
            let folder = tempfile::tempdir().unwrap();
            std::fs::create_dir(folder.path().join("variables")).unwrap();
            let mut checkpoint =
                Writer::create(&cx, &format!("{}/variables/variables", folder.path().display()))?;
            checkpoint.add("v", &Tensor::scalar(7))?;
            checkpoint.finish()?;
            let path = folder.path().join(file);
            std::fs::write(&path, text(depth)).unwrap();
            let session =
                Model::load(&cx, path.to_str().unwrap())?.session(Config::default().optimize(false))?;
            session.run(&[], &["y"], &[])?[0].to_scalar()
        };
        assert_eq!(run(limit).unwrap(), 7);
        assert_fails(run(limit + 1), &format!("{what} are nested more than {limit} deep"));
    }
}

/// The node `name`, which hands `input` down through `depth` functions to the op `last`.
fn calls(name: &str, input: &str, dtype: &str, last: &str, depth: usize) -> String {
    let call = |input: &str, level: usize| {
        format!(
            "op: 'StatefulPartitionedCall' input: '{input}' attr {{ key: 'f' value {{ func {{ name: '{name}{level}' }} }} }}
            attr {{ key: 'Tin' value {{ list {{ type: {dtype} }} }} }}
            attr {{ key: 'Tout' value {{ list {{ type: DT_INT32 }} }} }}"
        )
    };
    let function = |level: usize| {
        let (node, list) = match (level < depth, last) {
            (true, _) => (call("x", level + 1), "output"),
            (_, "Identity") => ("op: 'Identity' input: 'x'".into(), "output"),
            _ => (
                format!("op: '{last}' input: 'x' attr {{ key: 'dtype' value {{ type: DT_INT32 }} }}"),
                "value",
            ),
        };
        format!(
            "function {{ signature {{ name: '{name}{level}' input_arg {{ name: 'x' type: {dtype} }}
                output_arg {{ name: 'y' type: DT_INT32 }} }}
            node_def {{ name: 'n' {node} }} ret {{ key: 'y' value: 'n:{list}:0' }} }}"
        )
    };
    let functions: String = (1..=depth).map(function).collect();
    format!("node {{ name: '{name}' {} }} library {{ {functions} }}", call(input, 1))
}

/// A model that reads its variable under `reading` calls, and whose saver makes `restoring` calls.
fn saved_model(reading: usize, restoring: usize) -> String {
    let strings = |name: &str, value: &str| {
        format!(
            "node {{ name: '{name}' op: 'Const' attr {{ key: 'value' value {{ tensor {{ dtype: DT_STRING
            tensor_shape {{ dim {{ size: 1 }} }} string_val: '{value}' }} }} }} }}"
        )
    };
    format!(
        "meta_graphs {{ saver_def {{ restore_op_name: 'restore' }}
        signature_def {{ key: 'serving_default' value {{ outputs {{ key: 'y' value {{ name: 'y:0' }} }} }} }}
        graph_def {{ {SEVEN} {} {} {} {}
            node {{ name: 'v' op: 'VarHandleOp' attr {{ key: 'dtype' value {{ type: DT_INT32 }} }}
                attr {{ key: 'shape' value {{ shape {{}} }} }} }}
            node {{ name: 'saved' op: 'RestoreV2' input: ['names', 'names', 'slices'] }}
            node {{ name: 'restore' op: 'AssignVariableOp' input: ['v', 'saved', '^saver'] }} }} }}",
        strings("names", "v"),
        strings("slices", ""),
        calls("y", "v", "DT_RESOURCE", "ReadVariableOp", reading),
        calls("saver", "seven", "DT_INT32", "Identity", restoring),
    )
}

#[test]
fn text_messages() {
    assert_limited("graph.pbtxt", "messages", |depth| {
        let nested = "debug_info { ".repeat(depth) + &"}".repeat(depth);
        format!("{SEVEN} node {{ name: 'y' op: 'Identity' input: 'seven' }} {nested}")
    });
}

#[test]
fn function_calls() {
    let graph = |depth| SEVEN.to_owned() + &calls("y", "seven", "DT_INT32", "Identity", depth);
    assert_limited("graph.pbtxt", "calls and loops", graph);
}

#[test]
fn calls_that_loading_follows() {
    assert_limited("saved_model.pbtxt", ": calls", |depth| saved_model(depth, 1));
    assert_limited("saved_model.pbtxt", "the saver's calls", |depth| saved_model(1, depth));
}

#[test]
fn loops() {
    assert_limited("graph.pbtxt", ": loops", |depth| {
        let mut text = format!("{SEVEN} node {{ name: 'n0' op: 'Identity' input: 'seven' }}");
        for at in 0..2 * depth {
            let enter = "'Enter' attr { key: 'frame_name' value { s: 'loop' } }";
            let op = if at < depth { enter } else { "'Exit'" };
            text += &format!("node {{ name: 'n{}' input: 'n{at}' op: {op} }}", at + 1);
        }
        text + &format!("node {{ name: 'y' op: 'Identity' input: 'n{}' }}", 2 * depth)
    });
}

#[test]
fn binary_messages_have_a_fixed_limit() {
    let field = |number, content: Vec<u8>| {
        let mut wire = Vec::new();
        bytes::encode(number, &content, &mut wire);
        wire
    };
    let entry = |value| [field(1, b"a".into()), field(2, value)].concat();
    // Each function with an attribute is three levels, and an empty list is one more.
    let graph = |functions: usize, innermost| {
        let value = (0..functions).fold(innermost, |value, _| field(10, field(2, entry(value))));
        let node = [field(1, b"n".into()), field(2, b"NoOp".into()), field(5, entry(value))].concat();
        Graph::decode(field(1, node), &OpRegistry::builtin())
    };
    graph(33, field(1, Vec::new())).unwrap();
    for refused in [graph(33, field(1, field(7, Vec::new()))), graph(3000, Vec::new())] {
        let message = refused.unwrap_err().to_string();
        assert!(
            message.starts_with("node `n`: attribute `a`: messages are nested more than 100"),
            "{message}"
        );
    }
    // Groups of an unknown field, which are skipped by recursion too.
    let groups = [vec![0x0a, 0], vec![0x7b; 100_000]].concat();
    assert_fails(Graph::decode(groups, &OpRegistry::builtin()), "nested more than 100 deep");
}

#[test]
fn the_limit_has_a_range() {
    for levels in [0, 1001] {
        assert_fails(Context::builder().max_nesting(levels).build(), "from 1 to 1000");
    }
}
