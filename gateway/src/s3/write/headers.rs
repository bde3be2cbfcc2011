//! What a write's headers ask for, and which of them we must refuse.

use http::{HeaderMap, HeaderName, HeaderValue};
use tensorweir_filesystem::backend::Headers;
use tensorweir_filesystem::{Attributes, Condition, WriteOptions};

use super::operation::{Operation, is_amz};
use crate::s3::error::Fault;
use crate::s3::relay;
use crate::s3::request::Call;

/// The checksums of no bytes: CRC32 or CRC32C, CRC64NVME, SHA-1 and SHA-256.
const EMPTY_CHECKSUMS: [&str; 4] = [
    "AAAAAA==",
    "AAAAAAAAAAA=",
    "2jmj7l5rSw0yVb/vlWAYkK/YBwk=",
    "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=",
];

/// Presigners move headers into the URL. This moves them back.
pub(super) fn adopt_from_query(call: &mut Call) -> Result<(), Fault> {
    for (name, value) in call.query.iter().filter(|(name, _)| is_amz(name) || *name == "content-type") {
        let invalid = || Fault::invalid(format!("The parameter {name} is not a valid header."));
        let header = HeaderName::try_from(name).map_err(|_| invalid())?;
        // A presigner has not seen the body: unless given a checksum, SDKs put that of an empty one in the URL.
        let is_placeholder =
            header.as_str().starts_with("x-amz-checksum-") && EMPTY_CHECKSUMS.contains(&value);
        if !is_placeholder && !call.head.headers.contains_key(&header) {
            let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
            call.head.headers.try_insert(header, value).map_err(|_| invalid())?;
        }
    }
    Ok(())
}

/// A client that asks for encryption, a lock or a condition must not be told that it got one.
pub(super) fn refuse_unsupported(call: &Call, operation: Operation, is_s3: bool) -> Result<(), Fault> {
    let mut headers = call.head.headers.iter();
    let is_for_s3 = |name: &str| is_s3 && (is_relayed(name) || name == "x-amz-storage-class");
    match headers.find(|(name, value)| {
        !is_for_s3(name.as_str()) && !is_honoured(name.as_str(), value.as_bytes(), operation)
    }) {
        Some((name, _)) => Err(Fault::not_implemented(format_args!("This use of the header {name}"))),
        None => Ok(()),
    }
}

/// Not a key of the client's own: reads would need it, and the cache would give the object to those without.
fn is_relayed(name: &str) -> bool {
    name == "x-amz-tagging"
        || (name.starts_with("x-amz-server-side-encryption") && !name.contains("-customer-"))
}

/// The headers that give checksums, or ask for some to be made.
pub(super) fn checksums(headers: &HeaderMap) -> Headers {
    relay::from_header_map(headers, |name| {
        name.starts_with("x-amz-checksum-") || name == "x-amz-mp-object-size"
    })
}

fn is_honoured(name: &str, value: &[u8], operation: Operation) -> bool {
    use Operation::{CompleteUpload, Copy, CopyPart, Put};
    let Some(name) = name.strip_prefix("x-amz-") else {
        return match name {
            "if-match" | "if-none-match" => matches!(operation, Put | Copy | CompleteUpload),
            "if-unmodified-since" | "content-range" => false,
            _ => true,
        };
    };
    match name {
        "algorithm"
        | "credential"
        | "date"
        | "expires"
        | "security-token"
        | "signature"
        | "signedheaders"
        | "api-version"
        | "user-agent"
        | "request-payer"
        | "sdk-checksum-algorithm"
        | "content-sha256"
        | "decoded-content-length"
        | "trailer"
        | "mp-object-size"
        | "metadata-directive"
        | "tagging-directive" => true,
        "copy-source"
        | "copy-source-if-match"
        | "copy-source-if-none-match"
        | "copy-source-if-modified-since"
        | "copy-source-if-unmodified-since" => matches!(operation, Copy | CopyPart),
        "copy-source-range" => operation == CopyPart,
        // These are passed on. An ACL that opens an object to others is not for a client to grant with the
        // node's credentials, and only these values also hold in stores that have no such settings.
        "acl" => matches!(value, b"" | b"private" | b"bucket-owner-full-control"),
        "storage-class" => matches!(value, b"" | b"STANDARD"),
        // These values ask for what happens anyway.
        "bucket-object-lock-enabled" => value.eq_ignore_ascii_case(b"false"),
        "tagging" => value.is_empty(),
        _ => name.starts_with("meta-") || name.starts_with("checksum-"),
    }
}

pub(super) fn write_options(call: &Call) -> Result<WriteOptions, Fault> {
    let mut options = WriteOptions::default().attributes(attributes(call)?).condition(condition(call)?);
    options.acl = text(call, "x-amz-acl")?.filter(|value| !value.is_empty());
    options.storage_class = text(call, "x-amz-storage-class")?.filter(|value| !value.is_empty());
    options.s3_headers = relay::from_header_map(&call.head.headers, is_relayed);
    Ok(options)
}

fn attributes(call: &Call) -> Result<Attributes, Fault> {
    let mut attributes = Attributes::default();
    for (name, attribute) in [
        ("content-type", &mut attributes.content_type),
        ("content-disposition", &mut attributes.content_disposition),
        ("content-language", &mut attributes.content_language),
        ("cache-control", &mut attributes.cache_control),
        ("expires", &mut attributes.expires),
    ] {
        *attribute = text(call, name)?.filter(|value| !value.is_empty());
    }
    // `aws-chunked` describes the transfer, not the object.
    attributes.content_encoding = text(call, "content-encoding")?
        .map(|list| items(&list).filter(|coding| !is_aws_chunked(coding)).collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty());
    for name in call.head.headers.keys() {
        if let Some(key) = name.as_str().strip_prefix("x-amz-meta-") {
            attributes.user.insert(key.to_owned(), text(call, name.as_str())?.unwrap_or_default());
        }
    }
    Ok(attributes)
}

pub(super) fn condition(call: &Call) -> Result<Condition, Fault> {
    match (text(call, "if-match")?.as_deref(), text(call, "if-none-match")?.as_deref()) {
        (None, None) => Ok(Condition::Always),
        (None, Some("*")) => Ok(Condition::IfAbsent),
        (Some(etag), None) if etag != "*" && !etag.contains(',') => {
            Ok(Condition::IfMatch(etag.trim_matches('"').to_owned()))
        }
        _ => Err(Fault::not_implemented(
            "A condition other than `If-None-Match: *` or `If-Match` with one ETag",
        )),
    }
}

/// All values of a header, joined by commas. One that cannot be read is an error, never taken as absent.
pub(super) fn text(call: &Call, name: &str) -> Result<Option<String>, Fault> {
    let values = call.head.headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    let values: Result<Vec<_>, _> = values.collect();
    let values = values.map_err(|_| Fault::invalid(format!("The header {name} is not UTF-8.")))?;
    Ok((!values.is_empty()).then(|| values.join(",")))
}

/// The items of a list that is separated by commas.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn is_aws_chunked(coding: &str) -> bool {
    coding.eq_ignore_ascii_case("aws-chunked")
}
