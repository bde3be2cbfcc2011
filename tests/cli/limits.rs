//! Limits hold just past their value, and their flags move them.

use std::net::SocketAddr;

use tensorweir_tests::request;

use crate::{Folder, weir};

#[test]
fn a_graph_and_a_tensor_may_reach_their_limits_but_not_pass_them() {
    let text = "node { name: 'c' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } } attr { key: 'value' \
        value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000 } } float_val: 1 } } } }";
    let folder = Folder::new();
    let graph = folder.write("graph.pbtxt", text.as_bytes());
    for (flag, size) in [("--max-graph-size", text.len()), ("--max-tensor-size", 4000)] {
        let run = |size: usize| weir(&["run", &graph, "--output", "c", flag, &size.to_string()]).run();
        assert_eq!(run(size).text().matches("1.0").count(), 1000);
        run(size - 1).fails(1, flag);
    }
}

#[test]
fn a_flag_raises_the_limit_on_nesting() {
    let folder = Folder::new();
    let text = format!("node {{ name: 'n' op: 'NoOp' }} {}{}", "debug_info { ".repeat(101), "}".repeat(101));
    let graph = folder.write("graph.pbtxt", text.as_bytes());
    weir(&["inspect", &graph]).run().fails(1, "nested more than 100 deep (--max-nesting raises it)");
    weir(&["inspect", &graph, "--max-nesting=101"]).run().text();
    weir(&["inspect", &graph, "--max-nesting=1001"]).run().fails(2, "1..=1000");
}

#[test]
fn nodes_beyond_their_limit_share_a_series() {
    let mut text = "node { name: 'n0' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } } \
        attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 1 } } } }"
        .to_owned();
    text.extend((0..3).map(|n| format!("node {{ name: 'n{}' op: 'Neg' input: 'n{n}' }}", n + 1)));
    let folder = Folder::new();
    let (graph, report) = (folder.write("graph.pbtxt", text.as_bytes()), folder.path("report.json"));
    for (limit, overflows) in [("2", true), ("3", false)] {
        weir(&["run", &graph, "--no-optimize", "--max-node-series", limit, "--report", &report]).run().text();
        assert_eq!(std::fs::read_to_string(&report).unwrap().contains("__overflow__"), overflows);
    }
}

/// Serves a file under the limit on open files that `ulimit` sets, and gives what 100 clients at once get.
#[cfg(unix)]
fn crowd(ulimit: &str) -> (Vec<String>, String) {
    use std::io::{Read, Write};

    let folder = Folder::new();
    folder.write("a", b"x");
    let script = format!(
        "ulimit {ulimit} && exec \"$0\" serve \"data=$1\" --listen=127.0.0.1:0 --s3-listen=127.0.0.1:0"
    );
    let args = ["-c", &script, env!("CARGO_BIN_EXE_weir"), &folder.path("")];
    let mut running = tensorweir_tests::Weir::new("/bin/sh", &args).spawn();
    let endpoint: SocketAddr = running.wait_for("S3 endpoint: http://").parse().unwrap();
    running.dashboard();
    let clients: Vec<_> = (0..100).map(|_| std::net::TcpStream::connect(endpoint).unwrap()).collect();
    let mut statuses = Vec::new();
    for mut client in &clients {
        client.write_all(b"GET /data/a HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut start = [0; 12];
        client.read_exact(&mut start).unwrap();
        statuses.push(String::from_utf8_lossy(&start[9..]).into_owned());
        if start.ends_with(b"503") {
            let _ = client.shutdown(std::net::Shutdown::Write);
        }
    }
    statuses.dedup();
    running.signal("TERM");
    (statuses, running.wait().stderr)
}

#[cfg(unix)]
#[test]
fn the_soft_limit_on_open_files_is_raised_and_the_hard_one_is_kept_to() {
    assert_eq!(crowd("-S -n 90").0, ["200"]);
    let (statuses, log) = crowd("-n 90");
    assert_eq!(statuses, ["200", "503"]);
    assert_eq!(log.matches("limit of 90 open files").count(), 1, "{log}");
}

#[test]
fn flags_raise_what_clients_may_send() {
    let folder = Folder::new();
    let source = format!("data={}", folder.path(""));
    let replies = |flags: &[&str]| {
        let serve = ["serve", &source, "--allow-writes", "--listen=127.0.0.1:0", "--s3-listen=127.0.0.1:0"];
        let mut running = weir(&[&serve, flags].concat()).spawn();
        let endpoint: SocketAddr =
            running.wait_for("S3 endpoint").rsplit("//").next().unwrap().trim().parse().unwrap();
        let dashboard = running.dashboard();
        let padding = format!("x-padding: {}", "a".repeat(9000));
        let xml = "<Delete><Object><Key>a</Key></Object></Delete>";
        [
            request(dashboard, "GET /healthz", &[&padding], ""),
            request(endpoint, "GET /data", &[&padding], ""),
            request(dashboard, "POST /api/v1/steps", &["content-type: application/json"], "nonsense"),
            request(endpoint, "POST /data?delete", &[], xml),
        ]
    };
    let refused = replies(&["--max-head-size=8KiB", "--max-json-size=7", "--max-xml-size=45"]);
    assert_eq!(refused.each_ref().map(|reply| reply.status), [431, 431, 413, 400]);
    assert!(refused[2].body.contains("--max-json-size") && refused[3].body.contains("--max-xml-size"));
    let read = replies(&[
        "--max-head-size=10KiB",
        "--max-json-size=8",
        "--max-xml-size=46",
        "--stall-timeout=forever",
    ]);
    assert_eq!(read.map(|reply| reply.status), [200, 200, 400, 200]);
}
