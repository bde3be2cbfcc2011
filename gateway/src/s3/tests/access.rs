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

#[tokio::test]
async fn a_page_of_another_site_can_neither_read_nor_write() {
    for no_auth in [false, true] {
        let served = Served::with(|fs| fs, |endpoint| endpoint.allow_writes(true).no_auth(no_auth));
        served.put("a", "kept");
        let body = b"<Delete><Object><Key>a</Key></Object></Delete>";
        let own = format!("Origin: http://{}", served.address);
        for sign in [
            "Origin: https://page.example",
            "Origin: null",
            &own,
            "Sec-Fetch-Site: cross-site",
            "Sec-Fetch-Site: same-site",
        ] {
            for line in
                ["POST /data?delete", "PUT /data/a", "POST /data/a?uploads", "GET /data/a", "GET /data"]
            {
                let answer = served.send(line, &[sign, "Content-Type: text/plain"], body).await;
                assert_eq!(answer.fault(), (403, "AccessDenied"), "{line} {sign}");
            }
        }
        let typed = served.get("/data/a", &["Sec-Fetch-Site: none"]).await;
        assert_eq!(
            (typed.text(), typed.header("cross-origin-resource-policy")),
            ("kept", Some("same-origin"))
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_keys_only_root_and_the_owner_are_answered() {
    use tensorweir_listener::{AllowedHosts, Peer};

    use crate::s3::access::{Audience, check};

    let address: SocketAddr = ([127, 0, 0, 1], 1).into();
    let is_answered = |audience, uid| {
        let request = http::Request::get("http://localhost/").extension(Peer { address, uid, socket: None });
        check(
            &AllowedHosts::new(address.ip(), audience == Audience::Signed),
            audience,
            &request.body(()).unwrap(),
        )
        .is_ok()
    };
    // No user has the greatest uid.
    for (uid, is_owner) in [(Some(0), true), (Some(u32::MAX), false), (None, false)] {
        assert_eq!(is_answered(Audience::Owner, uid), is_owner);
        assert!(is_answered(Audience::Anyone, uid) && is_answered(Audience::Signed, uid));
    }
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
