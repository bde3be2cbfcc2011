//! ListObjectsV2, and ListObjectVersions for the ids of the current versions.

use std::time::SystemTime;

use chrono::DateTime;
use percent_encoding::percent_decode_str;

use crate::backend::client::{corrupt, xml};
use crate::backend::cloud::{self, Cloud};
use crate::backend::{Failure, ListPage, ListRequest};
use crate::{Metadata, Result};

pub(super) async fn page(cloud: &impl Cloud, request: &ListRequest) -> Result<ListPage, Failure> {
    let limit = request.limit.map(|limit| limit.to_string());
    let parameters = [
        ("continuation-token", request.token.as_deref()),
        ("delimiter", request.delimiter.as_deref()),
        // A key may hold characters that XML cannot.
        ("encoding-type", Some("url")),
        ("list-type", Some("2")),
        ("max-keys", limit.as_deref()),
        ("prefix", Some(&request.prefix)),
        ("start-after", request.start_after.as_deref()),
    ];
    Ok(parse(&cloud::listing(cloud, &parameters, "ListBucketResult").await?)?)
}

/// Only S3 needs this, since GCS lists generations anyway. Older versions and deletions are left out.
pub(super) async fn page_of_versions(cloud: &impl Cloud, request: &ListRequest) -> Result<ListPage, Failure> {
    let limit = request.limit.map(|limit| limit.to_string());
    let parameters = [
        ("delimiter", request.delimiter.as_deref()),
        ("encoding-type", Some("url")),
        // With no marker of a version, this skips the rest of that key's. Its current one came first.
        ("key-marker", request.token.as_deref().or(request.start_after.as_deref())),
        ("max-keys", limit.as_deref()),
        ("prefix", Some(&request.prefix)),
    ];
    Ok(parse(&cloud::listing_at(cloud, "?versions=", &parameters, "ListVersionsResult").await?)?)
}

/// The id of the latest version of `key` that has this ETag, among the latest thousand.
pub(super) async fn find_version(
    cloud: &impl Cloud,
    key: &str,
    etag: &str,
) -> Result<Option<String>, Failure> {
    let parameters = [("delimiter", Some("/")), ("encoding-type", Some("url")), ("prefix", Some(key))];
    let xml = cloud::listing_at(cloud, "?versions=", &parameters, "ListVersionsResult").await?;
    let (mut found, mut is_key, mut is_etag, mut id) = (None, false, false, String::new());
    xml::walk(&xml, |xml::Element { parent, name, text, .. }| {
        match (parent, name) {
            (b"Version", b"Key") => {
                let mut decoded = text.to_owned();
                decode(&mut decoded);
                is_key = text == key || decoded == key;
            }
            (b"Version", b"ETag") => is_etag = text.trim().trim_matches('"') == etag,
            // Even `null`, which is what a bucket had before it was told to keep versions.
            (b"Version", b"VersionId") => text.trim().clone_into(&mut id),
            (_, b"Version") if is_key && is_etag && found.is_none() => found = Some(id.clone()),
            _ => {}
        }
        Ok(())
    })?;
    Ok(found)
}

fn parse(xml: &str) -> Result<ListPage> {
    let mut page = ListPage { reply_bytes: xml.len() as u64, ..ListPage::default() };
    let (mut is_truncated, mut is_encoded, mut is_old, mut next_key) = (false, false, false, None);
    // The fields of the object that is being read.
    let (mut key, mut size, mut version) = (None, None, Metadata::default());
    let (mut class, mut classes) = (None, Vec::new());
    xml::walk(xml, |xml::Element { parent, name, text, .. }| {
        match (parent, name) {
            (b"Contents", b"StorageClass") if !matches!(text.trim(), "" | "STANDARD") => {
                class = Some(text.trim().to_owned());
            }
            (b"Contents" | b"Version", b"Key") => key = Some(text.to_owned()),
            (b"Contents" | b"Version", b"Size") => size = text.trim().parse().ok(),
            (b"Contents" | b"Version", b"ETag") => version.etag = Metadata::file(0, Some(text.trim())).etag,
            (b"Contents" | b"Version", b"LastModified") => version.modified = time(text.trim()),
            (b"Contents", b"Generation") | (b"Version", b"VersionId") => {
                version.version_id = cloud::version_id(text)
            }
            (b"Version", b"IsLatest") => is_old = text.trim() != "true",
            (_, b"Contents" | b"Version") => {
                let (Some(key), Some(size)) = (key.take(), size.take()) else {
                    return Err(corrupt("the listing has an object without a key or a size"));
                };
                let version = Metadata { size, ..std::mem::take(&mut version) };
                classes.extend(class.take().map(|class| (key.clone(), class)));
                page.objects.extend((!is_old).then_some((key, version)));
            }
            (b"CommonPrefixes", b"Prefix") => page.prefixes.push(text.to_owned()),
            (_, b"NextContinuationToken") if !text.is_empty() => page.next = Some(text.to_owned()),
            (_, b"NextKeyMarker") if !text.is_empty() => next_key = Some(text.to_owned()),
            (_, b"IsTruncated") => is_truncated = text.trim() == "true",
            (_, b"EncodingType") => is_encoded = text.trim() == "url",
            _ => {}
        }
        Ok(())
    })?;
    // Not every server encodes keys when asked, and one that does may say so only after them.
    if is_encoded {
        let keys = page.objects.iter_mut().map(|(key, _)| key).chain(classes.iter_mut().map(|(key, _)| key));
        keys.chain(&mut page.prefixes).chain(&mut next_key).for_each(decode);
    }
    page.storage_classes = classes.into_iter().collect();
    page.next = page.next.or(next_key.filter(|_| is_truncated));
    // It would pass for a complete listing, and so hide files.
    if is_truncated && page.next.is_none() {
        return Err(corrupt("the server cut the listing short and gave no way to continue it"));
    }
    Ok(page)
}

/// Servers give 1970 for a time that they do not know.
fn time(text: &str) -> Option<SystemTime> {
    Some(DateTime::parse_from_rfc3339(text).ok()?.into()).filter(|time| *time != SystemTime::UNIX_EPOCH)
}

/// S3 encodes keys as forms do, with `+` for a space.
fn decode(key: &mut String) {
    if key.contains(['%', '+']) {
        *key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(inside: &str) -> Result<ListPage> {
        parse(&format!("<ListBucketResult><Prefix>p</Prefix>{inside}</ListBucketResult>"))
    }

    #[test]
    fn keys_are_decoded_only_if_the_server_says_that_it_encoded_them() {
        let rows = "<Contents><Key>a+b%2B%01</Key><Size>1</Size></Contents>\
                    <CommonPrefixes><Prefix>%C3%A9/</Prefix></CommonPrefixes>";
        for (said, key, prefix) in
            [("", "a+b%2B%01", "%C3%A9/"), ("<EncodingType>url</EncodingType>", "a b+\u{1}", "é/")]
        {
            let page = listing(&format!("{rows}{said}")).unwrap();
            assert_eq!((&*page.objects[0].0, page.prefixes), (key, vec![prefix.to_owned()]));
        }
    }

    #[test]
    fn an_object_has_its_own_fields_only() {
        let rows = "<Contents><Key>a</Key><LastModified>1970-01-01T01:00:07.000+01:00</LastModified>\
                    <ETag>&#34;1&quot;</ETag><Size>3</Size><Owner><ID>x</ID></Owner></Contents>\
                    <Contents><Size>0</Size><Key>b</Key></Contents>";
        let modified = Some(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(7));
        let (a, b) = (Metadata { modified, ..Metadata::file(3, Some("1")) }, Metadata::file(0, None));
        assert_eq!(listing(rows).unwrap().objects, [("a".to_owned(), a), ("b".to_owned(), b)]);
    }

    #[test]
    fn what_would_hide_files_is_refused() {
        assert!(listing("<IsTruncated>true</IsTruncated><NextContinuationToken/>").is_err());
        assert!(listing("<Contents><Key>a</Key><Size>-1</Size></Contents>").is_err());
        assert!(parse("<ListBucketResult><Contents><Key>a</Key><Size>1</Size></Contents>").is_err());
    }
}
