//! Writes from outside, against an origin in memory.

use tokio::io::AsyncWriteExt;

use crate::s3::tests::{Answer, Served};

/// The customary input for check values, whose digests are published.
const DIGITS: &str = "123456789";
const CHECKSUMS: [(&str, &str); 5] = [
    ("x-amz-checksum-crc32", "y/Q5Jg=="),
    ("x-amz-checksum-crc32c", "4waSgw=="),
    ("x-amz-checksum-crc64nvme", "rosUhgp5mIg="),
    ("x-amz-checksum-sha1", "98O8HYCOBHMq32eZZczDTKeuNEE="),
    ("x-amz-checksum-sha256", "FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU="),
];
const CHUNKED: [&str; 2] =
    ["x-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER", "x-amz-decoded-content-length: 9"];
const OK: (u16, &str) = (200, "");

/// A writable endpoint whose key `a` holds `old`. Its bucket `other` is empty.
fn writable() -> Served {
    let served =
        Served::with(|fs| fs, |endpoint| endpoint.bucket("other", "mem://origin/other").allow_writes(true));
    served.put("a", "old");
    served
}

impl Served {
    /// What the origin holds now.
    async fn stored(&self, key: &str) -> Option<String> {
        self.fs.clear_caches();
        let answer = self.get(&format!("/data/{key}"), &[]).await;
        (answer.status != 404).then(|| answer.text().to_owned())
    }

    async fn refuses(&self, line: &str, headers: &[&str], body: &str, fault: (u16, &str)) {
        assert_eq!(
            self.send(line, headers, body.as_bytes()).await.fault(),
            fault,
            "{line} {headers:?} {body:.80}"
        );
        assert_eq!(self.stored("a").await.unwrap(), "old", "{line} {headers:?} {body:.80}");
    }

    async fn begin_upload(&self) -> String {
        let begun = self.send("POST /data/a?uploads", &["content-type: text/csv"], b"").await;
        format!("/data/a?uploadId={}", begun.all("UploadId")[0])
    }
}

fn parts(parts: &[(u32, &str)]) -> String {
    let part = |(number, etag): &(u32, &str)| {
        format!("<Part><ETag>{etag}</ETag><PartNumber>{number}</PartNumber></Part>")
    };
    format!(
        "<CompleteMultipartUpload>{}</CompleteMultipartUpload>",
        parts.iter().map(part).collect::<String>()
    )
}

#[tokio::test]
async fn a_put_is_seen_by_the_next_read_with_its_attributes() {
    let served = writable();
    assert_eq!(served.get("/data/a", &[]).await.text(), "old");
    let headers = [
        "content-type: text/csv",
        "content-encoding: gzip,aws-chunked",
        "x-amz-decoded-content-length: 3",
        "X-Amz-Meta-Who: me",
    ];
    let put = served
        .send("PUT /data/a?x-id=PutObject&x-amz-meta-via=url", &headers, b"3\r\nnew\r\n0\r\n\r\n")
        .await;
    let got = served.get("/data/a", &[]).await;
    assert_eq!((put.fault(), got.text(), got.header("etag")), (OK, "new", put.header("etag")));
    let names = ["content-type", "content-encoding", "x-amz-meta-who", "x-amz-meta-via"];
    assert_eq!(names.map(|name| got.header(name).unwrap()), ["text/csv", "gzip", "me", "url"]);

    assert_eq!(served.send("PUT /data/folder/", &[], b"").await.fault(), OK);
    assert_eq!(served.get("/data?list-type=2&delimiter=/", &[]).await.all("Prefix").last(), Some(&"folder/"));
}

#[tokio::test]
async fn headers_for_browsers_and_their_caches_are_kept() {
    let served = writable();
    let headers =
        ["cache-control: max-age=60", "expires: 0", "content-disposition: inline", "content-language: de"];
    assert_eq!(served.send("PUT /data/a", &headers, b"new").await.fault(), OK);
    let got = served.get("/data/a", &[]).await;
    let same = served.get("/data/a", &[&format!("if-none-match: {}", got.header("etag").unwrap())]).await;
    for (name, value) in headers.map(|header| header.split_once(": ").unwrap()) {
        assert_eq!(got.header(name), Some(value));
    }
    assert_eq!((same.status, same.header("cache-control")), (304, Some("max-age=60")));
}

#[tokio::test]
async fn a_put_obeys_its_condition() {
    let served = writable();
    for condition in ["if-none-match: *", "if-match: \"other\""] {
        served.refuses("PUT /data/a", &[condition], "new", (412, "PreconditionFailed")).await;
    }
    let made = served.send("PUT /data/b", &["if-none-match: *"], b"1").await;
    served.send("PUT /data/b", &[&format!("if-match: {}", made.header("etag").unwrap())], b"2").await;
    assert_eq!(served.stored("b").await.unwrap(), "2");
}

#[tokio::test]
async fn every_checksum_is_checked_in_a_header_or_a_trailer() {
    let served = writable();
    for (name, value) in CHECKSUMS {
        let (header, announced) = (format!("{name}: {value}"), format!("x-amz-trailer: {name}"));
        let chunked = format!("4\r\n1234\r\n5\r\n56789\r\n0\r\n{name}:{value}\r\n\r\n");
        for (headers, body) in
            [(&[header.as_str()][..], DIGITS), (&[CHUNKED[0], CHUNKED[1], &announced], &chunked)]
        {
            served.refuses("PUT /data/a", headers, &body.replace("1234", "4321"), (400, "BadDigest")).await;
            assert_eq!(served.send("PUT /data/b", headers, body.as_bytes()).await.header(name), Some(value));
            assert_eq!(served.stored("b").await.unwrap(), DIGITS);
        }
    }
    let sha256 = "x-amz-content-sha256: 15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225";
    for (header, code) in
        [(sha256, "XAmzContentSHA256Mismatch"), ("content-md5: JfnnlDI7RTiF9RgfG2JNCw==", "BadDigest")]
    {
        served.refuses("PUT /data/a", &[header], "987654321", (400, code)).await;
        served.refuses("PUT /data/a", &[header], "", (400, code)).await;
        assert_eq!(served.send("PUT /data/b", &[header], DIGITS.as_bytes()).await.fault(), OK);
    }
}

#[tokio::test]
async fn a_checksum_in_the_url_is_checked_unless_it_is_a_presigners_placeholder() {
    let served = writable();
    let line = "PUT /data/a?x-amz-checksum-crc32=y%2FQ5Jg%3D%3D";
    served.refuses(line, &[], "987654321", (400, "BadDigest")).await;
    for line in [line, "PUT /data/a?x-amz-checksum-crc32=AAAAAA%3D%3D&content-type=text%2Fcsv"] {
        assert_eq!(served.send(line, &[], DIGITS.as_bytes()).await.fault(), OK);
    }
    assert_eq!(served.get("/data/a", &[]).await.header("content-type"), Some("text/csv"));
}

#[tokio::test]
async fn a_malformed_or_cut_body_writes_nothing() {
    let served = writable();
    let announced = [CHUNKED[0], CHUNKED[1], "x-amz-trailer: x-amz-checksum-crc32"];
    for (headers, body, code) in [
        (&CHUNKED[..], "9\r\n123456789\r\n", "IncompleteBody"),
        (&CHUNKED, "8\r\n12345678\r\n0\r\n\r\n", "IncompleteBody"),
        (&CHUNKED, "a\r\n1234567890\r\n0\r\n\r\n", "IncompleteBody"),
        (&CHUNKED, "8\r\n123456789\r\n0\r\n\r\n", "InvalidRequest"),
        (&CHUNKED, "nine\r\n123456789\r\n0\r\n\r\n", "InvalidRequest"),
        (&CHUNKED, &"0".repeat(5000), "InvalidRequest"),
        (&CHUNKED, "9\r\n123456789\r\n0\r\nx-amz-checksum-crc32:y/Q5Jg==\r\n\r\n", "MalformedTrailerError"),
        (&announced, "9\r\n123456789\r\n0\r\n\r\n", "MalformedTrailerError"),
        (&["content-md5: AAAA"], DIGITS, "InvalidDigest"),
        (&["x-amz-content-sha256: STREAMING-OTHER"], DIGITS, "InvalidArgument"),
        (&["content-length: 6000000000"], "", "EntityTooLarge"),
    ] {
        served.refuses("PUT /data/a", headers, body, (400, code)).await;
    }
    served.refuses("PUT /data/a", &CHUNKED[..1], "0\r\n\r\n", (411, "MissingContentLength")).await;

    let mut cut = served.begin("PUT /data/a", &["content-length: 10"], b"12345").await;
    cut.shutdown().await.unwrap();
    assert_eq!(Answer::read(cut).await.fault(), (400, "IncompleteBody"));
    assert_eq!(served.stored("a").await.unwrap(), "old");
}

#[tokio::test]
async fn what_is_not_supported_is_never_taken_for_a_put_or_a_delete() {
    let (served, refused) = (writable(), (501, "NotImplemented"));
    for line in [
        "PUT /data/a?acl",
        "PUT /data/a?partNumber=1",
        "PUT /data/a?uploadId=1",
        "PUT /data/a?x-amz-server-side-encryption=AES256",
        "PUT /data?versioning",
        "PUT /new",
        "DELETE /data/a?tagging",
        "DELETE /data/a?versionId=1",
        "DELETE /data",
        "POST /data/a",
        "POST /data/a?delete",
        "PATCH /data/a",
    ] {
        served.refuses(line, &[], "", refused).await;
    }
    for header in [
        "x-amz-server-side-encryption-customer-key: a2V5",
        "x-amz-acl: public-read",
        "x-amz-tagging: a=b",
        "x-amz-object-lock-mode: COMPLIANCE",
        "x-amz-write-offset-bytes: 3",
        "x-amz-checksum-other: AAAA",
        "x-amz-copy-source: data/b?versionId=1",
        "content-range: bytes 0-2/9",
        "if-none-match: \"1\"",
    ] {
        served.refuses("PUT /data/a", &[header], "new", refused).await;
    }
    served.refuses("DELETE /data/a", &["if-match: \"1\""], "", refused).await;
    assert_eq!(served.send("PUT /data", &["x-amz-acl: private"], b"").await.fault(), OK);
}

#[tokio::test]
async fn an_upload_is_made_of_sent_and_copied_parts_in_any_order() {
    let served = writable();
    let upload = served.begin_upload().await;
    let source = ["x-amz-copy-source: /data/a", "x-amz-copy-source-range: bytes=1-2"];
    let copied = served.send(&format!("PUT {upload}&partNumber=7"), &source, b"").await;
    let sent = served.send(&format!("PUT {upload}&partNumber=2"), &[], b"bui").await;
    let (first, second) = ((2, sent.header("etag").unwrap()), (7, copied.all("ETag")[0]));

    let (part, complete) = (format!("PUT {upload}&partNumber=2"), format!("POST {upload}"));
    served.refuses(&part, &["x-amz-checksum-crc32: AAAAAA=="], "bad", (400, "BadDigest")).await;
    served
        .refuses(&part, &[source[0], "x-amz-copy-source-range: bytes=1-3"], "", (400, "InvalidArgument"))
        .await;
    served.refuses(&format!("PUT {upload}&partNumber=0"), &[], "x", (400, "InvalidArgument")).await;
    served.refuses(&complete, &[], &parts(&[second, first]), (400, "InvalidPartOrder")).await;
    served.refuses(&complete, &[], &parts(&[first, (8, second.1)]), (400, "InvalidPart")).await;
    served.refuses(&complete, &[], &parts(&[]), (400, "MalformedXML")).await;
    served.refuses(&complete, &["content-length: 5000000"], "", (400, "MaxMessageLengthExceeded")).await;

    let done = served.send(&complete, &[], parts(&[first, second]).as_bytes()).await;
    let got = served.get("/data/a", &[]).await;
    assert_eq!((got.text(), got.header("content-type")), ("build", Some("text/csv")));
    assert_eq!(done.all("ETag")[0].replace("&quot;", "\""), got.header("etag").unwrap());
}

#[tokio::test]
async fn a_completion_checks_the_size_and_checksum_of_the_whole() {
    // For the digits twice: the CRCs of all bytes, and the digests of the two digests.
    let wholes = [
        "S4N65A==",
        "qGxT9A==",
        "oyJKiIDYJOQ=",
        "Ilk+i6rfk6Ehj37eRD3mojUbITk=",
        "7BUeeAOE+48vhYy0Cw7HXBFHFesoFphl4nDVSo8wSho=-2",
    ];
    for ((name, digest), whole) in CHECKSUMS.into_iter().zip(wholes) {
        let (served, of_part) = (writable(), format!("{name}: {digest}"));
        let (upload, mut etags) = (served.begin_upload().await, Vec::new());
        for number in [1, 2] {
            let line = format!("PUT {upload}&partNumber={number}");
            etags.push(
                served.send(&line, &[&of_part], DIGITS.as_bytes()).await.header("etag").unwrap().to_owned(),
            );
        }
        let (complete, list) = (format!("POST {upload}"), parts(&[(1, &etags[0]), (2, &etags[1])]));
        served.refuses(&complete, &[&of_part], &list, (400, "BadDigest")).await;
        served.refuses(&complete, &["x-amz-mp-object-size: 17"], &list, (400, "InvalidRequest")).await;
        let claims = [&format!("{name}: {whole}"), "x-amz-mp-object-size: 18"];
        assert_eq!(served.send(&complete, &claims, list.as_bytes()).await.fault(), OK, "{name}");
        assert_eq!(served.stored("a").await.unwrap(), DIGITS.repeat(2));
    }
}

#[tokio::test]
async fn an_upload_that_is_aborted_or_loses_its_condition_changes_nothing() {
    let served = writable();
    let upload = served.begin_upload().await;
    let sent = served.send(&format!("PUT {upload}&partNumber=1"), &[], b"new").await;
    let (complete, list) = (format!("POST {upload}"), parts(&[(1, sent.header("etag").unwrap())]));
    served.refuses(&complete, &["if-none-match: *"], &list, (412, "PreconditionFailed")).await;

    let upload = served.begin_upload().await;
    assert_eq!(served.send(&format!("DELETE {upload}"), &[], b"").await.status, 204);
    served.refuses(&format!("PUT {upload}&partNumber=1"), &[], "x", (404, "NoSuchUpload")).await;
    served.refuses(&format!("POST {upload}"), &[], &list, (404, "NoSuchUpload")).await;
    served.refuses("DELETE /data/a?uploadId=", &[], "", (404, "NoSuchUpload")).await;
}

#[tokio::test]
async fn a_copy_keeps_or_replaces_metadata_and_obeys_conditions() {
    let (served, source) = (writable(), "x-amz-copy-source: other/b%20c+");
    let put = served.send("PUT /other/b%20c%2B", &["x-amz-meta-from: source"], b"new").await;
    let etag = put.header("etag").unwrap();
    let (same, other) =
        (format!("x-amz-copy-source-if-match: {etag}"), format!("x-amz-copy-source-if-none-match: {etag}"));
    for condition in ["x-amz-copy-source-if-match: \"other\"", &other, "if-none-match: *"] {
        served.refuses("PUT /data/a", &[source, condition], "", (412, "PreconditionFailed")).await;
    }
    for (from, fault) in [
        ("data/a", (400, "InvalidRequest")),
        ("data/missing", (404, "NoSuchKey")),
        ("missing/a", (404, "NoSuchBucket")),
        ("data/", (400, "InvalidArgument")),
        ("data/../other/b%20c+", (400, "InvalidArgument")),
    ] {
        served.refuses("PUT /data/a", &[&format!("x-amz-copy-source: {from}")], "", fault).await;
    }
    for condition in ["unrelated: header", &same] {
        for (directive, expected) in [("COPY", "source"), ("REPLACE", "request")] {
            let directive = format!("x-amz-metadata-directive: {directive}");
            served
                .send("PUT /data/a", &[source, condition, &directive, "x-amz-meta-from: request"], b"")
                .await;
            let got = served.get("/data/a", &[]).await;
            assert_eq!((got.text(), got.header("x-amz-meta-from")), ("new", Some(expected)));
        }
    }
}

#[tokio::test]
async fn deletes_report_each_key() {
    let served = writable();
    served.put(" b&", "x");
    let cut = "<Delete><Object><Key>a</Key></Object><Object/></Delete>";
    served.refuses("POST /data?delete", &[], cut, (400, "MalformedXML")).await;

    let list = "<Delete><Object><Key> b&amp;</Key></Object><Object><Key>missing</Key></Object>\
                <Object><Key>a</Key><VersionId>1</VersionId></Object>\
                <Object><Key>../a</Key></Object></Delete>";
    let loud = served.send("POST /data?delete", &[], list.as_bytes()).await;
    assert_eq!(loud.all("Key"), [" b&amp;", "missing", "a", "../a"]);
    assert_eq!(loud.all("Code"), ["NotImplemented", "InvalidArgument"]);
    let quiet = list.replace("<Delete>", "<Delete><Quiet>true</Quiet>");
    assert_eq!(served.send("POST /data?delete", &[], quiet.as_bytes()).await.all("Key"), ["a", "../a"]);
    assert_eq!((served.stored("%20b&").await, served.stored("a").await), (None, Some("old".into())));

    for _ in 0..2 {
        assert_eq!(served.send("DELETE /data/a", &[], b"").await.status, 204);
        assert_eq!(served.get("/data/a", &[]).await.status, 404);
    }
}
