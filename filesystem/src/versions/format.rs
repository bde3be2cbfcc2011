//! Format 1 of the signature table on disk: protocol buffers, in records whose names hold the format's number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use sha2::{Digest, Sha256};

use super::page::StoredPage;
use super::row::{Evidence, Known};
use crate::{Attributes, Metadata};

pub(super) fn index_name(namespace: &str, part: u32) -> String {
    format!("signatures-v1/{}/index-{part}", digest(namespace))
}

pub(super) fn page_name(namespace: &str, start: &str) -> String {
    format!("signatures-v1/{}/{}", digest(namespace), digest(start))
}

/// Keeps names short, whatever the length of a key.
fn digest(text: &str) -> String {
    format!("{:.32x}", Sha256::digest(text))
}

#[derive(Message)]
pub(super) struct IndexRecord {
    #[prost(message, repeated, tag = "1")]
    pages: Vec<IndexEntry>,
    /// Whether the index goes on in the next part.
    #[prost(bool, tag = "2")]
    pub(super) has_more: bool,
}

#[derive(Message)]
struct IndexEntry {
    #[prost(string, tag = "1")]
    start: String,
    #[prost(uint32, tag = "2")]
    files: u32,
}

impl IndexRecord {
    pub(super) fn push(&mut self, page: StoredPage) {
        self.pages.push(IndexEntry { start: page.start.into(), files: page.files });
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = StoredPage> {
        self.pages.iter().map(|entry| StoredPage { start: entry.start.as_str().into(), files: entry.files })
    }
}

#[derive(Message)]
pub(super) struct PageRecord {
    #[prost(message, repeated, tag = "1")]
    files: Vec<FileEntry>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<AttributesEntry>,
}

#[derive(Message)]
struct FileEntry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    etag: String,
    #[prost(uint64, tag = "3")]
    size: u64,
    /// Nanoseconds since 1970.
    #[prost(fixed64, optional, tag = "4")]
    modified: Option<u64>,
    /// An index into the record's attributes, if they are known.
    #[prost(uint32, optional, tag = "5")]
    attributes: Option<u32>,
    #[prost(string, optional, tag = "6")]
    version_id: Option<String>,
}

#[derive(Message, PartialEq)]
struct AttributesEntry {
    /// By the index of each in [`Attributes::headers`].
    #[prost(btree_map = "uint32, string", tag = "1")]
    headers: BTreeMap<u32, String>,
    #[prost(btree_map = "string, string", tag = "2")]
    user: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "3")]
    s3_headers: BTreeMap<String, String>,
}

impl PageRecord {
    /// Leaves out the versions that the format cannot give back exactly.
    pub(super) fn pack<'a>(rows: impl Iterator<Item = (&'a str, Known)>) -> Self {
        let mut record = Self::default();
        for (key, known) in rows {
            record.add(key, &known.version);
        }
        record
    }

    fn add(&mut self, key: &str, version: &Metadata) -> Option<()> {
        let etag = version.strong_etag().filter(|_| version.description.is_none())?.to_owned();
        let modified = match version.modified {
            Some(time) => Some(time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()?),
            None => None,
        };
        let attributes = version.attributes.as_deref().map(|attributes| {
            let headers =
                (0..).zip(attributes.headers()).filter_map(|(at, value)| Some((at, value.clone()?)));
            let entry = AttributesEntry {
                headers: headers.collect(),
                user: attributes.user.clone(),
                s3_headers: attributes.s3_headers.clone(),
            };
            let index = self.attributes.iter().position(|known| *known == entry).unwrap_or_else(|| {
                self.attributes.push(entry);
                self.attributes.len() - 1
            });
            index as u32
        });
        let (size, version_id) = (version.size, version.version_id.clone());
        self.files.push(FileEntry { key: key.to_owned(), etag, size, modified, attributes, version_id });
        Some(())
    }

    pub(super) fn unpack(self) -> impl Iterator<Item = (String, Metadata, Evidence)> {
        let unpack = |AttributesEntry { mut headers, user, s3_headers }| {
            Arc::new(Attributes {
                content_type: headers.remove(&0),
                content_encoding: headers.remove(&1),
                content_disposition: headers.remove(&2),
                content_language: headers.remove(&3),
                cache_control: headers.remove(&4),
                expires: headers.remove(&5),
                user,
                s3_headers,
                mode: None,
            })
        };
        let shared: Vec<_> = self.attributes.into_iter().map(unpack).collect();
        self.files.into_iter().map(move |file| {
            let attributes = file.attributes.and_then(|index| shared.get(index as usize).cloned());
            let evidence = if attributes.is_some() { Evidence::Request } else { Evidence::CachedBytes };
            let modified = file.modified.map(|time| UNIX_EPOCH + Duration::from_nanos(time));
            let version = Metadata {
                size: file.size,
                etag: Some(file.etag),
                version_id: file.version_id,
                modified,
                attributes,
                ..Metadata::default()
            };
            (file.key, version, evidence)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Stamp;
    use super::super::row::Status;
    use super::*;

    /// Users have these bytes on disk, so they must always be read like this.
    #[test]
    fn format_1_is_read_and_written_as_it_was() {
        const PAGE: &[u8] = b"\x0a\x16\x0a\x03a/b\x12\x02v1\x18\x07\x21\x00\xca\x9a\x3b\0\0\0\0\x28\x00\
            \x12\x27\x0a\x03\x12\x01t\x0a\x05\x08\x01\x12\x01e\x0a\x05\x08\x02\x12\x01d\x0a\x05\x08\x03\x12\x01l\
            \x0a\x05\x08\x04\x12\x01c\x12\x04\x0a\x02id";
        const INDEX: &[u8] = b"\x0a\x07\x0a\x03a/b\x10\x09\x10\x01";
        let [content_type, content_encoding, content_disposition, content_language, cache_control] =
            ["t", "e", "d", "l", "c"].map(|value| Some(value.to_owned()));
        let attributes = Attributes {
            content_type,
            content_encoding,
            content_disposition,
            content_language,
            cache_control,
            user: [("id".to_owned(), String::new())].into(),
            ..Attributes::default()
        };
        let version = Metadata {
            modified: Some(UNIX_EPOCH + Duration::from_secs(1)),
            attributes: Some(attributes.into()),
            ..Metadata::file(7, Some("v1"))
        };
        let files: Vec<_> = PageRecord::decode(PAGE).unwrap().unpack().collect();
        assert_eq!(files, [("a/b".to_owned(), version.clone(), Evidence::Request)]);
        let known = Known { version: version.into(), status: Status::removed(Stamp::EARLIER_PROCESS) };
        assert_eq!(PageRecord::pack([("a/b", known)].into_iter()).encode_to_vec(), PAGE);

        let index = IndexRecord::decode(INDEX).unwrap();
        assert!(index.has_more && index.pages().eq([StoredPage { start: "a/b".into(), files: 9 }]));
        let (of_abc, of_nothing) = ("ba7816bf8f01cfea414140de5dae2223", "e3b0c44298fc1c149afbf4c8996fb924");
        assert_eq!(page_name("abc", ""), format!("signatures-v1/{of_abc}/{of_nothing}"));
        assert_eq!(index_name("abc", 0), format!("signatures-v1/{of_abc}/index-0"));
    }
}
