//! The one spelling of a request that client and server both sign.

use std::borrow::Cow;

use aws_lc_rs::digest::{self, Digest, SHA256};
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};

use super::claim::Claim;
use crate::s3::buckets::IN_KEY;
use crate::s3::request::Call;

const IN_QUERY: &AsciiSet = &IN_KEY.add(b'/');

/// A path with exactly the escapes that S3 prescribes. Dots and doubled slashes are part of the key.
pub(super) fn path(sent: &str) -> String {
    percent_encode(&Cow::from(percent_decode_str(sent)), IN_KEY).to_string()
}

/// The SHA-256 of the canonical request.
pub(super) fn digest(call: &Call, claim: &Claim<'_>, path: &str) -> Digest {
    let mut text = Vec::with_capacity(512);
    for line in [call.head.method.as_str(), path, &query(call)] {
        text.extend_from_slice(line.as_bytes());
        text.push(b'\n');
    }
    for name in claim.headers.split(';') {
        text.extend_from_slice(name.as_bytes());
        text.push(b':');
        for (index, value) in call.head.headers.get_all(name).iter().enumerate() {
            text.extend((index > 0).then_some(b','));
            let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            for (index, word) in words.enumerate() {
                text.extend((index > 0).then_some(b' '));
                text.extend_from_slice(word);
            }
        }
        text.push(b'\n');
    }
    for line in [claim.headers, claim.payload] {
        text.push(b'\n');
        text.extend_from_slice(line.as_bytes());
    }
    digest::digest(&SHA256, &text)
}

fn query(call: &Call) -> String {
    let encode = |text: &str| percent_encode(text.as_bytes(), IN_QUERY).to_string();
    let signed = call.query.iter().filter(|(name, _)| *name != "X-Amz-Signature");
    let mut pairs: Vec<_> = signed.map(|(name, value)| [encode(name), encode(value)]).collect();
    pairs.sort_unstable();
    pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
}
