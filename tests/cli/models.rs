//! `weir run` and `weir inspect`, on the models that `models/make_models.py` saved.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::{Tensor, npy};

use crate::records::write;
use crate::{Folder, weir};

pub(crate) const MODERN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/models/modern");
const CLASSIC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/models/classic");

/// The argument of an `--input`.
fn input(folder: &Folder, name: &str, value: &Tensor) -> String {
    let mut bytes = Vec::new();
    npy::write(&mut bytes, value).unwrap();
    format!("{name}={}", folder.write("in.npy", &bytes))
}

#[test]
fn variables_are_read_in_loops_branches_and_lookups() {
    let folder = Folder::new();
    let (ids, out) = (input(&folder, "ids", &Tensor::vector([2, 0])), folder.path("out.npy"));
    weir(&["run", MODERN, "--input", &ids, "--output", &format!("rows={out}")]).run().text();
    let expected = Tensor::new([2, 2], vec![42_f32, 50.0, 10.0, 18.0]).unwrap();
    assert_eq!(npy::read(fs::File::open(out).unwrap()).unwrap(), expected);
    let printed = weir(&["run", &format!("{MODERN}/saved_model.pb"), "--input", &ids, "--no-optimize"]).run();
    assert_eq!(printed.text(), "{\"rows\":[[42.0,50.0],[10.0,18.0]]}\n");
}

#[test]
fn a_written_variable_starts_as_saved_and_keeps_its_value() {
    let count = ["run", MODERN, "--signature", "count", "--repeat", "3", "--output", "calls"];
    assert_eq!(weir(&count).run().text(), "{\"calls\":13}\n");
    assert!(weir(&count[..6]).run().text().starts_with("3 runs: first "));
}

#[test]
fn inspect_shows_signatures_and_ops() {
    let report: Value = serde_json::from_str(&weir(&["inspect", MODERN, "--json"]).run().text()).unwrap();
    let ids = json!({ "tensor": "serving_default_ids:0", "dtype": "int32", "shape": [null] });
    assert_eq!(report["signatures"]["serving_default"]["inputs"]["ids"], ids);
    assert_eq!((&report["unsupported"], &report["blocked"]), (&json!([]), &json!({})));
    // Only the counter is still read as a variable.
    assert_eq!((&report["ops"]["ReadVariableOp"], &report["ops"]["GatherV2"]), (&json!(1), &json!(1)));
    assert!(weir(&["inspect", CLASSIC]).run().text().contains("  input   image  float32   [2, 2, 2]\n"));
}

#[test]
fn inspect_and_run_agree_on_what_is_lacking() {
    let folder = Folder::new();
    let graph = folder.write("graph.pbtxt", b"node { name: 'a' op: 'Novel' } node { name: 'b' op: 'Other' }");
    let report: Value = serde_json::from_str(&weir(&["inspect", &graph, "--json"]).run().text()).unwrap();
    assert_eq!(report["unsupported"], json!(["Novel", "Other"]));
    weir(&["run", &graph]).run().fails(1, report["blocked"]["serving_default"].as_str().unwrap());
}

#[test]
fn records_are_scored_in_order() {
    let folder = Folder::new();
    let example = |n: u8| ExampleBuilder::new().int64s("ids", [n.into()]).bytes("pixels", [[n, 0, 0, 200]]);
    let records = write(&folder, (0..3).map(example));
    let score = |model, flags: &[&str]| weir(&[&["run", model, "--records", &records], flags].concat()).run();
    let rows = "{\"rows\":[10.0,18.0]}\n{\"rows\":[26.0,34.0]}\n{\"rows\":[42.0,50.0]}\n";
    assert_eq!(score(MODERN, &["--batch-size", "2"]).text(), rows);
    assert_eq!(score(MODERN, &["--signature", "parse"]).text(), "{\"id\":0}\n{\"id\":1}\n{\"id\":2}\n");
    let totals = "{\"total\":600.5}\n{\"total\":603.5}\n{\"total\":606.5}\n";
    assert_eq!(score(CLASSIC, &["--feature", "image=pixels"]).text(), totals);
    score(CLASSIC, &[]).fails(1, "--feature image=NAME");
    score(CLASSIC, &["--feature", "image=ids"]).fails(1, "do not make a row of [2, 2, 2]");
    write(&folder, [ExampleBuilder::new().int64s("ids", [1 << 32])]);
    score(MODERN, &[]).fails(1, "int32 cannot hold");
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let folder = Folder::new();
    let out = folder.path("out.npy");
    let output = format!("rows={out}");
    let run = |flags: &[&str]| weir(&[&["run", MODERN, "--output", &output], flags].concat()).run();
    run(&[]).fails(1, "not given: `ids`");
    run(&["--input", &input(&folder, "ids", &Tensor::vector([1_f32]))]).fails(1, "`ids` must be int32 [?]");
    run(&["--input", &input(&folder, "ids", &Tensor::scalar(1))]).fails(1, "not int32 []");
    run(&["--input", &input(&folder, "id", &Tensor::vector([1]))]).fails(1, "no input `id`");
    let ids = input(&folder, "ids", &Tensor::vector([1]));
    run(&["--input", &ids, "--output", "other"]).fails(1, "no output `other`");
    run(&["--input", &ids, "--output", &format!("rows={}/below", folder.path("in.npy"))]).fails(1, "in.npy");
    run(&["--signature", "other"]).fails(1, "no signature `other`");
    run(&["--tags", "train"]).fails(1, "it has `serve`");
    run(&["--max-graph-size", "100"]).fails(1, "limit of 100");
    assert!(!Path::new(&out).exists());
    weir(&["run", MODERN, "--signature", "read"]).run().fails(1, "\"secret\" is not in the model's assets/");
}

#[test]
fn damaged_and_foreign_files_are_named() {
    const FILES: [&str; 3] =
        ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    let folder = Folder::new();
    for damaged in FILES {
        for file in FILES {
            let bytes = fs::read(format!("{CLASSIC}/{file}")).unwrap();
            folder.write(file, if file == damaged { &bytes[..bytes.len() / 2] } else { &bytes });
        }
        weir(&["inspect", &folder.path("")]).run().fails(1, damaged);
    }
    folder.write(FILES[2], &[1; 4]);
    weir(&["inspect", &folder.path("")]).run().fails(1, "checksum");
    weir(&["inspect", &folder.write("a.keras", b"PK\x03\x04")]).run().fails(1, ".export(");
    weir(&["inspect", &folder.path("variables")]).run().fails(1, "saved_model.pb");
}

#[test]
fn a_text_graph_runs_from_its_placeholders_to_its_ends() {
    let folder = Folder::new();
    let graph = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
                        attr { key: 'shape' value { shape { dim { size: 2 } } } } }
                 node { name: 'y' op: 'Neg' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }";
    let x = input(&folder, "x:0", &Tensor::vector([1.5, f32::INFINITY]));
    let printed = weir(&["run", &folder.write("graph.pbtxt", graph.as_bytes()), "--input", &x]).run().text();
    assert_eq!(printed, "{\"y\":[-1.5,\"-Infinity\"]}\n");
    assert!(
        weir(&["inspect", &folder.path("graph.pbtxt")]).run().text().contains("output  y  float32   [2]\n")
    );
}

#[test]
fn a_text_graph_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    let graph = "# One, as a constant\n\nnode { # The only node\n name: 'y' op: 'Const'\n\
                 attr { key: 'dtype' value { type: DT_INT32 } }\n\
                 attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 1 } } } }\n# The end";
    for mark in ["", "\u{feff}"] {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = format!("{mark}{}", graph.replace('\n', line_end));
            assert_eq!(weir(&["run", &folder.write("g.pbtxt", text.as_bytes())]).run().text(), "{\"y\":1}\n");
        }
    }
}

#[test]
fn a_graph_with_nothing_to_compute_is_an_error() {
    let folder = Folder::new();
    for (name, text, cause) in [
        ("g.pbtxt", "\u{feff}\r\n", "it is empty"),
        ("g.pbtxt", "# node { name: 'a' op: 'NoOp' }\n", "it is empty"),
        ("saved_model.pbtxt", "# Nothing\n", "it is empty"),
        ("g.pbtxt", "versions { producer: 1 }", "the graph has no nodes"),
        ("g.pbtxt", "node { name: 'a' op: 'NoOp' }", "has no outputs"),
    ] {
        weir(&["run", &folder.write(name, text.as_bytes())]).run().fails(1, cause);
    }
}
