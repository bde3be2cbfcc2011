//! Which operation a request names.

use crate::s3::error::Fault;
use crate::s3::request::Call;

/// Parameters that select nothing: the SDKs' label, and a version 2 signature, ignored without keys.
const INERT: [&str; 5] = ["x-id", "AWSAccessKeyId", "Expires", "Signature", "content-type"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    CreateBucket,
    Put,
    Copy,
    Delete,
    DeleteMany,
    BeginUpload,
    UploadPart,
    CopyPart,
    CompleteUpload,
    AbortUpload,
    PutTags,
    DeleteTags,
}

impl Operation {
    /// Only exact matches count: `PUT ?acl` taken for a put would replace the object with its ACL.
    pub(super) fn of(call: &Call) -> Result<Self, Fault> {
        let names = call.query.iter().map(|(name, _)| name);
        let mut names: Vec<&str> = names.filter(|name| !INERT.contains(name) && !is_amz(name)).collect();
        names.sort_unstable();
        let (method, has_key) = (call.head.method.as_str(), !call.key.is_empty());
        let copies = call.head.headers.contains_key("x-amz-copy-source");
        Ok(match (method, has_key, names.as_slice(), copies) {
            ("PUT", false, [], false) => Self::CreateBucket,
            ("POST", false, ["delete"], false) => Self::DeleteMany,
            ("PUT", true, [], false) => Self::Put,
            ("PUT", true, [], true) => Self::Copy,
            ("DELETE", true, [], false) => Self::Delete,
            ("POST", true, ["uploads"], false) => Self::BeginUpload,
            ("PUT", true, ["partNumber", "uploadId"], false) => Self::UploadPart,
            ("PUT", true, ["partNumber", "uploadId"], true) => Self::CopyPart,
            ("POST", true, ["uploadId"], false) => Self::CompleteUpload,
            ("DELETE", true, ["uploadId"], false) => Self::AbortUpload,
            ("PUT", true, ["tagging"] | ["tagging", "versionId"], false) => Self::PutTags,
            ("DELETE", true, ["tagging"] | ["tagging", "versionId"], false) => Self::DeleteTags,
            _ => {
                let target = if has_key { "an object" } else { "a bucket" };
                let query = if names.is_empty() { String::new() } else { format!(" ?{}", names.join("&")) };
                return Err(Fault::not_implemented(format_args!("{method}{query} on {target}")));
            }
        })
    }
}

/// Whether a query parameter is part of a signature or stands for a header.
pub(super) fn is_amz(name: &str) -> bool {
    name.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("x-amz-"))
}
