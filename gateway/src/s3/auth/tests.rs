//! The requests and signatures here are the worked examples of the Amazon S3 API reference.

use super::*;

const ACCESS: &str = "AKIAIOSFODNN7EXAMPLE";
const SECRET: &str = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY";
const HOST: &str = "host: examplebucket.s3.amazonaws.com";
const NO_BODY: &str =
    "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
const PRESIGNED: &str = "GET /test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256\
    &X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20130524%2Fus-east-1%2Fs3%2Faws4_request\
    &X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host\
    &X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404";

/// A request from its first line and its headers, one a line.
pub(crate) fn call(line: &str, headers: &str) -> Call {
    let (method, target) = line.split_once(' ').unwrap();
    let headers = headers.lines().map(|header| header.split_once(": ").unwrap());
    let request =
        headers.fold(http::Request::builder(), |request, (name, value)| request.header(name, value));
    Call::parse(request.method(method).uri(target).body(()).unwrap().into_parts().0, None).unwrap()
}

/// `headers` and the examples' date, with an `Authorization` header that lists them all.
pub(crate) fn signed(headers: &[&str], signature: &str) -> String {
    let headers = [headers, &["x-amz-date: 20130524T000000Z"]].concat();
    let mut names: Vec<_> = headers.iter().map(|header| header.split_once(':').unwrap().0).collect();
    names.sort_unstable();
    format!(
        "{}\nauthorization: AWS4-HMAC-SHA256 Credential={ACCESS}/20130524/us-east-1/s3/aws4_request,\
         SignedHeaders={}, Signature={signature}",
        headers.join("\n"),
        names.join(";")
    )
}

/// Checks a request `seconds` after the examples were signed.
pub(crate) fn verify_at(seconds: i64, line: &str, headers: &str) -> Result<Verified, Fault> {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs((1_369_353_600 + seconds).cast_unsigned());
    verify(Some(&Keys::new(ACCESS, SECRET)), &call(line, headers), now)
}

fn code(seconds: i64, line: &str, headers: &str) -> &'static str {
    verify_at(seconds, line, headers).map_or_else(|fault| fault.code, |_| "OK")
}

fn get_object() -> String {
    let signature = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
    signed(&[HOST, NO_BODY, "range: bytes=0-9"], signature)
}

#[test]
fn the_examples_pass_however_they_are_spelt() {
    let put = [
        HOST,
        "date: Fri,  24 May 2013 00:00:00 GMT",
        "x-amz-storage-class: REDUCED_REDUNDANCY",
        "x-amz-content-sha256: 44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072",
    ];
    let put = signed(&put, "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
    let lifecycle =
        signed(&[HOST, NO_BODY], "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
    let list = signed(&[HOST, NO_BODY], "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    for (line, headers) in [
        ("GET /test.txt", get_object().as_str()),
        ("PUT /test%24file.text", &put),
        ("PUT /test$file%2etext", &put),
        ("GET /?lifecycle", &lifecycle),
        ("GET /?max-keys=2&prefix=J", &list),
        ("GET /?prefix=%4a&max-keys=2", &list),
        (PRESIGNED, HOST),
    ] {
        assert_eq!(code(0, line, headers), "OK", "{line}");
    }
}

#[test]
fn a_changed_request_is_refused_with_the_cause() {
    for line in ["DELETE /test.txt", "GET /other.txt", "GET /test.txt?acl", "GET //test.txt"] {
        assert_eq!(code(0, line, &get_object()), "SignatureDoesNotMatch", "{line}");
    }
    for (from, to, expected) in [
        ("0-9", "0-8", "SignatureDoesNotMatch"),
        ("us-east-1", "eu-west-1", "SignatureDoesNotMatch"),
        ("db41", "db40", "SignatureDoesNotMatch"),
        ("db41", "", "SignatureDoesNotMatch"),
        ("AKIA", "a/b", "InvalidAccessKeyId"),
        ("/s3/", "/sqs/", "AuthorizationHeaderMalformed"),
        ("/20130524/", "/20130523/", "AuthorizationHeaderMalformed"),
        ("Signature=", "", "AuthorizationHeaderMalformed"),
        ("HMAC", "ECDSA-P256", "AuthorizationHeaderMalformed"),
        ("AWS4-HMAC-SHA256", "AWS", "InvalidRequest"),
        ("x-amz-content-sha256: ", "other: ", "InvalidRequest"),
        ("T000000Z", "", "AccessDenied"),
        ("=host;", "=", "AccessDenied"),
        ("=host;", "=host;host;", "AccessDenied"),
        ("range: ", "x-amz-copy-source: b/k\nrange: ", "AccessDenied"),
        ("authorization: ", "other: ", "AccessDenied"),
    ] {
        assert_eq!(code(0, "GET /test.txt", &get_object().replace(from, to)), expected, "{from} -> {to}");
    }
}

#[test]
fn a_presigned_url_grants_only_what_was_signed() {
    for (from, to, expected) in [
        ("GET", "PUT", "SignatureDoesNotMatch"),
        ("86400", "86401", "SignatureDoesNotMatch"),
        ("?", "?x-amz-copy-source=b/k&", "SignatureDoesNotMatch"),
        ("86400", "604801", "AuthorizationQueryParametersError"),
        ("X-Amz-Signature", "other", "AuthorizationQueryParametersError"),
        ("X-Amz-Algorithm", "AWSAccessKeyId", "InvalidRequest"),
    ] {
        assert_eq!(code(0, &PRESIGNED.replace(from, to), HOST), expected, "{from} -> {to}");
    }
    assert_eq!(code(0, PRESIGNED, &format!("{HOST}\nx-amz-copy-source: b/k")), "AccessDenied");
    assert_eq!(code(0, PRESIGNED, &get_object()), "InvalidArgument");
}

#[test]
fn a_signature_holds_only_for_its_time() {
    let header = [-901, -900, 900, 901].map(|seconds| code(seconds, "GET /test.txt", &get_object()));
    assert_eq!(header, ["RequestTimeTooSkewed", "OK", "OK", "RequestTimeTooSkewed"]);
    let presigned = [-901, -900, 86_400, 86_401].map(|seconds| code(seconds, PRESIGNED, HOST));
    assert_eq!(presigned, ["AccessDenied", "OK", "OK", "AccessDenied"]);
}
