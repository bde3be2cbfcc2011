//! What GCS and Azure do that MinIO and Azurite do not.

use std::sync::Mutex;

use futures::{StreamExt, stream};
use tensorweir_filesystem::backend::ListRequest;
use tensorweir_filesystem::{AzureConfig, Condition, ErrorKind, FileSystem, GcsConfig, WriteOptions};

use crate::mock::{Mock, reply, reply_without_length};
use crate::{BLOCK, builder, cat, names, noise};

const DATE: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

#[tokio::test]
async fn gcs_gives_stored_bytes_to_a_bearer_token() {
    let server = Mock::start(|head| {
        let headers = format!("ETag: \"abc\"\r\nLast-Modified: {DATE}\r\nx-goog-meta-owner: me\r\n");
        let size = 2 * BLOCK;
        let object = |key| {
            let time = "<LastModified>2024-01-01T00:00:00.000Z</LastModified>";
            format!(
                "<Contents><Key>{key}</Key><Generation>1</Generation>{time}<ETag>\"abc\"</ETag><Size>{size}</Size></Contents>"
            )
        };
        let listing = ["a//b", "a/../c", "packed"].map(object).concat();
        match (head.header("authorization"), head.target().contains('?'), head.header("accept-encoding")) {
            (Some("Bearer token"), true, None) => {
                reply(200, "", format!("<ListBucketResult>{listing}</ListBucketResult>").as_bytes())
            }
            (Some("Bearer token"), false, Some("gzip")) => {
                head.file(&format!("{headers}Content-Encoding: gzip\r\n"), &noise(size, 1))
            }
            (Some("Bearer token"), ..) => reply_without_length(200, &headers, b"unpacked"),
            _ => reply(401, "", b""),
        }
    });
    let fs = builder().gcs(GcsConfig::default().endpoint(&server.url).token("token")).build().unwrap();
    let listed = fs.list_recursive("gs://b").await.unwrap();
    let asked = fs.revalidate("gs://b/packed").await.unwrap();
    assert_eq!((&asked.etag, asked.size), (&listed[2].metadata.etag, listed[2].metadata.size));
    assert_eq!(asked.attributes.unwrap().user["owner"], "me");
    assert_eq!(names(Ok(listed), "gs://b/"), ["a/../c", "a//b", "packed"]);
    assert_eq!(cat(&fs, "gs://b/packed").await.unwrap(), noise(2 * BLOCK, 1));
}

#[tokio::test]
async fn azure_lists_encoded_names_from_any_start() {
    let server = Mock::start(|head| {
        let blob = |name| {
            let properties = format!(
                "<Last-Modified>{DATE}</Last-Modified><Etag>0x1</Etag><Content-Length>1</Content-Length><Content-Type />"
            );
            format!("<Blob>{name}<Properties>{properties}</Properties></Blob>")
        };
        let (names, next): (&[_], _) = match head.target().contains("marker=2") {
            false => (&["<Name>a</Name>"], "2"),
            true => {
                (&["<Name>b//c</Name>", "<Name Encoded=\"true\">c%EF%BF%BF</Name>", "<Name>d%20</Name>"], "")
            }
        };
        let blobs: String = names.iter().map(blob).collect();
        let xml = format!(
            "<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{next}</NextMarker></EnumerationResults>"
        );
        reply(if head.target().contains("sig=s") { 200 } else { 403 }, "", xml.as_bytes())
    });
    let fs =
        builder().azure(AzureConfig::default().endpoint(&server.url).sas_token("?sig=s")).build().unwrap();
    let all = ["a", "b//c", "c\u{ffff}", "d%20"];
    for (after, skipped) in [(None, 0), (Some("61"), 0), (Some("a"), 1), (Some("c"), 2), (Some("z"), 4)] {
        let (mut request, mut seen) = (ListRequest::new(""), Vec::new());
        (request.start_after, request.limit) = (after.map(str::to_owned), Some(2));
        loop {
            let page = fs.list_page("az://c", &request).await.unwrap();
            seen.extend(page.objects.into_iter().map(|(key, _)| key));
            request.token = page.next;
            if request.token.is_none() {
                break;
            }
        }
        assert_eq!(seen, all[skipped..], "{after:?}");
    }
}

#[tokio::test]
async fn missing_credentials_suggest_anonymous_access_which_signs_nothing() {
    let server = Mock::start(|head| head.file(&format!("ETag: \"1\"\r\nLast-Modified: {DATE}\r\n"), b"open"));
    let keyless = builder()
        .gcs(GcsConfig::default().endpoint(&server.url))
        .azure(AzureConfig::default().endpoint(&server.url));
    for url in ["gs://b/a", "az://c/a"] {
        let error = cat(&keyless.clone().build().unwrap(), url).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("--anonymous"), "{error}");
        assert_eq!(cat(&keyless.clone().anonymous(true).build().unwrap(), url).await.unwrap(), b"open");
    }
    assert!(server.heads().iter().all(|head| head.header("authorization").is_none()));
}

fn unsigned_gcs(server: &Mock) -> FileSystem {
    builder().gcs(GcsConfig::default().endpoint(&server.url)).anonymous(true).build().unwrap()
}

#[tokio::test]
async fn a_gzip_encoded_object_of_gcs_needs_no_content_length() {
    let server = Mock::start(|head| {
        let stored = "x-goog-stored-content-encoding: gzip\r\nx-goog-stored-content-length: 6\r\n";
        let packed = format!("{stored}ETag: \"1\"\r\nLast-Modified: {DATE}\r\nContent-Encoding: gzip\r\n");
        match (head.target(), head.header("range")) {
            ("/b/unpacked", _) => reply_without_length(200, stored, b"other bytes"),
            ("/b/ranged", Some(_)) => {
                reply_without_length(206, &format!("{packed}Content-Range: bytes 0-5/6\r\n"), b"packed")
            }
            _ => reply_without_length(200, &packed, b"packed"),
        }
    });
    let fs = unsigned_gcs(&server);
    for url in ["gs://b/ranged", "gs://b/whole"] {
        assert_eq!(cat(&fs, url).await.unwrap(), b"packed");
        assert_eq!(fs.revalidate(url).await.unwrap().size, 6);
    }
    let error = cat(&fs, "gs://b/unpacked").await.unwrap_err();
    assert!(error.to_string().contains("no-transform"), "{error}");
}

#[tokio::test]
async fn writes_to_gcs_may_be_unsigned() {
    let server = Mock::start(|_| reply(200, "ETag: \"1\"\r\n", b""));
    let fs = unsigned_gcs(&server);
    fs.put_object("gs://b/a", 0, stream::empty().boxed(), Default::default()).await.unwrap();
    fs.delete_object("gs://b/a").await.unwrap();
    assert_eq!(requests(&server), ["PUT /b/a", "DELETE /b/a"]);
    assert!(server.heads().iter().all(|head| head.header("authorization").is_none()));
}

#[tokio::test]
async fn a_condition_goes_to_gcs_as_a_generation() {
    let server = Mock::start(|head| match (head.method(), head.header("x-goog-if-generation-match")) {
        ("HEAD", _) => reply(200, "ETag: \"old\"\r\nx-goog-generation: 7\r\n", b""),
        (_, Some("7")) => reply(200, "ETag: \"new\"\r\n", b""),
        (_, Some("0")) => reply(412, "", b""),
        _ => reply(400, "", b""),
    });
    for (condition, outcome) in [
        (Condition::IfMatch("old".into()), Ok(Some("new".to_owned()))),
        (Condition::IfMatch("older".into()), Err(ErrorKind::Changed)),
        (Condition::IfAbsent, Err(ErrorKind::AlreadyExists)),
    ] {
        let (fs, options) = (unsigned_gcs(&server), WriteOptions::default().condition(condition));
        let put = fs.put_object("gs://b/a", 0, stream::empty().boxed(), options).await;
        assert_eq!(put.map(|written| written.etag).map_err(|error| error.kind()), outcome);
    }
}

/// Stored caches know their files by these names.
#[test]
fn buckets_keep_their_namespaces() {
    let fs = builder().azure(AzureConfig::default().account("a")).anonymous(true).build().unwrap();
    assert_eq!(fs.server_url("gs://b/a").unwrap(), "https://storage.googleapis.com/b");
    assert_eq!(fs.server_url("az://c/a").unwrap(), "https://a.blob.core.windows.net/c");
}

fn azure(server: &Mock) -> FileSystem {
    builder().azure(AzureConfig::default().endpoint(&server.url).sas_token("sig=s")).build().unwrap()
}

/// Gives each reply once.
fn scripted(replies: Vec<Vec<u8>>) -> Mock {
    let replies = Mutex::new(replies.into_iter());
    Mock::start(move |_| replies.lock().unwrap().next().unwrap_or_else(|| refusal(400, "Unexpected")))
}

fn refusal(status: u16, code: &str) -> Vec<u8> {
    reply(status, &format!("x-ms-error-code: {code}\r\n"), b"")
}

fn resource(kind: &str) -> Vec<u8> {
    reply(200, &format!("ETag: \"1\"\r\nLast-Modified: {DATE}\r\nx-ms-resource-type: {kind}\r\n"), b"")
}

fn requests(server: &Mock) -> Vec<String> {
    let heads = server.heads();
    heads
        .iter()
        .map(|head| format!("{} {}", head.method(), head.target().split('?').next().unwrap()))
        .collect()
}

#[tokio::test]
async fn a_deletion_on_azure_is_retried_or_says_why_not() {
    for (replies, outcome) in [
        (vec![refusal(503, "ServerBusy"), refusal(500, "OperationTimedOut"), reply(202, "", b"")], Ok(())),
        (vec![refusal(404, "BlobNotFound")], Ok(())),
        (vec![refusal(404, "ContainerNotFound")], Err(ErrorKind::NotFound)),
        (vec![refusal(403, "AuthorizationPermissionMismatch")], Err(ErrorKind::Denied)),
        (vec![refusal(412, "LeaseIdMissing")], Err(ErrorKind::FailedPrecondition)),
        (vec![refusal(409, "SnapshotsPresent")], Err(ErrorKind::FailedPrecondition)),
    ] {
        let (count, server) = (replies.len(), scripted(replies));
        assert_eq!(
            azure(&server).delete_object("az://c/a %//b").await.map_err(|error| error.kind()),
            outcome
        );
        assert_eq!(requests(&server), vec!["DELETE /c/a%20%25//b"; count]);
    }
}

#[tokio::test]
async fn blocks_that_are_gone_after_a_lost_reply_may_have_been_joined() {
    let from_a_proxy = reply(503, "", b"upstream reset");
    for (first, is_in_doubt) in
        [(Vec::new(), true), (from_a_proxy, true), (refusal(503, "ServerBusy"), false)]
    {
        let fs = azure(&scripted(vec![first, refusal(400, "InvalidBlockList")]));
        let id = fs.begin_upload("az://c/a", Default::default()).await.unwrap();
        let error =
            fs.complete_upload("az://c/a", &id, &[(1, "1".into())], Condition::Always).await.unwrap_err();
        let says_so =
            error.kind() == ErrorKind::Unavailable && error.to_string().contains("may have succeeded");
        assert_eq!(says_so, is_in_doubt, "{error}");
    }
}

#[tokio::test]
async fn a_hierarchical_namespace_has_empty_folders() {
    let server = scripted(vec![reply(201, "ETag: \"1\"\r\n", b""), resource("directory")]);
    let fs = azure(&server);
    fs.put_object("az://c/a/", 0, stream::empty().boxed(), Default::default()).await.unwrap();
    assert_eq!(server.heads()[0].header("x-ms-meta-hdi_isfolder"), Some("true"));
    assert!(fs.is_dir("az://c/a").await.unwrap());

    let all = ["DELETE /c/a/", "HEAD /c/a", "DELETE /c/a"];
    for (kind, last, count) in [("directory", 202, 3), ("directory", 409, 3), ("file", 202, 2)] {
        let server = scripted(vec![refusal(400, "InvalidUri"), resource(kind), reply(last, "", b"")]);
        azure(&server).delete_object("az://c/a/").await.unwrap();
        assert_eq!(requests(&server), all[..count]);
    }
}

#[tokio::test]
async fn a_hierarchical_namespace_is_paged_in_its_own_order() {
    const ALL: [&str; 5] = ["a/1", "a/2", "a-b/1", "a.txt", "a0"];
    let server = Mock::start(|_| {
        let blob = |name| {
            format!(
                "<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Content-Type />\
                 <Content-Length>1</Content-Length><ResourceType>file</ResourceType></Properties></Blob>"
            )
        };
        let blobs = ALL.map(blob).concat();
        reply(200, "", format!("<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>").as_bytes())
    });
    let (fs, mut request, mut seen) = (azure(&server), ListRequest::new(""), Vec::new());
    (request.start_after, request.limit) = (Some(ALL[0].to_owned()), Some(1));
    for _ in 1..ALL.len() {
        let page = fs.list_page("az://c", &request).await.unwrap();
        seen.extend(page.objects.into_iter().map(|(key, _)| key));
        request.token = page.next;
    }
    assert_eq!(seen, ALL[1..]);
    assert_eq!(request.token, None);
}
