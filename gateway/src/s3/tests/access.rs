//! Who is answered, and what they can reach.

use super::*;

#[tokio::test]
async fn only_loopback_names_and_admitted_ones_are_served() {
    let served = Served::with(|fs| fs, |endpoint| endpoint.allow_host("proxy.example"));
    for (host, status) in [("localhost", 200), ("proxy.example:443", 200), ("other.example", 403)] {
        assert_eq!(served.get("/", &[&format!("Host: {host}")]).await.status, status, "{host}");
    }
}

#[tokio::test]
async fn writes_are_refused_by_default() {
    let served = Served::new();
    served.put("a", "kept");
    for line in ["PUT /data/a", "DELETE /data/a", "POST /data?delete", "POST /data/a?uploads"] {
        assert_eq!(served.send(line, &[], b"").await.fault(), (403, "AccessDenied"), "{line}");
    }
    assert_eq!(served.get("/data/a", &[]).await.text(), "kept");
}

#[test]
fn bad_settings_are_refused_before_listening() {
    let builder = || S3Endpoint::builder(FileSystem::builder().registry(Registry::new()).build().unwrap());
    for (builder, address, cause) in [
        (builder(), "0.0.0.0:0", "needs keys"),
        (builder().bucket("a/b", "."), "127.0.0.1:0", "cannot name a bucket"),
        (builder().bucket("a", ".").bucket("a", "src"), "127.0.0.1:0", "both named a"),
        (builder().bucket("a", "no-such-folder"), "127.0.0.1:0", "no-such-folder"),
        (builder().bucket("a", "ftp://b"), "127.0.0.1:0", "ftp"),
    ] {
        let error = builder.bind(address.parse().unwrap()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_local_folder_cannot_be_left() {
    use std::fs::{create_dir_all, write};
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    create_dir_all(path("public/sub")).unwrap();
    write(path("public/sub/a"), "open").unwrap();
    write(path("private"), "hidden").unwrap();
    for (target, link) in [("../private", "public/out"), (&path(""), "public/up"), ("sub/a", "public/in")] {
        symlink(target, path(link)).unwrap();
    }
    let served = Served::with(|fs| fs, |endpoint| endpoint.bucket("local", path("public")));

    assert_eq!(served.get("/local/in", &[]).await.text(), "open");
    for key in
        ["../private", "%2e%2e%2fprivate", &path("private"), "out", "up/private", "sub", "sub/a/", "a%00"]
    {
        let answer = served.get(&format!("/local/{key}"), &[]).await;
        assert!(
            (400..500).contains(&answer.status) && !answer.text().contains("hidden"),
            "{key}: {answer:?}"
        );
    }
    assert_eq!(served.get("/local", &[]).await.all("Key"), ["in", "sub/a"]);
    for prefix in ["../", "up/", &path("")] {
        assert!(served.get(&format!("/local?prefix={prefix}"), &[]).await.all("Key").is_empty(), "{prefix}");
    }
    assert_eq!(served.send("HEAD /local/sub/", &[], b"").await.status, 200, "a folder is its own marker");
}
