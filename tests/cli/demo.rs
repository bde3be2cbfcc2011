//! `demo`, and through it the path from an origin to tensors and metrics.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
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

    let shards = (0..8).map(|shard| folder.path(&format!("train-{shard:05}-of-00008.tfrecord")));
    let size: u64 = shards.map(|path| std::fs::metadata(path).unwrap().len()).sum();
    assert!(printed.contains(&format!("Read {} bytes, and downloaded {size} bytes", 3 * size)), "{printed}");
    assert!(printed.contains("Cold epoch"), "{printed}");
    assert_eq!(metrics.metric("weir_origin_bytes_total"), size as f64);
    assert_eq!(metrics.metric("weir_records_total"), 1800.0);
    let source =
        |kind| snapshots["sources"].as_array().unwrap().iter().find(|one| one["kind"] == kind).unwrap();
    assert_eq!(source("cache")["read_bytes"]["memory"], 2 * size);
    assert!(source("runtime")["ops"][0]["count"].as_u64() > Some(0));
}

#[cfg(unix)]
#[test]
fn ctrl_c_during_the_work_is_a_success() {
    let mut running = demo(&["--latency", "1h"]).spawn();
    running.dashboard();
    running.signal("INT");
    assert_eq!(running.wait().code, Some(0));
}

#[test]
fn its_labels_can_be_learned_from_its_images() {
    let folder = Folder::new();
    demo(&["--epochs", "1", "--exit", "--save", &folder.path("")]).run().text();
    let load = |glob| -> Vec<_> {
        weir(&["records", &folder.path(glob)]).run().text().lines().map(example).collect()
    };
    let (train, test) = (load("train-*"), load("test-*"));
    assert_eq!((train.len(), test.len(), train[0].0.len()), (600, 100, 784));

    let distance =
        |a: &[u8], b: &[u8]| a.iter().zip(b).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>();
    let nearest = |image| train.iter().min_by_key(|(other, _)| distance(image, other)).unwrap().1;
    let right = test[..40].iter().filter(|(image, label)| nearest(image) == *label).count();
    assert!(right >= 24, "the nearest neighbour gets {right} of 40; chance gets 4");
}

fn example(line: &str) -> (Vec<u8>, i64) {
    let example: Value = serde_json::from_str(line).unwrap();
    (
        BASE64_STANDARD.decode(example["image"][0]["base64"].as_str().unwrap()).unwrap(),
        example["label"][0].as_i64().unwrap(),
    )
}

#[test]
fn saving_never_overwrites() {
    let folder = Folder::new();
    let path = folder.write("train-00000-of-00008.tfrecord", b"mine");
    let done = demo(&["--exit", "--save", &folder.path("")]).run();
    assert!(done.code == Some(1) && done.stderr.contains(&path), "{done:?}");
    assert_eq!(std::fs::read(path).unwrap(), b"mine");
}
