//! The HTTP back end against servers with every habit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorweir_filesystem::{ErrorKind, HttpConfig, display_url};
use tensorweir_inspect::{Command, Query};

use crate::mock::{Head, Mock, reply, reply_without_length};
use crate::{BLOCK, builder, cat, contents, names, noise};

const ETAG: &str = "ETag: \"1\"\r\n";
type Habit = fn(&Head, &str, &[u8]) -> Vec<u8>;

fn refuse(when: bool, status: u16, head: &Head, etag: &str, data: &[u8]) -> Vec<u8> {
    if when { reply(status, "", b"") } else { head.file(etag, data) }
}

const HABITS: [(&str, Habit); 12] = [
    ("ignores conditions", Head::file),
    ("obeys conditions", |h, e, d| {
        refuse(h.header("if-match").is_some_and(|tag| !e.contains(tag)), 412, h, e, d)
    }),
    ("fails conditions", |h, e, d| refuse(h.header("if-match").is_some(), 412, h, e, d)),
    ("refuses conditions", |h, e, d| refuse(h.header("if-match").is_some(), 501, h, e, d)),
    ("refuses HEAD", |h, e, d| refuse(h.method() == "HEAD", 405, h, e, d)),
    ("denies HEAD", |h, e, d| refuse(h.method() == "HEAD", 403, h, e, d)),
    ("says nothing to HEAD", |h, e, d| refuse(h.method() == "HEAD", 200, h, e, d)),
    ("refuses ranges", |h, e, d| refuse(h.header("range").is_some(), 400, h, e, d)),
    ("ignores ranges", |_, e, d| reply(200, e, d)),
    ("gives no length", |_, e, d| reply_without_length(200, e, d)),
    ("weakens ETags", |h, e, d| h.file(&e.replace(": ", ": W/"), d)),
    ("gives no ETags", |h, _, d| h.file("", d)),
];

#[tokio::test]
async fn every_server_gives_the_right_bytes() {
    let fs = builder().build().unwrap();
    for (name, habit) in HABITS {
        for size in [0, 1, 3 * BLOCK + 5] {
            let server = Mock::start(move |head| habit(head, ETAG, &noise(size, 1)));
            let url = format!("{}/file", server.url);
            assert_eq!(cat(&fs, &url).await.expect(name), noise(size, 1), "{name}");
            assert_eq!(fs.revalidate(&url).await.expect(name).size, size, "{name}");
            assert_eq!(cat(&fs, &url).await.expect(name), noise(size, 1), "{name}");
            assert_eq!(fs.open_at(&format!("{url}2"), 9 * BLOCK).await.expect(name).size(), size, "{name}");
        }
    }
}

#[tokio::test]
async fn a_server_that_ignores_ranges_gets_few_requests() {
    let data = noise(6 << 20, 1);
    let whole = reply(200, ETAG, &data);
    let server = Mock::start(move |_| whole.clone());
    let fs = builder().block_size(64 << 10).cache_memory(256 << 20).build().unwrap();
    assert!(cat(&fs, &format!("{}/file", server.url)).await.unwrap() == data);
    assert_eq!(server.heads().len(), 2, "one request learns the version, and one brings the rest");
}

#[tokio::test]
async fn every_server_shows_that_a_file_shrank() {
    let fs = builder().build().unwrap();
    for (name, habit) in HABITS {
        let shrunk = Arc::new(AtomicBool::new(false));
        let state = Arc::clone(&shrunk);
        let server = Mock::start(move |head| match state.load(Ordering::SeqCst) {
            false => habit(head, ETAG, &noise(9 * BLOCK, 1)),
            true => habit(head, "ETag: \"2\"\r\n", b"new"),
        });
        let url = format!("{}/file", server.url);
        let file = fs.open(&url).await.unwrap();
        shrunk.store(true, Ordering::SeqCst);
        assert_eq!(file.read(7 * BLOCK..8 * BLOCK).await.unwrap_err().kind(), ErrorKind::Changed, "{name}");
        assert_eq!(cat(&fs, &url).await.unwrap(), b"new", "{name}");
    }
}

#[tokio::test]
async fn a_large_file_needs_its_size_from_somewhere() {
    let server = Mock::start(|head| match (head.method(), head.target()) {
        ("HEAD", "/told") => reply(200, ETAG, &[7; 11]),
        _ => reply_without_length(200, ETAG, &[7; 11]),
    });
    let fs = builder().http(HttpConfig::default().max_unsized(10)).build().unwrap();
    assert_eq!(cat(&fs, &format!("{}/told", server.url)).await.unwrap(), [7; 11]);
    let error = cat(&fs, &format!("{}/untold", server.url)).await.unwrap_err();
    assert!(error.to_string().contains("no Content-Length"), "{error}");
}

#[tokio::test]
async fn urls_are_sent_as_typed_and_never_globbed() {
    let server = Mock::start(|head| head.file(ETAG, head.target().as_bytes()));
    let fs = builder().build().unwrap();
    for target in ["/a%20b%2Fc+d", "/a//[1]*", "/a?v=1", "/a?v=2&s=%2B+/../@", "/?x", "/dir/"] {
        let url = format!("{}{target}", server.url);
        assert_eq!(cat(&fs, &url).await.unwrap(), target.as_bytes());
        assert_eq!(names(fs.expand(&url).await, &server.url), [target]);
        assert_eq!(names(fs.glob(&url).await, &server.url), [target]);
    }
    assert_eq!(cat(&fs, &format!("{}?y#part", server.url)).await.unwrap(), b"/?y");
    assert_eq!(cat(&fs, &format!("{}/a\\..\\b c", server.url)).await.unwrap(), b"/a%5C..%5Cb%20c");
    for target in ["/a/../b", "/a/%2e%2E/b", "/a/.\t./b"] {
        assert_eq!(
            cat(&fs, &format!("{}{target}", server.url)).await.unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
    assert_eq!(fs.list(&format!("{}/dir/", server.url)).await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn redirects_are_followed_and_query_strings_stay_private() {
    let data = noise(3 * BLOCK, 1);
    let target = Mock::start(|head| head.file(ETAG, &noise(3 * BLOCK, 1)));
    let moved = format!("Location: {}/real\r\n", target.url);
    let server = Mock::start(move |head| match &head.target()[..5] {
        "/file" => reply(302, &moved, b""),
        "/loop" => reply(307, &format!("Location: {}\r\n", head.target()), b""),
        "/deny" => reply(403, "", format!("<Message>{}</Message>", head.target()).as_bytes()),
        "/drop" => Vec::new(),
        _ => reply(404, "", b""),
    });
    let fs = builder().max_attempts(1).build().unwrap();
    let url = |path| format!("{}/{path}?sig=hush&hush", server.url);
    let file = fs.open(&url("file")).await.unwrap();
    assert_eq!(contents(&file).await.unwrap(), data);
    let shown = format!("{file:?} {:?} {}", target.heads(), display_url(&url("file")));
    assert!(!shown.contains("hush") && shown.ends_with("/file?sig=***&***"), "{shown}");
    let (_, source) = fs.registry().sources().remove(0);
    let row = source.query(&Query::default()).unwrap().files.remove(0);
    assert!(row.cached_bytes > 0 && !row.url.contains("hush"), "{}", row.url);
    source.command(&Command::Evict { url: row.url }).unwrap();
    assert!(source.query(&Query::default()).unwrap().files.is_empty());
    for (path, kind) in [
        ("loop", ErrorKind::Refused),
        ("deny", ErrorKind::Denied),
        ("drop", ErrorKind::Unavailable),
        ("none", ErrorKind::NotFound),
    ] {
        for error in [fs.stat(&url(path)).await.unwrap_err(), fs.open(&url(path)).await.unwrap_err()] {
            assert!(error.kind() == kind && !format!("{error} {error:?}").contains("hush"), "{error}");
        }
    }
}
