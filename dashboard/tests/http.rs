//! The dashboard as its clients see it, over real sockets.
#![cfg(test)]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tensorweir_dashboard::{Dashboard, DashboardBuilder};
use tensorweir_inspect::{CacheSnapshot, Command, FileRow, Page, Query, Refusal, Snapshot, Source};
use tensorweir_monitoring::{Buckets, Counter, Registry, Sampler};
use tensorweir_tests::{Reply, get, request};

const JSON: &str = "Content-Type: application/json";

fn start(registry: &Registry, configure: impl FnOnce(DashboardBuilder) -> DashboardBuilder) -> Dashboard {
    configure(Dashboard::builder().registry(registry.clone())).start(([127, 0, 0, 1], 0).into()).unwrap()
}

/// A cache that holds nothing but names.
struct Files(Mutex<Vec<&'static str>>);

impl Source for Files {
    fn snapshot(&self) -> Snapshot {
        let mut snapshot = CacheSnapshot::default();
        snapshot.memory.used_bytes = self.0.lock().len() as u64;
        snapshot.urls = self.0.lock().iter().map(|&url| url.into()).collect();
        Snapshot::Cache(snapshot)
    }

    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        let mut page = Page::default();
        let urls = self.0.lock().clone().into_iter();
        for url in
            urls.filter(|url| url.contains(&query.search) && **url > *query.after).take(query.page_size())
        {
            let mut row = FileRow::default();
            row.url = url.into();
            page.files.push(row);
        }
        Ok(page)
    }

    fn command(&self, command: &Command) -> Result<(), Refusal> {
        let Command::Evict { url } = command else { return Err(Refusal::Unsupported) };
        let mut urls = self.0.lock();
        let index =
            urls.iter().position(|other| other == url).ok_or(Refusal::Invalid("not cached".into()))?;
        urls.remove(index);
        Ok(())
    }
}

fn with_files(test: impl FnOnce(SocketAddr)) {
    let registry = Registry::new();
    let source: Arc<dyn Source> = Arc::new(Files(Mutex::new(vec!["a 1", "a 2", "a 3", "b"])));
    let registration = registry.register_source("my cache");
    registration.publish(Arc::downgrade(&source));
    test(start(&registry, |builder| builder).address());
}

fn evict(address: SocketAddr, url: &str, headers: &[&str]) -> u16 {
    let body = json!({"command": "evict", "url": url}).to_string();
    request(address, "POST /api/v1/sources/my%20cache/command", headers, &body).status
}

#[test]
fn a_source_is_shown_queried_and_commanded() {
    with_files(|address| {
        let page = get(address, "/api/v1/sources/my%20cache/query?search=a+&after=a+1&limit=1").json();
        assert_eq!((page["files"].as_array().unwrap().len(), &page["files"][0]["url"]), (1, &json!("a 2")));

        assert_eq!(evict(address, "b", &[JSON]), 204);
        assert_eq!(evict(address, "b", &[JSON]), 400);
        let source = &get(address, "/api/v1/snapshots").json()["sources"][0];
        assert_eq!(
            json!([source["name"], source["kind"], source["memory"]["used_bytes"]]),
            json!(["my cache", "cache", 3])
        );
    });
}

#[test]
fn bad_requests_get_a_reason_as_json() {
    with_files(|address| {
        for (path, status, reason) in [
            ("/api/v1/sources/other/query", 404, "other"),
            ("/api/v1/sources/my%20cache/query?limit=many", 400, "limit"),
            ("/api/v1/history?after_ms=-1", 400, "after_ms"),
            ("/api/v1/nothing", 404, "no such path"),
        ] {
            let reply = get(address, path);
            assert!(
                reply.status == status && reply.json()["error"].as_str().unwrap().contains(reason),
                "{reply:?}"
            );
        }
        assert_eq!(evict(address, "b", &["Content-Type: text/plain"]), 415);
        assert_eq!(evict(address, &"b".repeat(1 << 20), &[JSON]), 413);
    });
}

#[test]
fn commands_from_other_origins_are_refused() {
    with_files(|address| {
        for foreign in ["Origin: http://localhost:1", "Origin: null", "Sec-Fetch-Site: same-site"] {
            assert_eq!(evict(address, "b", &[JSON, foreign]), 403, "{foreign}");
            assert_eq!(request(address, "GET /api/v1/snapshots", &[foreign], "").status, 403, "{foreign}");
        }
        assert_eq!(request(address, "GET /", &["Sec-Fetch-Site: cross-site"], "").status, 200, "a link");
        assert_eq!(request(address, "GET /api/v1/snapshots", &["Sec-Fetch-Site: none"], "").status, 200);
        assert_eq!(evict(address, "b", &[JSON, &format!("Origin: http://{address}")]), 204);
        assert_eq!(
            evict(address, "a 1", &[JSON, "Origin: https://proxy.test", "Sec-Fetch-Site: same-origin"]),
            204
        );
    });
}

#[test]
fn history_follows_the_metrics_that_are_asked_for() {
    let registry = Registry::new();
    let [steps, other] =
        ["steps_total", "other_total"].map(|name| Counter::new(&registry, name, "N.", []).unwrap());
    steps.cell([]).increment();
    other.cell([]).increment();
    let dashboard = start(&registry, |builder| builder.sample_interval(Duration::ZERO));
    steps.cell([]).increment();

    let history = || get(dashboard.address(), "/api/v1/history?metrics=steps_total").json();
    let mut attempts = (0..1000).map(|_| (thread::sleep(Duration::from_millis(10)), history()).1);
    let table = attempts.find(|table| table["series"][0]["values"].as_array().unwrap().contains(&json!(2.0)));
    let series = table.expect("the change is sampled")["series"].take();
    assert_eq!((series.as_array().unwrap().len(), &series[0]["values"][0]), (1, &json!(1.0)));
    assert_eq!(get(dashboard.address(), "/metrics").metric("steps_total"), 2.0);
}

#[test]
fn a_token_guards_all_but_the_health_check() {
    let dashboard = start(&Registry::new(), |builder| builder.token("se:same"));
    let status =
        |path, headers: &[&str]| request(dashboard.address(), &format!("GET {path}"), headers, "").status;
    for path in ["/", "/assets/app.js", "/metrics", "/api/v1/snapshots"] {
        assert_eq!(status(path, &[]), 401);
        assert_eq!(status(path, &["Authorization: Bearer se:sam"]), 401);
        assert_eq!(status(path, &["Authorization: Bearer se:same"]), 200);
        assert_eq!(status(path, &["Authorization: Basic bWU6c2U6c2FtZQ=="]), 200, "me:se:same");
    }
    assert_eq!(status("/healthz", &[]), 200);
    assert!(!format!("{:?}", Dashboard::builder().token("se:same")).contains("se:same"));
}

#[test]
fn it_does_not_start_unguarded() {
    let error = Dashboard::builder().start(([0, 0, 0, 0], 0).into()).unwrap_err();
    assert!(error.to_string().contains("needs a token"), "{error}");
    let error = Dashboard::builder().token("").start(([127, 0, 0, 1], 0).into()).unwrap_err();
    assert!(error.to_string().contains("token is empty"), "{error}");
}

#[test]
fn loopback_answers_only_to_known_host_names() {
    let dashboard = start(&Registry::new(), |builder| builder.allow_host("proxy.test"));
    let status = |host| request(dashboard.address(), "GET /metrics", &[host], "").status;
    assert_eq!(["Host: localhost", "Host: proxy.test", "Host: other.test"].map(status), [200, 200, 403]);
}

#[test]
fn health_waits_for_readiness() {
    let dashboard = start(&Registry::new(), |builder| builder.ready(false));
    assert_eq!(get(dashboard.address(), "/healthz").status, 503);
    dashboard.set_ready(true);
    assert_eq!(get(dashboard.address(), "/healthz").status, 200);
}

#[test]
fn every_asset_is_served_under_the_policy() {
    let dashboard = start(&Registry::new(), |builder| builder);
    let mut paths = vec!["assets".to_owned()];
    while let Some(path) = paths.pop() {
        if let Ok(entries) = fs::read_dir(&path) {
            paths.extend(entries.map(|entry| format!("{path}/{}", entry.unwrap().file_name().display())));
            continue;
        }
        if path == "assets/schema.js" {
            continue; // Only the type checker reads it.
        }
        let reply = get(dashboard.address(), &format!("/{}", path.trim_start_matches("assets/index.html")));
        assert_eq!(reply.body, fs::read_to_string(&path).unwrap(), "{path} is not embedded");
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    }
}

fn post_steps(dashboard: &Dashboard, body: &Value) -> Reply {
    request(dashboard.address(), "POST /api/v1/steps", &[JSON], &body.to_string())
}

#[test]
fn posted_steps_reach_the_metrics_and_the_next_diagnosis() {
    let dashboard = start(&Registry::new(), |builder| builder);
    let diagnosis = || get(dashboard.address(), "/api/v1/diagnosis").json();
    assert_eq!(diagnosis()["state"], "too_early");

    let steps = vec![[0.25, 0.75]; 20];
    let body =
        json!({"steps": steps, "epoch_steps": 20, "workers": 4, "values": {"loss": 0.5, "lost": null}});
    assert_eq!(post_steps(&dashboard, &body).status, 204);
    let found = diagnosis();
    assert_eq!((&found["has_steps"], &found["step_seconds"]), (&json!(true), &json!(1.0)));
    let metrics = get(dashboard.address(), "/metrics");
    let names = ["weir_step_input_wait_seconds_sum", "weir_epoch_steps", "weir_loader_workers"];
    assert_eq!(names.map(|name| metrics.metric(name)), [5.0, 20.0, 4.0]);
    assert!(metrics.body.contains("weir_job_value{name=\"loss\"} 0.5\n"));
}

#[test]
fn bad_steps_are_refused_whole() {
    let dashboard = start(&Registry::new(), |builder| builder);
    let many: serde_json::Map<_, _> = (0..257).map(|n| (n.to_string(), json!(n))).collect();
    for (body, status, reason) in [
        (json!({"steps": [[1, 1], [-1, 1]]}), 400, "steps[1]"),
        (json!({"steps": [[1, 1e300]]}), 400, "steps[0]"),
        (json!({"steps": [[1, 1]], "workers": u64::MAX}), 400, "workers"),
        (json!({"steps": [[1, 1]], "epoch_steps": u64::MAX}), 400, "epoch_steps"),
        (json!({"steps": [[1, 1]], "values": {"": 1}}), 400, "name"),
        (json!({"steps": [[1, 1]], "values": many}), 400, "at most 256"),
        (json!({"steps": [[1]]}), 422, "steps[0]"),
        (json!({"step": []}), 422, "steps"),
    ] {
        let reply = post_steps(&dashboard, &body);
        assert!(
            reply.status == status && reply.json()["error"].as_str().unwrap().contains(reason),
            "{reply:?}"
        );
    }
    let foreign = [JSON, "Origin: http://other.test"];
    assert_eq!(
        request(dashboard.address(), "POST /api/v1/steps", &foreign, r#"{"steps": [[1, 1]]}"#).status,
        403
    );
    assert_eq!(get(dashboard.address(), "/metrics").metric("weir_step_duration_seconds_count"), 0.0);
}

#[test]
fn metrics_are_searched_paged_and_bounded() {
    let registry = Registry::new();
    let wide = Counter::new(&registry, "a_total", "Of the Shop.", ["id"]).unwrap();
    (0..150).for_each(|id| wide.cell([&id.to_string()]).increment());
    let other = Counter::new(&registry, "b_total", "Other.", []).unwrap();
    other.cell([]).increment();
    let times = Sampler::new(&registry, "shop_seconds", "Time.", [], Buckets::explicit([1.0, 2.0]).unwrap());
    let times = times.unwrap();
    [0.5, 1.5, 1.5, 9.0].into_iter().for_each(|seconds| times.add([], seconds));

    let dashboard = start(&registry, |builder| builder);
    let page = |after| {
        get(dashboard.address(), &format!("/api/v1/metrics?search=SHOP&limit=1&after={after}")).json()
    };
    let first = page("");
    let metric = &first["metrics"][0];
    assert_eq!((&first["next"], &metric["series_count"]), (&json!("a_total"), &json!(150)));
    assert_eq!(metric["series"].as_array().unwrap().len(), 100);
    assert_eq!(metric["series"][0], json!({"labels": {"id": "0"}, "value": 1.0}));

    let buckets = json!([[1.0, 1], [2.0, 2], [null, 1]]);
    let series = json!({"labels": {}, "value": null, "buckets": buckets, "sum": 12.5, "count": 4});
    let metric = json!({"name": "shop_seconds", "type": "histogram", "help": "Time.", "series_count": 1, "series": [series]});
    assert_eq!(page("a_total"), json!({"metrics": [metric], "next": null}));
}

#[test]
fn a_report_keeps_names_as_text_and_drops_secrets() {
    const AWKWARD: &str = "s3://b/</script></noscript><!--&\"assets/app.js\"";
    const SIGNED: &str = "https://me:sesame@host/a?sig=sesame";
    let registry = Registry::new();
    let source: Arc<dyn Source> = Arc::new(Files(Mutex::new(vec![SIGNED, AWKWARD])));
    let registration = registry.register_source("cache");
    registration.publish(Arc::downgrade(&source));
    let recording = Dashboard::builder().registry(registry.clone()).record().unwrap();
    let fetches = Counter::new(&registry, "fetches_total", "N.", ["url"]).unwrap();
    fetches.cell([SIGNED]).increment();

    let report = recording.report();
    let (html, data) = (report.to_html(), serde_json::from_str::<Value>(&report.to_json()).unwrap());
    assert_eq!(data["urls"], json!(["https://host/a", AWKWARD]));
    assert_eq!(data["files"]["cache"]["files"][1]["url"], AWKWARD);
    assert_eq!(data["history"]["series"][0]["values"].as_array().unwrap().last(), Some(&json!(1.0)));
    assert!(!html.contains("sesame"));

    let between = |start, end| html.split_once(start).unwrap().1.split_once(end).unwrap().0;
    assert_eq!(serde_json::from_str::<Value>(between(r#"id="report">"#, "<")).unwrap(), data);
    let plain = between("<noscript>", "</noscript>");
    assert!(plain.contains(&recording.diagnosis().verdict), "{plain}");
    assert!(plain.contains("<li>s3://b/&lt;/script&gt;&lt;/noscript&gt;&lt;!--&amp;\"assets/app.js\"</li>"));
}

#[test]
fn a_summary_of_format_1_opens_whole() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/jobs-v1");
    let saved: serde_json::Value =
        serde_json::from_str(include_str!("fixtures/jobs-v1/1798744162321-2.json")).unwrap();
    let [job] = &tensorweir_dashboard::Archive::new(folder).load()[..] else { panic!("not one job") };
    let [rank] = &job.ranks[..] else { panic!("{job:?}") };
    assert_eq!(
        (&*job.name, &*job.diagnosis.verdict),
        ("<b>fit</b>", saved["job"]["diagnosis"]["verdict"].as_str().unwrap())
    );
    assert_eq!(
        (rank.steps, rank.missed_bytes, rank.values["loss"], rank.loaders[0].epoch_steps),
        (4, 1000, None, Some(5))
    );
}
