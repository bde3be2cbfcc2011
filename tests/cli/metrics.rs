//! docs/metrics.md lists what `weir` exports: no more and no less.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use tensorweir_tests::get;

use crate::models::MODERN;
use crate::{Folder, weir};

/// The type and the label names of each metric.
type Metrics = BTreeMap<String, (String, BTreeSet<String>)>;

/// These have no series until something goes wrong, so only the source can vouch for them.
const AFTER_TROUBLE: [&str; 3] =
    ["weir_op_errors_total", "weir_origin_hedges_total", "weir_origin_hedge_wins_total"];

fn documented() -> Metrics {
    let rows = include_str!("../../docs/metrics.md").lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let labels = cells[3].split('`').skip(1).step_by(2).map(Into::into).collect();
        (cells[1].trim_matches('`').into(), (cells[2].into(), labels))
    })
    .collect()
}

fn parse(scrape: &str) -> impl Iterator<Item = (String, (String, BTreeSet<String>))> {
    scrape.split("# TYPE ").skip(1).map(|family| {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let pairs = lines.next().unwrap().split(['{', ',']).filter_map(|pair| pair.split_once("=\""));
        let labels = pairs.map(|(label, _)| label.to_owned()).filter(|label| label != "le");
        (name.into(), (kind.into(), labels.collect()))
    })
}

#[test]
fn the_page_lists_what_a_running_weir_exports() {
    let folder = Folder::new();
    let mut demo = weir(&["demo", "--images=600", "--epochs=1", "--listen=127.0.0.1:0"]).spawn();
    let address = demo.dashboard();
    demo.wait_for("Ctrl-C");
    let mut exported: Metrics = parse(&get(address, "/metrics").body).collect();

    folder.write("data/a", b"hello");
    let serve = weir(&["serve", &folder.path("data"), "--listen=127.0.0.1:0", "--s3-listen=127.0.0.1:0"]);
    // A shared tier has its series though its server never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let serve = serve.env("WEIR_SHARED_CACHE", format!("redis://{}", silent.local_addr().unwrap()));
    let mut serve = serve.env("WEIR_CACHE_DIR", folder.path("cache")).spawn();
    let endpoint = serve.wait_for("S3 endpoint").rsplit("//").next().unwrap().trim().parse().unwrap();
    assert_eq!(get(endpoint, "/data/a").body, "hello");
    exported.extend(parse(&get(serve.dashboard(), "/metrics").body));

    let mut run =
        weir(&["run", MODERN, "--signature=count", "--repeat=10000000", "--listen=127.0.0.1:0"]).spawn();
    let address = run.dashboard();
    let mut scrapes = (0..1000).map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        get(address, "/metrics").body
    });
    // A scrape is not a snapshot, so the one that shows the first run may lack some of its series.
    scrapes.find(|scrape| scrape.contains("weir_session_runs_total")).unwrap();
    exported.extend(parse(&scrapes.next().unwrap()));

    let anywhere = ["--listen=127.0.0.1:0", "--rest-listen=127.0.0.1:0", "--grpc-listen=127.0.0.1:0"];
    let mut predict = weir(&[&["predict", MODERN][..], &anywhere].concat()).spawn();
    let address = predict.dashboard();
    predict.wait_for("gRPC");
    exported.extend(parse(&get(address, "/metrics").body));

    let mut expected = documented();
    expected.retain(|name, _| exported.contains_key(name) || !AFTER_TROUBLE.contains(&name.as_str()));
    expected.retain(|name, _| cfg!(target_os = "linux") || !name.starts_with("process_"));
    // A mount needs FUSE, so tests/services/test_mount.py reads these.
    expected.retain(|name, _| !name.starts_with("weir_mount_"));
    // No command talks to a cluster, so that crate's own tests read these.
    expected.retain(|name, _| !name.starts_with("weir_cluster_"));
    assert_eq!(exported, expected);
}

#[test]
fn the_page_lists_what_the_source_registers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let mut pending: Vec<_> =
        crates.filter(|path| !path.ends_with("benches")).map(|path| path.join("src")).collect();
    pending.push(root.join("src"));
    let mut named = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        pending.extend(std::fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        let source = std::fs::read_to_string(&path).unwrap_or_default();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let is_name = |text: &&str| text.starts_with("weir_") && !text.contains([' ', '{']);
        named.extend(code.split('"').filter(is_name).map(str::to_owned));
    }
    assert_eq!(named, documented().into_keys().filter(|name| name.starts_with("weir_")).collect());
}
