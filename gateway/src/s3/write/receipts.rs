//! What was checked of each part, from which the size and checksum of the whole object follow.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;

use super::bad;
use super::checksums::{algorithms, of_parts};
use super::headers::text;
use crate::s3::error::Fault;
use crate::s3::request::Call;

/// Ten uploads of the most parts. Beyond it, the upload that has been idle longest is forgotten.
const MAX_RECEIPTS: usize = 100_000;
const MAX_UPLOADS: usize = 1000;

/// The unfinished uploads that came this way, the most recently used last.
#[derive(Debug, Default)]
pub(in crate::s3) struct Receipts(Mutex<Vec<Upload>>);

#[derive(Debug)]
struct Upload {
    id: String,
    parts: BTreeMap<u32, Receipt>,
}

#[derive(Debug)]
pub(super) struct Receipt {
    etag: String,
    length: u64,
    /// The digests that the part matched, each with the name of its header.
    digests: Vec<(String, Vec<u8>)>,
}

impl Receipt {
    pub(super) fn new(etag: &str, length: u64, checksums: &HeaderMap) -> Self {
        let digests = algorithms(checksums)
            .filter_map(|(name, value)| Some((name.to_owned(), BASE64_STANDARD.decode(value).ok()?)));
        Self { etag: etag.to_owned(), length, digests: digests.collect() }
    }

    fn digest(&self, header: &str) -> Option<(&[u8], u64)> {
        self.digests.iter().find(|(name, _)| name == header).map(|(_, digest)| (&digest[..], self.length))
    }
}

impl Receipts {
    pub(super) fn note(&self, id: &str, number: u32, receipt: Receipt) {
        let mut uploads = self.uploads();
        let mut upload = match uploads.iter().rposition(|upload| upload.id == id) {
            Some(at) => uploads.remove(at),
            None => Upload { id: id.to_owned(), parts: BTreeMap::new() },
        };
        upload.parts.insert(number, receipt);
        uploads.push(upload);
        let receipts = |uploads: &[Upload]| uploads.iter().map(|upload| upload.parts.len()).sum::<usize>();
        while uploads.len() > MAX_UPLOADS || receipts(&uploads) > MAX_RECEIPTS {
            uploads.remove(0);
        }
    }

    pub(super) fn forget(&self, id: &str) {
        self.uploads().retain(|upload| upload.id != id);
    }

    /// Compares what a completion says of the object with its parts, as far as those are known here.
    pub(super) fn check(&self, call: &Call, id: &str, parts: &[(u32, String)]) -> Result<(), Fault> {
        let uploads = self.uploads();
        let Some(upload) = uploads.iter().find(|upload| upload.id == id) else { return Ok(()) };
        let receipt = |(number, etag): &(u32, String)| upload.parts.get(number).filter(|it| it.etag == *etag);
        let Some(receipts) = parts.iter().map(receipt).collect::<Option<Vec<_>>>() else { return Ok(()) };

        let size: u64 = receipts.iter().map(|receipt| receipt.length).sum();
        if text(call, "x-amz-mp-object-size")?.is_some_and(|claimed| claimed.parse() != Ok(size)) {
            let message = format!("The parts hold {size} bytes, which is not x-amz-mp-object-size.");
            return Err(bad("InvalidRequest", message));
        }
        for (name, value) in algorithms(&call.head.headers) {
            let digests: Option<Vec<_>> = receipts.iter().map(|receipt| receipt.digest(name)).collect();
            let Some(digests) = digests else { continue };
            // A checksum of checksums may end in the number of parts.
            let claimed = value.strip_suffix(format!("-{}", parts.len()).as_bytes()).unwrap_or(value);
            if !BASE64_STANDARD
                .decode(claimed)
                .is_ok_and(|claimed| of_parts(name, &digests).contains(&claimed))
            {
                return Err(bad("BadDigest", format!("The parts do not match {name}. Nothing was changed.")));
            }
        }
        Ok(())
    }

    fn uploads(&self) -> MutexGuard<'_, Vec<Upload>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upload_that_was_idle_longest_makes_room() {
        let receipts = Receipts::default();
        for id in (0..MAX_UPLOADS).chain([0, MAX_UPLOADS]) {
            receipts.note(&id.to_string(), 1, Receipt::new("etag", 1, &HeaderMap::new()));
        }
        let is_known = |id: &str| receipts.uploads().iter().any(|upload| upload.id == id);
        assert_eq!(["0", "1", "2"].map(is_known), [true, false, true]);
    }
}
