//! What must hold for any request. `scripts/fuzz` and a seeded test supply the inputs.

use std::time::{Duration, SystemTime};

use super::auth::{self, Keys};
use super::range::ByteRange;
use super::request::Call;

/// Requests to start from. The first is signed by the worked example of the Amazon S3 API reference.
pub const SAMPLES: [&str; 4] = [
    "GET /test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256\
     &X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20130524%2Fus-east-1%2Fs3%2Faws4_request\
     &X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host\
     &X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404\n\
     host:examplebucket.s3.amazonaws.com\nrange:bytes=2-9\n\n",
    "GET /b/a%20b?list-type=2&prefix=a+b\nhost:h\nrange:bytes=-5\ndate:Fri, 24 May 2013 00:00:00 GMT\n\
     x-amz-content-sha256:UNSIGNED-PAYLOAD\nauthorization:AWS4-HMAC-SHA256 \
     Credential=AKIAIOSFODNN7EXAMPLE/20130524/r/s3/aws4_request,SignedHeaders=date;host,Signature=00\n\n",
    "PUT /b/k\n\n3;chunk-signature=00\r\nabc\r\n0\r\nx-amz-checksum-crc32:NSRBwg==\r\n\r\n",
    "POST /b?delete\n\n<?xml version=\"1.0\"?><Delete><Object><Key>a&amp;&#98;<![CDATA[<]]></Key></Object></Delete>",
];

/// Takes a method and target, headers one a line, an empty line and a body.
pub fn requests(input: &[u8]) {
    let end = input.windows(2).position(|pair| pair == b"\n\n").unwrap_or(input.len());
    let chain = parse(&input[..end]).and_then(|call| {
        call.header("range").into_iter().for_each(range);
        let verified = verify(&call)?;
        assert_eq!((call.head.method.as_str(), &*call.bucket, &*call.key), ("GET", "test.txt", ""));
        verified.chain
    });
    super::write::fuzz::body(input.get(end + 2..).unwrap_or_default(), chain);
}

fn parse(head: &[u8]) -> Option<Call> {
    let mut lines = str::from_utf8(head).ok()?.lines();
    let (method, target) = lines.next()?.split_once(' ')?;
    let mut request = http::Request::builder().method(method).uri(target);
    for (name, value) in lines.filter_map(|line| line.split_once(':')) {
        request = request.header(name, value);
    }
    Call::parse(request.body(()).ok()?.into_parts().0, None).ok()
}

fn verify(call: &Call) -> Option<auth::Verified> {
    let keys = Keys::new("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_369_353_600);
    auth::verify(Some(&keys), call, now).map_err(|fault| drop(fault.into_reply())).ok()
}

/// Compares with asking of each byte whether it is meant.
fn range(header: &str) {
    let Some(range) = ByteRange::parse(header) else { return };
    for size in [0, 1, 12] {
        let meant = (0..size).filter(|at| match range {
            ByteRange::Span { first, last } => (first..=last).contains(at),
            ByteRange::Suffix(length) => size - at <= length,
        });
        assert!(meant.eq(range.within(size).unwrap_or_default()));
    }
}

#[test]
fn a_changed_request_is_refused_or_means_what_was_signed() {
    assert!(verify(&parse(SAMPLES[0].as_bytes()).unwrap()).is_some());
    let mut rng = fastrand::Rng::with_seed(1);
    for sample in SAMPLES.iter().cycle().take(4000) {
        let mut input = sample.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, from) = (rng.usize(..input.len()), rng.usize(..sample.len()));
            input.splice(at..at + rng.usize(..2), sample.bytes().skip(from).take(rng.usize(..4)));
        }
        requests(&input);
    }
}
