//! The S3 back end against scripted replies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use futures::{StreamExt, stream};
use tensorweir_filesystem::{Attributes, Condition, ErrorKind, FileSystem, S3Config, WriteOptions};

use crate::{builder, cat, names};

const SECRET: &str = "a-secret-value";

fn connect(endpoint: &str) -> FileSystem {
    builder().max_attempts(2).s3(S3Config::default().endpoint(endpoint).keys("id", SECRET)).build().unwrap()
}

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

/// Gives each reply once, and passes on the heads of the requests.
fn serve(replies: Vec<String>) -> (String, Receiver<String>) {
    let (listener, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for reply in replies {
            let (mut socket, _) = listener.accept().unwrap();
            let mut request = BufReader::new(&socket);
            let lines = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let lines: Vec<_> = lines.collect();
            let length = lines.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            request.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            sender.send(lines.join("\n")).ok();
            socket.write_all(reply.as_bytes()).unwrap();
        }
    });
    (endpoint, heads)
}

#[tokio::test]
async fn statuses_become_kinds_and_one_line() {
    for (status, code, kind) in [
        (404, "NoSuchBucket", ErrorKind::NotFound),
        (403, "SignatureDoesNotMatch", ErrorKind::Denied),
        (400, "ExpiredToken", ErrorKind::Denied),
        (400, "TokenRefreshRequired", ErrorKind::Denied),
        (403, "RequestTimeTooSkewed", ErrorKind::Denied),
        (301, "PermanentRedirect", ErrorKind::Refused),
        (400, "InvalidRequest", ErrorKind::Refused),
        (409, "Conflict", ErrorKind::Refused),
        (409, "", ErrorKind::Refused),
        (400, "KeyTooLongError", ErrorKind::Invalid),
        (500, "InternalError", ErrorKind::Unavailable),
    ] {
        let body =
            format!("<Error><Code>{code}</Code><Message>two\nlines</Message><Echo>{SECRET}</Echo></Error>");
        let error = connect(&serve(vec![reply(status, "", &body); 2]).0).open("s3://b/a").await.unwrap_err();
        let message = error.to_string();
        assert!(
            error.kind() == kind && message.starts_with("s3://b/a: ") && message.contains(code),
            "{message}"
        );
        assert!(!message.contains('\n') && !message.contains(SECRET), "{message}");
    }
}

fn failure(status: u16, code: &str) -> String {
    reply(status, "", &format!("\n <Error><Code>{code}</Code></Error>"))
}

#[tokio::test]
async fn a_copy_that_fails_after_its_200_is_a_failure_and_is_tried_again() {
    let object = || reply(200, "ETag: \"v1\"\r\n", "");
    let (endpoint, _) = serve(vec![object(), failure(200, "AccessDenied"), object()]);
    let error = connect(&endpoint).copy_object("s3://b/a", "s3://b/c", None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");

    for first in [failure(200, "InternalError"), failure(200, "SlowDown"), reply(200, "", " ")] {
        let (endpoint, heads) = serve(vec![object(), first, reply(200, "", "<CopyObjectResult/>"), object()]);
        connect(&endpoint).copy_object("s3://b/a", "s3://b/c", None).await.unwrap();
        assert_eq!(heads.try_iter().filter(|head| head.starts_with("PUT /b/c ")).count(), 2);
    }
}

#[tokio::test]
async fn a_completion_is_judged_by_its_body_and_not_by_its_key() {
    let done = "<CompleteMultipartUploadResult><Key>SlowDown/InternalError</Key><ETag>\"v1\"</ETag>\
                </CompleteMultipartUploadResult>";
    let (endpoint, _) = serve(vec![failure(200, "InternalError"), reply(200, "", done), reply(404, "", "")]);
    let (fs, parts) = (connect(&endpoint), [(1, "part".to_owned())]);
    let written = fs.complete_upload("s3://b/SlowDown/InternalError", "id", &parts, Condition::Always).await;
    assert_eq!(written.unwrap().etag.as_deref(), Some("v1"));
}

#[tokio::test]
async fn a_conflict_with_a_write_under_way_does_not_mean_that_the_object_exists() {
    for (then, outcome) in [
        (reply(200, "ETag: \"v1\"\r\n", ""), Ok(())),
        (failure(412, "PreconditionFailed"), Err(ErrorKind::AlreadyExists)),
    ] {
        let fs = connect(&serve(vec![failure(409, "ConditionalRequestConflict"), then]).0);
        let options = WriteOptions::default().condition(Condition::IfAbsent);
        let put = fs.put_object("s3://b/a", 0, stream::empty().boxed(), options).await;
        assert_eq!(put.map(drop).map_err(|error| error.kind()), outcome);
    }
}

#[tokio::test]
async fn headers_for_browsers_are_read_and_written() {
    let lines = [
        "cache-control: max-age=60",
        "content-disposition: inline",
        "content-language: de",
        "expires: Thu, 01 Jan 2032 00:00:00 GMT",
    ];
    let object = reply(200, &format!("ETag: \"v1\"\r\n{}\r\n", lines.join("\r\n")), "");
    let begun = "<InitiateMultipartUploadResult><UploadId>id</UploadId></InitiateMultipartUploadResult>";
    let (endpoint, heads) = serve(vec![object.clone(), object, reply(200, "", begun)]);
    let fs = connect(&endpoint);
    let attributes = Attributes::clone(&fs.revalidate("s3://b/a").await.unwrap().attributes.unwrap());
    let options = WriteOptions::default().attributes(attributes.clone());
    fs.put_object("s3://b/c", 0, stream::empty().boxed(), options).await.unwrap();
    fs.begin_upload("s3://b/d", attributes).await.unwrap();
    for head in heads.try_iter().skip(1) {
        assert!(lines.iter().all(|line| head.contains(line)), "{head}");
    }
}

#[tokio::test]
async fn a_cut_body_is_resumed_on_condition_even_if_ranges_are_ignored() {
    let headers = "ETag: \"v1\"\r\nContent-Type: text/plain\r\nx-amz-meta-by: Zoë\r\n";
    let cut = reply(206, &format!("{headers}Content-Range: bytes 0-4/5\r\n"), "hello").replace("hello", "he");
    let (endpoint, heads) = serve(vec![cut, reply(200, headers, "hello")]);
    let fs = connect(&endpoint);
    assert_eq!(cat(&fs, "S3://b/a b//c").await.unwrap(), b"hello");
    let heads: Vec<_> = heads.try_iter().collect();
    assert!(heads[0].starts_with("GET /b/a%20b//c ") && heads[1].contains("if-match: \"v1\""), "{heads:?}");
    let attributes = fs.stat("s3://b/a b//c").await.unwrap().attributes.unwrap();
    assert_eq!(
        (attributes.content_type.as_deref(), &*attributes.user["by"]),
        (Some("text/plain"), "Zo%C3%AB")
    );
}

#[tokio::test]
async fn a_part_that_comes_with_200_does_not_pass_for_the_whole_object() {
    let part = |range, body| reply(200, &format!("ETag: \"v1\"\r\nContent-Range: bytes {range}/5\r\n"), body);
    let fs = connect(&serve(vec![part("0-1", "he"), part("2-4", "llo")]).0);
    assert_eq!(cat(&fs, "s3://b/a").await.unwrap(), b"hello");
}

#[tokio::test]
async fn an_acl_and_a_storage_class_are_signed_headers_and_not_attributes() {
    let begun = "<InitiateMultipartUploadResult><UploadId>id</UploadId></InitiateMultipartUploadResult>";
    let (endpoint, heads) = serve(vec![reply(200, "ETag: \"v1\"\r\n", ""), reply(200, "", begun)]);
    let (fs, mut options) = (connect(&endpoint), WriteOptions::default());
    (options.acl, options.storage_class) = (Some("private".into()), Some("GLACIER_IR".into()));
    let written = fs.put_object("s3://b/a", 0, stream::empty().boxed(), options.clone()).await.unwrap();
    assert_eq!(written.attributes.as_deref(), Some(&Attributes::default()));
    fs.begin_upload_with("s3://b/a", options.clone()).await.unwrap();
    for head in [heads.recv().unwrap(), heads.recv().unwrap()] {
        let parts = ["x-amz-acl: private", "x-amz-storage-class: GLACIER_IR", ";x-amz-acl;"];
        assert!(parts.iter().all(|part| head.contains(part)), "{head}");
    }
    let guarded = fs.begin_upload_with("s3://b/a", options.condition(Condition::IfAbsent)).await;
    assert_eq!(guarded.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn only_the_filesystem_that_has_a_route_names_it() {
    let (endpoint, heads) = serve(vec![reply(508, "", ""); 2]);
    let (node, other) = (connect(&endpoint), connect(&endpoint));
    let route = node.route("s3://b/data/").unwrap();
    let passage = route.enter(std::iter::empty()).unwrap();
    assert_eq!(other.revalidate("s3://b/data/a").await.unwrap_err().kind(), ErrorKind::Refused);
    assert!(!heads.recv().unwrap().contains("via: ") && passage.found_loop().is_none());
    assert_eq!(node.revalidate("s3://b/data/a").await.unwrap_err().kind(), ErrorKind::Refused);
    assert!(route.enter(heads.recv().unwrap().lines()).is_err() && passage.found_loop().is_some());
}

/// Stored caches know their files by these names.
#[test]
fn buckets_keep_their_namespaces() {
    for (config, namespace) in [
        (S3Config::default().region("eu-west-1"), "https://s3.amazonaws.com/b"),
        (S3Config::default().region("cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/b"),
        (S3Config::default().endpoint("HTTP://127.0.0.1:9/x/"), "http://127.0.0.1:9/x/b"),
    ] {
        assert_eq!(builder().s3(config).build().unwrap().server_url("s3://b/a").unwrap(), namespace);
    }
}

#[tokio::test]
async fn one_odd_key_does_not_hide_its_neighbours() {
    let rows = ["/root", "a/", "a/../b", "a//b", "c&amp;&#x1; "].map(|key| {
        let size = u8::from(key != "a/");
        format!("<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>")
    });
    let fs = connect(
        &serve(vec![reply(200, "", &format!("<ListBucketResult>{}</ListBucketResult>", rows.concat()))]).0,
    );
    assert_eq!(names(fs.list_recursive("s3://b").await, "s3://b/"), ["/root", "a/../b", "a//b", "c&\u{1} "]);
    assert_eq!(fs.open("s3://b/a/../b").await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_web_page_is_not_an_empty_bucket() {
    let fs = connect(&serve(vec![reply(200, "", "<html></html>")]).0);
    assert_eq!(fs.glob("s3://b/*").await.unwrap_err().kind(), ErrorKind::Corrupt);
}

#[tokio::test]
async fn a_dead_endpoint_is_named() {
    // Bound but not listening, so that connections are refused and no other server can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = connect(&format!("http://{address}")).open("s3://b/a").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().starts_with(&format!("s3://b/a: cannot reach {address}: ")), "{error}");
}

#[tokio::test]
async fn missing_credentials_suggest_anonymous_access_which_signs_nothing() {
    let (endpoint, heads) = serve(vec![reply(200, "", "")]);
    let keyless = builder().s3(S3Config::default().endpoint(endpoint));
    let error = keyless.clone().build().unwrap().stat("s3://b/a").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("--anonymous"), "{error}");
    keyless.anonymous(true).build().unwrap().revalidate("s3://b/a").await.unwrap();
    assert!(!heads.recv().unwrap().contains("authorization"));
}

#[tokio::test]
async fn malformed_settings_are_refused_before_any_request() {
    let (endpoint, heads) = serve(vec![reply(500, "", "")]);
    let with_password = endpoint.replace("//", &format!("//id:{SECRET}@"));
    for (endpoint, url) in
        [(&endpoint[7..], "s3://b/a"), (&with_password, "s3://b/a"), (&endpoint, "s3://b c/a")]
    {
        let error = connect(endpoint).open(url).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && !error.to_string().contains(SECRET), "{error}");
    }
    assert!(heads.try_recv().is_err());
}

#[tokio::test]
async fn a_refused_head_names_its_cause_though_it_has_no_body() {
    let region = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>";
    for (replies, kind, cause) in [
        (vec![reply(400, "", ""), failure(400, "ExpiredToken")], ErrorKind::Denied, "ExpiredToken"),
        (vec![reply(400, "", ""), reply(400, "", region)], ErrorKind::Refused, "in the region eu-west-1"),
        // The first moves the bucket there, so only a second is an error.
        (
            vec![reply(301, "x-amz-bucket-region: eu-west-1\r\n", ""); 2],
            ErrorKind::Refused,
            "in the region eu-west-1",
        ),
        (vec![reply(403, "Date: Mon, 01 Jan 2001 00:00:00 GMT\r\n", "")], ErrorKind::Denied, "clock"),
        (vec![reply(403, "", "")], ErrorKind::Denied, "access denied (HTTP 403)"),
    ] {
        let error = connect(&serve(replies).0).revalidate("s3://b/a").await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn throttling_is_known_by_its_code_whatever_the_status() {
    let fs = connect(&serve(vec![failure(400, "ThrottlingException"), reply(204, "", "")]).0);
    fs.delete_object("s3://b/a").await.unwrap();
}

#[tokio::test]
async fn a_redirect_to_another_server_is_followed_without_the_signature() {
    let (other, heads) = serve(vec![reply(206, "ETag: \"v1\"\r\nContent-Range: bytes 0-4/5\r\n", "hello")]);
    let fs = connect(&serve(vec![reply(307, &format!("Location: {other}/signed\r\n"), "")]).0);
    assert_eq!(cat(&fs, "s3://b/a").await.unwrap(), b"hello");
    let head = heads.recv().unwrap();
    assert!(!head.contains("authorization") && !head.contains("x-amz-"), "{head}");
}

#[tokio::test]
async fn an_empty_page_with_a_token_does_not_make_a_directory() {
    let page = |rest| reply(200, "", &format!("<ListBucketResult>{rest}</ListBucketResult>"));
    let more = page("<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>");
    for (last, exists) in [("", false), ("<CommonPrefixes><Prefix>a/b/</Prefix></CommonPrefixes>", true)] {
        let fs = connect(&serve(vec![reply(404, "", ""), more.clone(), page(last)]).0);
        assert_eq!(fs.exists("s3://b/a").await.unwrap(), exists);
    }
}

#[tokio::test]
async fn what_no_url_can_hold_is_refused() {
    let (endpoint, heads) = serve(vec![reply(500, "", "")]);
    let (fs, long) = (connect(&endpoint), "é".repeat(20_000));
    assert_eq!(fs.open(&format!("s3://b/{long}")).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(fs.list(&format!("s3://b/{long}")).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(fs.abort_upload("s3://b/a", &long).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(heads.try_recv().is_err());
}
