//! `--report`, at every kind of end.

use std::fs;

use serde_json::Value;
use tensorweir::runtime::example::ExampleBuilder;

use crate::models::MODERN;
use crate::records::write;
use crate::{Folder, weir};

fn read(path: &str) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn source<'a>(report: &'a Value, kind: &str) -> &'a Value {
    report["snapshots"]["sources"].as_array().unwrap().iter().find(|source| source["kind"] == kind).unwrap()
}

#[test]
fn a_scan_names_what_it_read_and_leaves_no_other_file() {
    let folder = Folder::new();
    let data = write(&folder, (0..3).map(|n| ExampleBuilder::new().int64s("n", [n])));
    let (json, html) = (folder.write("r.json", b"old"), folder.path("r.HTML"));
    weir(&["scan", &data, "--epochs", "2", "--report", &json]).run().text();
    let report = read(&json);
    assert_eq!(
        (&source(&report, "runtime")["records"], &source(&report, "runtime")["steps"]),
        (&6.into(), &2.into())
    );
    assert!(report["urls"][0].as_str().unwrap().ends_with(&data), "{}", report["urls"]);

    weir(&["scan", &data]).env("WEIR_REPORT", &html).run().text();
    assert!(fs::read_to_string(html).unwrap().contains(&format!("{data}</li>")));
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
}

#[test]
fn a_run_reports_its_steps_and_its_model() {
    let folder = Folder::new();
    let path = folder.path("r.json");
    weir(&["run", MODERN, "--signature", "count", "--repeat", "7", "--report", &path]).run().text();
    let report = read(&path);
    let runtime = source(&report, "runtime");
    assert_eq!((&runtime["steps"], &runtime["models"][0]["name"]), (&7.into(), &MODERN.into()));
}

#[test]
fn a_failure_still_leaves_a_report() {
    let folder = Folder::new();
    let path = folder.path("r.json");
    let finished = weir(&["scan", &folder.write("bad", &[7; 40]), "--report", &path]).run();
    assert_eq!(finished.code, Some(1));
    assert_eq!(source(&read(&path), "cache")["origin_bytes"], 40);
}

#[test]
fn a_bad_path_is_refused_before_any_work() {
    let folder = Folder::new();
    folder.write("folder.html/file", b"");
    for (path, cause) in [
        (folder.path("r.txt"), ".html or .json"),
        (folder.path("missing/r.html"), "cannot write in"),
        (folder.path(&format!("{}.json", "n".repeat(300))), "cannot write in"),
        (folder.path("folder.html"), "not a folder"),
        ("s3://bucket/r.html".into(), "local path"),
    ] {
        weir(&["cat", "Cargo.toml", "--report", &path]).run().fails(2, cause);
    }
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_a_report() {
    let folder = Folder::new();
    let (data, bucket) = (write(&folder, [ExampleBuilder::new()]), format!("b={}", folder.path("")));
    let scan = ["scan", &data, "--epochs", "4000000000"];
    let serve = ["serve", &bucket, "--s3-listen", "127.0.0.1:0"];
    for (command, signal, code) in [(scan, "INT", 130), (scan, "TERM", 143), (serve, "TERM", 0)] {
        let path = folder.path(&format!("{code}.json"));
        let mut running =
            weir(&[&command[..], &["--listen", "127.0.0.1:0", "--report", &path]].concat()).spawn();
        running.dashboard();
        running.signal(signal);
        assert_eq!(running.wait().code, Some(code));
        assert_eq!(source(&read(&path), "cache")["block_size"], 1 << 20);
    }
}

#[cfg(unix)]
#[test]
fn a_report_that_cannot_be_written_is_a_failure() {
    let folder = Folder::new();
    fs::create_dir(folder.path("gone")).unwrap();
    let serve = weir(&["serve", "b=.", "--s3-listen", "127.0.0.1:0", "--listen", "127.0.0.1:0"]);
    let mut running = serve.env("WEIR_REPORT", folder.path("gone/r.html")).spawn();
    running.dashboard();
    fs::remove_dir(folder.path("gone")).unwrap();
    running.signal("TERM");
    running.wait().fails(1, "cannot write the report");
}

#[test]
fn the_report_of_a_command_that_failed_says_so() {
    let folder = Folder::new();
    let (path, broken) = (folder.path("report.json"), folder.write("a.tfrecord", b"no records"));
    assert_eq!(weir(&["scan", &broken, "--report", &path]).run().code, Some(1));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(
        (&report["jobs"][0]["name"], &report["jobs"][0]["end"]),
        (&"weir scan".into(), &"failed".into())
    );
    assert!(report["diagnosis"]["verdict"].as_str().unwrap().starts_with("The job has failed."));
}
