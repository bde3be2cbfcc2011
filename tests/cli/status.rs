//! `weir status`, against dashboards and against what only looks like one.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};
use tensorweir::dashboard::Dashboard;
use tensorweir::filesystem::{FileSystem, S3Config};
use tensorweir::monitoring::Registry;
use tensorweir_tests::{Finished, request};
use tokio::net::TcpSocket;

use crate::weir;

/// A port that this test holds, and that refuses connections.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

/// Runs the command against a server that sends `replies`, one to a connection.
fn against(replies: &[&str], flags: &[&str]) -> Finished {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let replies: Vec<_> = replies.iter().map(|&reply| reply.to_owned()).collect();
    thread::spawn(move || {
        for (reply, stream) in replies.iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    weir(&[&["status", &address], flags].concat()).run()
}

fn reply(status: &str, body: impl ToString) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{}", body.to_string())
}

#[tokio::test]
async fn reads_that_are_all_refused_are_called_failing_with_the_origins_reason() {
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", origin.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in origin.incoming().flatten() {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let refusal = "<Error><Code>AccessDenied</Code><Message>No `key` for you</Message></Error>";
            stream.write_all(reply("403 Forbidden", refusal).as_bytes()).unwrap();
        }
    });
    let (registry, s3) = (Registry::new(), S3Config::default().endpoint(endpoint));
    let fs = FileSystem::builder().registry(registry.clone()).s3(s3).anonymous(true).build().unwrap();
    let dashboard = Dashboard::builder().registry(registry).start(([127, 0, 0, 1], 0).into()).unwrap();
    for _ in 0..3 {
        fs.open("s3://data/a").await.unwrap_err();
    }
    let printed = weir(&["status", &dashboard.address().to_string(), "--json"]).run().text();
    let diagnosis = &serde_json::from_str::<Value>(&printed).unwrap()["diagnosis"];
    assert_eq!(diagnosis["state"], "failing");
    let verdict =
        "Reads from s3://data/ are failing: access denied (HTTP 403 AccessDenied: No 'key' for you).";
    assert_eq!(diagnosis["verdict"], verdict);
}

#[test]
fn it_prints_the_verdict_and_figures_with_the_token_and_past_a_proxy() {
    let registry = Registry::new();
    let _fs = FileSystem::builder().registry(registry.clone()).cache_memory(64 << 20).build().unwrap();
    let dashboard = Dashboard::builder().registry(registry).token("sesame");
    let dashboard = dashboard.start(([127, 0, 0, 1], 0).into()).unwrap();
    let headers = ["Content-Type: application/json", "Authorization: Bearer sesame"];
    let steps = json!({"steps": vec![[0.0, 0.25]; 40]}).to_string();
    assert_eq!(request(dashboard.address(), "POST /api/v1/steps", &headers, &steps).status, 204);

    let (address, (_held, proxy)) = (dashboard.address().to_string(), closed_port());
    let status =
        |args: &[&str]| weir(&[&["status"], args].concat()).env("ALL_PROXY", format!("http://{proxy}"));
    let text = status(&[&address]).env("WEIR_TOKEN", "sesame").run().text();
    assert!(
        text.contains(&dashboard.recording().diagnosis().verdict) && text.contains("of 64.0 MiB"),
        "{text}"
    );
    let json =
        status(&[&format!("{}#cache", dashboard.url()), "--json"]).env("WEIR_TOKEN", "sesame").run().text();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["diagnosis"]["step_seconds"], 0.25);

    status(&[&address]).run().fails(1, "set WEIR_TOKEN");
    status(&[&address]).env("WEIR_TOKEN", "wrong").run().fails(1, "refused the token");
}

#[test]
fn findings_are_listed_and_no_text_steers_the_terminal() {
    let finding = json!({
        "cause": "small_cache", "title": "Small", "share": 0.6, "evidence": ["a\nb"], "advice": "Grow it.",
        "speedup": 2.5, "epoch_seconds": 41.0,
    });
    let diagnosis = json!({
        "state": "slow", "verdict": "\u{1b}[2J\u{9b}", "has_steps": true, "wait_share": 0.6,
        "waits": [{"cause": "small_cache", "share": 0.6}], "findings": [finding],
    });
    let snapshots = json!({"version": "9", "started_ms": 0, "time_ms": 90_000, "sources": [{"kind": "new"}]});
    let replies =
        [&*reply("200 OK", snapshots), &*reply("200 OK", &diagnosis), &*reply("200 OK", json!({"jobs": []}))];
    let [text, json] = [&[][..], &["--json"]].map(|flags| against(&replies, flags).text());
    assert!(!format!("{text}{json}").contains(['\u{1b}', '\u{9b}']));
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["diagnosis"], diagnosis);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "up 90.0 s",
        "Computing 40%",
        "Cache too small 60%",
        r"- a\nb",
        "2.50 times as fast, an epoch in about 41.0 s",
    ] {
        assert!(words.contains(part), "{part:?} is not in {text}");
    }
}

#[test]
fn a_wrong_address_is_explained() {
    let (_held, address) = closed_port();
    weir(&["status", &address]).run().fails(1, "cannot connect");
    weir(&["status", &format!("ftp://{address}")]).run().fails(2, "HOST:PORT");
    let finished = weir(&["status", &format!("http://me:sesame@{address}")]).run();
    assert!(!finished.stderr.contains("sesame"));
    finished.fails(2, "WEIR_TOKEN");

    for other in
        [reply("200 OK", "<html>"), reply("200 OK", "{}"), reply("404 Not Found", ""), "SSH-2.0\r\n".into()]
    {
        against(&[&other, &other], &[]).fails(1, "not a Tensorweir dashboard");
    }
    against(&[&reply("403 Forbidden", json!({"error": "no\nway"}))], &[]).fails(1, r"no\nway");
}
