//! `demo`, and through it the path from an origin to a trained model and metrics.

use serde_json::Value;
use tensorweir::runtime::example::ExampleBuilder;
use tensorweir::runtime::tfrecord::RecordWriter;
use tensorweir_tests::{Weir, get};

use crate::{Folder, weir};

fn demo(flags: &[&str]) -> Weir {
    weir(&[&["demo", "--images", "600", "--listen", "127.0.0.1:0"], flags].concat())
}

#[cfg(unix)]
#[test]
fn it_downloads_once_and_shows_what_it_printed_until_it_is_stopped() {
    let folder = Folder::new();
    let mut running = demo(&["--epochs", "3", "--save", &folder.path("")]).spawn();
    let address = running.dashboard();
    running.wait_for("Ctrl-C");
    let (metrics, snapshots) = (get(address, "/metrics"), get(address, "/api/v1/snapshots").json());
    running.signal("TERM");
    let printed = running.wait().text();

    let shards = std::fs::read_dir(folder.path("")).unwrap();
    let size: u64 = shards.map(|shard| shard.unwrap().metadata().unwrap().len()).sum();
    assert!(printed.contains(&format!("Read {} bytes, and downloaded {size} bytes", 3 * size)), "{printed}");
    assert!(printed.contains("Cold epoch"), "{printed}");
    assert_eq!(metrics.metric("weir_origin_bytes_total"), size as f64);
    assert_eq!(metrics.metric("weir_records_total"), 2100.0);
    assert!(metrics.body.contains("weir_job_value{name=\"test_accuracy\"}"));
    let source =
        |kind| snapshots["sources"].as_array().unwrap().iter().find(|one| one["kind"] == kind).unwrap();
    assert_eq!(source("cache")["read_bytes"]["memory"], 2 * size);
    assert!(source("runtime")["ops"][0]["count"].as_u64() > Some(0));
}

/// So slow an origin that even an unoptimized build on a busy machine waits for it.
fn starved(flags: &[&str]) -> String {
    let origin = ["demo", "--listen=127.0.0.1:0", "--latency=120ms", "--block-size=32KiB", "--exit"];
    weir(&[&origin, flags].concat()).run().text()
}

#[test]
fn it_follows_the_advice_on_a_small_cache_and_reports_the_cure() {
    let folder = Folder::new();
    let path = folder.path("report.json");
    let printed = starved(&["--images=1800", "--first-cache=256KiB", "--report", &path]);
    let [_, found, cured] = printed.split("Verdict:").collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert!(found.contains("--cache-memory") && found.contains("Change:"), "{printed}");
    assert!(!cured.contains("--cache-memory") && cured.contains("predicted"), "{printed}");

    let report: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let [after, before] = &report["jobs"].as_array().unwrap()[..] else { panic!("{}", report["jobs"]) };
    assert_eq!(before["diagnosis"]["findings"][0]["cause"], "small_cache", "{before}");
    assert_ne!(after["diagnosis"]["findings"][0]["cause"], "small_cache", "{printed}");
    let sources = report["snapshots"]["sources"].as_array().unwrap();
    let caches = sources.iter().filter(|source| source["kind"] == "cache");
    assert_eq!(Vec::from_iter(caches.map(|cache| &cache["name"])), ["default-2"], "the small one is gone");
}

#[test]
fn a_cache_of_the_users_choice_is_kept() {
    let printed = starved(&["--images=600", "--cache-memory=192KiB", "--epochs=4", "--json"]);
    let epochs: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(epochs.iter().map(|epoch| &epoch["cache_memory_bytes"])), [192 << 10; 4]);
    assert!(epochs[3]["origin_bytes"].as_u64() > Some(0), "{printed}");
}

#[cfg(unix)]
#[test]
fn ctrl_c_during_the_work_is_a_success() {
    let folder = Folder::new();
    let mut running = demo(&["--latency", "1h", "--report", &folder.path("report.html")]).spawn();
    running.dashboard();
    running.signal("INT");
    assert_eq!(running.wait().code, Some(0));
    assert!(std::fs::read_to_string(folder.path("report.html")).unwrap().contains("id=\"report\""));
}

#[test]
fn it_learns_the_shards_under_a_url() {
    let folder = Folder::new();
    demo(&["--epochs", "1", "--exit", "--save", &folder.path("")]).run().text();
    let printed = on_data(&folder).run().text();
    let epochs: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [first, .., last] = &epochs[..] else { panic!("{printed}") };
    assert_eq!((epochs.len(), &last["records"], &last["origin_bytes"]), (5, &600.into(), &0.into()));
    assert!(last["loss"].as_f64() < first["loss"].as_f64(), "{printed}");
    assert!(last["test_accuracy"].as_f64() > Some(0.3), "chance gets 0.1: {printed}");
}

fn on_data(folder: &Folder) -> Weir {
    weir(&["demo", "--data", &folder.path(""), "--listen=127.0.0.1:0", "--exit", "--json"])
}

#[test]
fn data_of_another_layout_is_an_error_that_says_where() {
    let fails = |folder: &Folder, expected: &[&str]| {
        let done = on_data(folder).run();
        assert!(done.code == Some(1) && expected.iter().all(|part| done.stderr.contains(part)), "{done:?}");
    };
    let folder = Folder::new();
    folder.write("train-0", b"");
    fails(&folder, &["test-*"]);
    folder.write("test-0", b"");
    fails(&folder, &["hold no records"]);
    for (pixels, label, expected) in [(783, 0, "783 bytes"), (784, 10, "label 10")] {
        let mut shard = RecordWriter::new(Vec::new());
        let example = ExampleBuilder::new().bytes("image", [vec![0; pixels]]).int64s("label", [label]);
        shard.write(&example.encode()).unwrap();
        fails(&folder, &[&folder.write("train-0", &shard.finish().unwrap()), expected]);
    }
}

#[test]
fn saving_never_overwrites() {
    let folder = Folder::new();
    let path = folder.write("train-00000-of-00008.tfrecord", b"mine");
    let done = demo(&["--exit", "--save", &folder.path("")]).run();
    assert!(done.code == Some(1) && done.stderr.contains(&path), "{done:?}");
    assert_eq!(std::fs::read(path).unwrap(), b"mine");
}
