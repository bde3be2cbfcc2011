//! GetObject and HeadObject.

use std::time::Duration;

use tensorweir_filesystem::WriteOptions;

use super::*;

#[tokio::test]
async fn every_form_of_range() {
    let served = Served::new();
    served.put("a", "0123456789");
    for (range, status, body, content_range) in [
        ("bytes=2-4", 206, "234", Some("bytes 2-4/10")),
        ("bytes=0-", 206, "0123456789", Some("bytes 0-9/10")),
        ("bytes=8-99999999999999999999999", 206, "89", Some("bytes 8-9/10")),
        ("bytes=-3", 206, "789", Some("bytes 7-9/10")),
        ("bytes=-30", 206, "0123456789", Some("bytes 0-9/10")),
        ("bytes=4-2", 200, "0123456789", None),
        ("bytes=0-1,4-5", 200, "0123456789", None),
        ("bytes=+1-2", 200, "0123456789", None),
        ("lines=1-2", 200, "0123456789", None),
    ] {
        let answer = served.get("/data/a", &[&format!("Range: {range}")]).await;
        assert_eq!(
            (answer.status, answer.text(), answer.header("content-range")),
            (status, body, content_range)
        );
    }
    served.put("empty", "");
    for (key, range, size) in [("a", "10-", 10), ("a", "-0", 10), ("empty", "0-", 0), ("empty", "-1", 0)] {
        let answer = served.get(&format!("/data/{key}"), &[&format!("Range: bytes={range}")]).await;
        assert_eq!(answer.fault(), (416, "InvalidRange"));
        assert_eq!(answer.header("content-range").unwrap(), format!("bytes */{size}"));
    }
}

#[tokio::test]
async fn every_condition() {
    let served = Served::new();
    served.put("a", "0123456789");
    let head = served.send("HEAD /data/a", &[], b"").await;
    assert_eq!((head.header("content-length"), head.text()), (Some("10"), ""));
    assert_eq!(served.fs.snapshot().origin_bytes, 0, "a HEAD downloads nothing");
    let (etag, then) = (head.header("etag").unwrap(), head.header("last-modified").unwrap());
    let long_ago = "Sat, 01 Jan 2000 00:00:00 GMT";
    for (headers, status) in [
        (format!("If-Match: {etag}"), 200),
        (format!("If-Match: \"x\", {}", etag.trim_matches('"')), 200),
        (format!("If-Match: W/{etag}"), 412),
        ("If-Match: *".into(), 200),
        ("If-Match: \"é\"".into(), 412),
        (format!("If-None-Match: W/{etag}"), 304),
        ("If-None-Match: \"x\"".into(), 200),
        (format!("If-Modified-Since: {then}"), 304),
        (format!("If-Modified-Since: {long_ago}"), 200),
        ("If-Modified-Since: soon".into(), 200),
        (format!("If-Unmodified-Since: {then}"), 200),
        (format!("If-Unmodified-Since: {long_ago}"), 412),
        (format!("If-Match: {etag}\nIf-Unmodified-Since: {long_ago}"), 200),
        (format!("If-None-Match: {etag}\nIf-Modified-Since: {long_ago}"), 304),
        (format!("Range: bytes=1-2\nIf-Range: {etag}"), 206),
        ("Range: bytes=1-2\nIf-Range: \"x\"".into(), 200),
    ] {
        assert_eq!(
            served.get("/data/a", &headers.lines().collect::<Vec<_>>()).await.status,
            status,
            "{headers}"
        );
    }
}

#[tokio::test]
async fn a_client_that_knows_a_newer_version_gets_it_instead_of_412() {
    let served = Served::new();
    served.put("a", "old");
    assert_eq!(served.get("/data/a", &[]).await.text(), "old");
    served.put("a", "new");
    let etag = tensorweir_filesystem::Backend::head(&*served.origin, "root/a").await.unwrap().etag.unwrap();
    assert_eq!(served.get("/data/a", &[&format!("If-Match: \"{etag}\"")]).await.text(), "new");
}

#[tokio::test]
async fn a_change_before_the_reply_is_retried_and_one_during_it_breaks_it_off() {
    let served = Served::with(|fs| fs.block_size(4), |endpoint| endpoint);
    for (key, range, expected) in [("a", "4-7", "BBBB"), ("b", "0-7", "aaaa")] {
        served.put(key, "aaaabbbb");
        served.get(&format!("/data/{key}"), &["Range: bytes=0-0"]).await;
        served.put(key, "AAAABBBB");
        let mut stream =
            served.begin(&format!("GET /data/{key}"), &[&format!("Range: bytes={range}")], b"").await;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        let body = reply.split_once("\r\n\r\n").map_or("", |(_, body)| body);
        assert!(if key == "a" { body == expected } else { expected.starts_with(body) }, "{reply}");
        assert_eq!(served.get(&format!("/data/{key}"), &[]).await.text(), "AAAABBBB");
    }
}

#[tokio::test]
async fn attributes_pass_through_even_after_a_listing_that_lacks_them() {
    let served = Served::new();
    let mut options = WriteOptions::default();
    options.attributes.content_type = Some("text/html".into());
    options.attributes.user.insert("label".into(), "7".into());
    served.fs.create_with("mem://origin/root/a", options).await.unwrap().finish().await.unwrap();
    served.fs.clear_caches();
    served.get("/data", &[]).await;

    let answer = served.get("/data/a", &[]).await;
    let headers =
        ["content-type", "x-amz-meta-label", "content-security-policy"].map(|name| answer.header(name));
    assert_eq!(headers, [Some("text/html"), Some("7"), Some("sandbox")]);
    let answer = served.get("/data/a?response-content-type=a%2Fb&x-id=GetObject", &[]).await;
    assert_eq!(answer.header("content-type"), Some("a/b"));
}

#[tokio::test]
async fn errors_are_those_of_s3() {
    let served = Served::new();
    served.put("a", "x");
    for (target, fault) in [
        ("/data/missing", (404, "NoSuchKey")),
        ("/other/a", (404, "NoSuchBucket")),
        ("/data/%FF", (400, "InvalidURI")),
        ("/data/../a", (400, "InvalidArgument")),
        (&format!("/data/{}", "k".repeat(1025)), (400, "KeyTooLongError")),
        ("/data/a?response-expires=%0A", (400, "InvalidArgument")),
        ("/data/a?partNumber=2", (416, "InvalidPartNumber")),
        ("/data/a?acl", (501, "NotImplemented")),
        ("/data/a?uploadId=1", (501, "NotImplemented")),
        ("/data/a?versionId=1", (404, "NoSuchVersion")),
    ] {
        assert_eq!(served.get(target, &[]).await.fault(), fault, "{target}");
    }
    let metrics = served.fs.registry().encode_text();
    assert!(
        metrics.contains("weir_gateway_requests_total{operation=\"get\",status=\"404\"} 3\n"),
        "{metrics}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_clients_do_not_hold_up_another() {
    let served = Served::with(|fs| fs.cache_memory(4 << 20).block_size(256 << 10), |endpoint| endpoint);
    let data = bytes::Bytes::from_iter((0..12 << 20).map(|at: u32| (at % 251) as u8));
    let mut stalled = Vec::new();
    for index in 0..=40 {
        served.put(&index.to_string(), data.clone());
        stalled.push(served.begin(&format!("GET /data/{index}"), &[], b"").await);
    }
    let healthy = Answer::read(stalled.pop().unwrap());
    assert!(tokio::time::timeout(Duration::from_secs(120), healthy).await.unwrap().body == data);
    assert!(Answer::read(stalled.swap_remove(0)).await.body == data, "one that wakes up is served too");
}
