//! `weir records` and `weir scan`.

use serde_json::{Value, json};
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::tfrecord::RecordWriter;

use crate::{Folder, weir};

pub(crate) fn write(folder: &Folder, examples: impl IntoIterator<Item = ExampleBuilder>) -> String {
    let mut writer = RecordWriter::new(Vec::new());
    examples.into_iter().for_each(|example| writer.write(&example.encode()).unwrap());
    folder.write("data.tfrecord", &writer.finish().unwrap())
}

#[test]
fn records_keeps_every_value() {
    let (folder, new) = (Folder::new(), ExampleBuilder::new);
    let example = new().int64s("i", [i64::MIN]).floats("f", [0.1, f32::NAN]).bytes("b", ["né", "\0"]);
    let path = write(&folder, [example, new().step(new().int64s("s", [1, 2]))]);
    let lines = [
        r#"{"b":["né",{"base64":"AA=="}],"f":[0.1,"NaN"],"i":[-9223372036854775808]}"#,
        r#"{"context":{},"feature_lists":{"s":[[1,2]]}}"#,
    ];
    assert_eq!(Vec::from_iter(weir(&["records", &path]).run().text().lines()), lines);
    assert_eq!(weir(&["records", &path, "--count"]).run().text(), "2\n");
    weir(&["records", &path, "--max-record-size", "9"]).run().fails(1, "record 1 at offset 0");
}

#[test]
fn damage_fails_unless_it_is_skipped_and_reported() {
    let folder = Folder::new();
    let path = write(&folder, (0..3).map(|n| ExampleBuilder::new().int64s("n", [n])));
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[14] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    weir(&["scan", &path]).run().fails(1, "record 1 at offset 0");
    assert_eq!(weir(&["records", &path, "--count", "--skip-damaged"]).run().text(), "2\n");
    let lines = weir(&["scan", &path, "--skip-damaged", "--json", "--epochs", "2"]).run().text();
    let epochs = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let counts = Value::from_iter(epochs.map(|epoch| json!([epoch["records"], epoch["damaged"]])));
    assert_eq!(counts, json!([[2, 1], [2, 1]]));
}

#[test]
fn scan_finds_features_that_are_rare_ragged_or_in_lists() {
    let (folder, new) = (Folder::new(), ExampleBuilder::new);
    let late = new().floats("late", [1.0, f32::INFINITY, 2.0]).step(new().bytes("words", ["a", "bcd"]));
    let path = write(&folder, (0..5000).map(|n| new().int64s("n", [n])).chain([late]));
    let epoch: Value = serde_json::from_str(&weir(&["scan", &path, "--json"]).run().text()).unwrap();
    let pick = |of: &Value, fields: &[&str]| Value::from_iter(fields.iter().map(|&field| of[field].clone()));
    let numbers = ["records", "values", "min", "max", "mean", "non_finite"];
    assert_eq!(epoch["records"], 5001);
    assert_eq!(pick(&epoch["features"]["n"], &numbers), json!([5000, 5000, 0, 4999, 2499.5, null]));
    assert_eq!(pick(&epoch["features"]["late"], &numbers), json!([1, 3, 1.0, 2.0, 1.5, 1]));
    assert_eq!(pick(&epoch["feature_lists"]["words"], &["steps", "bytes", "max_bytes"]), json!([1, 4, 3]));
}

#[test]
fn scan_names_the_record_where_a_type_changes() {
    let (folder, new) = (Folder::new(), ExampleBuilder::new);
    let path = write(&folder, [new().int64s("a", [1]), new().floats("a", [1.0])]);
    weir(&["scan", &path]).run().fails(1, "record 2 at offset 30: feature \"a\" is float here");
}
