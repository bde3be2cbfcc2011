//! The digests that a client declares for a body, in headers or trailers.

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512};
use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm::{Crc32Iscsi, Crc32IsoHdlc, Crc64Nvme};
use http::{HeaderMap, HeaderName, HeaderValue};
use md5::{Digest, Md5};

use super::bad;
use super::headers::{items, text};
use crate::s3::error::Fault;
use crate::s3::request::Call;

const PREFIX: &str = "x-amz-checksum-";
const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// What a request's `x-amz-checksum-*` headers describe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Body,
    /// The object that the body's list of parts will make.
    Object,
}

/// Every check that a body has to pass.
pub(super) struct Checksums(Vec<Check>);

struct Check {
    name: String,
    hasher: Hasher,
    /// `None` until its trailer comes.
    expected: Option<Vec<u8>>,
}

impl Checksums {
    pub(super) fn of(call: &Call, subject: Subject) -> Result<Self, Fault> {
        let mut checks: Vec<Check> = Vec::new();
        for (name, value) in &call.head.headers {
            let name = name.as_str();
            let is_digest = match name.strip_prefix(PREFIX) {
                Some(algorithm) => {
                    subject == Subject::Body && !matches!(algorithm, "algorithm" | "mode" | "type")
                }
                None if name == PAYLOAD_HASH => !is_unhashed(value.as_bytes()),
                None => name == "content-md5",
            };
            if is_digest {
                add(&mut checks, name)?.expect_value(value.as_bytes())?;
            }
        }
        for name in items(&text(call, "x-amz-trailer")?.unwrap_or_default()) {
            add(&mut checks, &name.to_ascii_lowercase())?;
        }
        Ok(Self(checks))
    }

    pub(super) fn update(&mut self, data: &[u8]) {
        self.0.iter_mut().for_each(|check| check.hasher.update(data));
    }

    /// Checks the whole body, and gives the checksums that S3 repeats in its reply.
    pub(super) fn finish(mut self, trailers: &[(String, String)]) -> Result<HeaderMap, Fault> {
        let malformed = |why| bad("MalformedTrailerError", why);
        for (name, value) in trailers {
            let check = self.0.iter_mut().find(|check| check.name == *name && check.expected.is_none());
            let check = check.ok_or_else(|| malformed(format!("x-amz-trailer does not announce {name}.")))?;
            check.expect_value(value.as_bytes())?;
        }
        let mut passed = HeaderMap::new();
        for Check { name, hasher, expected } in self.0 {
            let expected = expected.ok_or_else(|| malformed(format!("The trailer {name} did not come.")))?;
            if hasher.finish() != expected {
                let code = if name == PAYLOAD_HASH { "XAmzContentSHA256Mismatch" } else { "BadDigest" };
                return Err(bad(code, format!("The body does not match its {name}. Nothing was changed.")));
            }
            if name.starts_with(PREFIX) {
                let value = HeaderValue::try_from(BASE64_STANDARD.encode(expected));
                passed.extend(HeaderName::try_from(name).ok().zip(value.ok()));
            }
        }
        Ok(passed)
    }
}

/// The `x-amz-checksum-*` headers that name an algorithm which we know.
pub(super) fn algorithms(headers: &HeaderMap) -> impl Iterator<Item = (&str, &[u8])> {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    headers.filter(|(name, _)| name.starts_with(PREFIX) && Hasher::named(name).is_some())
}

/// The checksums that an object has whose parts have these digests and lengths: the digest of their digests
/// and, with a CRC, that of all the bytes.
pub(super) fn of_parts(header: &str, parts: &[(&[u8], u64)]) -> Vec<Vec<u8>> {
    let Some(mut hasher) = Hasher::named(header) else { return Vec::new() };
    let mut checksums = Vec::new();
    if let Hasher::Crc { algorithm, size, .. } = hasher {
        let number = |digest: &[u8]| digest.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let whole = parts.iter().filter(|(_, length)| *length > 0).fold(0, |whole, &(digest, length)| {
            crc_fast::checksum_combine(algorithm, whole, number(digest), length)
        });
        checksums.push(whole.to_be_bytes()[8 - size..].to_vec());
    }
    parts.iter().for_each(|(digest, _)| hasher.update(digest));
    checksums.push(hasher.finish());
    checksums
}

/// Whether a value of `x-amz-content-sha256` is one of the words that stand in for a hash.
fn is_unhashed(value: &[u8]) -> bool {
    matches!(
        value,
        b"UNSIGNED-PAYLOAD"
            | b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"
            | b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
            | b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"
    )
}

/// Refusing repeats bounds the work that each byte costs.
fn add<'a>(checks: &'a mut Vec<Check>, name: &str) -> Result<&'a mut Check, Fault> {
    if checks.iter().any(|check| check.name == name) {
        return Err(bad("InvalidRequest", format!("{name} is given twice.")));
    }
    let hasher =
        Hasher::named(name).ok_or_else(|| Fault::not_implemented(format_args!("The checksum {name}")))?;
    Ok(checks.push_mut(Check { name: name.to_owned(), hasher, expected: None }))
}

impl Check {
    fn expect_value(&mut self, value: &[u8]) -> Result<(), Fault> {
        let (digest, code) = match self.name.as_str() {
            PAYLOAD_HASH => (hex::decode(value).ok(), "InvalidArgument"),
            "content-md5" => (BASE64_STANDARD.decode(value).ok(), "InvalidDigest"),
            _ => (BASE64_STANDARD.decode(value).ok(), "InvalidRequest"),
        };
        let digest = digest.filter(|digest| digest.len() == self.hasher.size());
        self.expected =
            Some(digest.ok_or_else(|| bad(code, format!("The value of {} is invalid.", self.name)))?);
        Ok(())
    }
}

enum Hasher {
    Crc { algorithm: crc_fast::CrcAlgorithm, state: Box<crc_fast::Digest>, size: usize },
    Md5(Md5),
    Sha(digest::Context),
}

impl Hasher {
    fn named(header: &str) -> Option<Self> {
        let crc = |algorithm, size| Self::Crc {
            algorithm,
            state: Box::new(crc_fast::Digest::new(algorithm)),
            size,
        };
        let sha = |algorithm| Self::Sha(digest::Context::new(algorithm));
        Some(match header {
            "x-amz-checksum-crc32" => crc(Crc32IsoHdlc, 4),
            "x-amz-checksum-crc32c" => crc(Crc32Iscsi, 4),
            "x-amz-checksum-crc64nvme" => crc(Crc64Nvme, 8),
            "x-amz-checksum-md5" | "content-md5" => Self::Md5(Md5::new()),
            "x-amz-checksum-sha1" => sha(&SHA1_FOR_LEGACY_USE_ONLY),
            "x-amz-checksum-sha256" | PAYLOAD_HASH => sha(&SHA256),
            "x-amz-checksum-sha512" => sha(&SHA512),
            _ => return None,
        })
    }

    fn size(&self) -> usize {
        match self {
            Self::Crc { size, .. } => *size,
            Self::Md5(_) => Md5::output_size(),
            Self::Sha(state) => state.algorithm().output_len(),
        }
    }

    fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc { state, .. } => crc_fast::Digest::update(state, data),
            Self::Md5(state) => state.update(data),
            Self::Sha(state) => state.update(data),
        }
    }

    fn finish(self) -> Vec<u8> {
        match self {
            Self::Crc { state, size, .. } => {
                crc_fast::Digest::finalize(&state).to_be_bytes()[8 - size..].to_vec()
            }
            Self::Md5(state) => state.finalize().to_vec(),
            Self::Sha(state) => state.finish().as_ref().to_vec(),
        }
    }
}
