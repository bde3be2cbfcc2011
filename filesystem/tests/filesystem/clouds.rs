//! What GCS and Azure do that MinIO and Azurite do not.

use tensorweir_filesystem::backend::ListRequest;
use tensorweir_filesystem::{AzureConfig, ErrorKind, GcsConfig};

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
    // "61" is "a" in hex.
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
