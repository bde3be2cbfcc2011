//! Files as people save them, and files of the wrong kind.

use crate::{Folder, weir};

const GRAPH: &str = "# one input, no ops\nnode {\n name: 'x'\n op: 'Placeholder'\n\n attr { key: 'dtype' value { type: DT_FLOAT } }\n}\n";

#[test]
fn a_file_of_the_wrong_kind_is_named() {
    let folder = Folder::new();
    let graph = folder.write("graph.pbtxt", GRAPH.as_bytes());
    for (bytes, kind) in [
        (&b"id,label\r\n1,2\r\n3,4\r\n"[..], "a CSV file"),
        (b"PAR1\x15\x04\x15\x10\x15\x14\x4c\x15PAR1", "a Parquet file"),
        (b"PK\x03\x04\x14\0\0\0\0\0\0\0\0\0", "archive"),
        (b"\x08\x07\x12\x07pytorch\x1a\x031.9", "an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xff\xfen\0o\0d\0e\0 \0{\0", "UTF-16"),
    ] {
        let file = folder.write("given", bytes);
        weir(&["records", &file]).run().fails(1, kind);
        weir(&["inspect", &file]).run().fails(1, kind);
        weir(&["run", &graph, "--input", &format!("x={file}"), "--output", "x"]).run().fails(1, kind);
    }
}

#[test]
fn a_text_graph_saved_on_windows_reads_the_same() {
    let folder = Folder::new();
    let windows = format!("\u{feff}\r\n{}", GRAPH.replace('\n', "  \r\n"));
    let inspect = |name, text: &str| weir(&["inspect", &folder.write(name, text.as_bytes())]).run().text();
    assert_eq!(inspect("My Models/a b.pbtxt", &windows), inspect("plain.pbtxt", GRAPH));
}

#[test]
fn a_mistyped_url_is_refused_by_every_command() {
    for url in ["s3:/data/x", "s3:data", "S3:/data", "s3//data", "gs:/data", " s3://data/x"] {
        for command in ["cat", "ls", "stat", "rm", "records", "scan", "inspect"] {
            weir(&[command, url]).run().fails(1, "mistyped URL");
        }
        weir(&["cp", "Cargo.toml", url]).run().fails(1, "mistyped URL");
        weir(&["demo", "--save", url]).run().fails(2, "not a URL");
    }
}

#[test]
fn a_usage_error_does_not_repeat_the_secret_of_a_url() {
    let refused = weir(&["stop", "https://user:hunter2@example.com/a?signature=hunter2"]).run();
    assert!(
        refused.stderr.contains("example.com/a") && !refused.stderr.contains("hunter2"),
        "{}",
        refused.stderr
    );
}
