//! List Blobs, and `start_after` on a service whose own `startFrom` is inclusive, and ignored by some servers.

use std::cmp::Ordering;

use percent_encoding::percent_decode_str;

use super::Container;
use crate::backend::client::{corrupt, xml};
use crate::backend::{Failure, ListPage, ListRequest, cloud};
use crate::{Error, ErrorKind, Metadata, Result};

/// A token is one of these and then the server's marker, or the last name that was returned.
const MARKER: &str = "m";
const NAME: &str = "n";

pub(super) async fn page(container: &Container, request: &ListRequest) -> Result<ListPage, Failure> {
    let (marker, after) = match request.token.as_deref().map(|token| token.split_at_checked(1)) {
        None => (None, request.start_after.as_deref()),
        Some(Some((MARKER, marker))) => (Some(marker.to_owned()), None),
        Some(Some((NAME, name))) => (None, Some(name)),
        Some(_) => return Err(Error::new(ErrorKind::Invalid, "the token is not from this listing").into()),
    };
    let start_after = after.map(str::to_owned);
    let mut request = ListRequest { token: marker, start_after, ..request.clone() };
    let Some(after) = after else { return Ok(tag_marker(list_blobs(container, &request).await?.page)) };

    // Whole pages, as there may be much to skip.
    let limit = request.limit.take().unwrap_or(usize::MAX).max(1);
    loop {
        let Blobs { mut page, is_hierarchical } = list_blobs(container, &request).await?;
        let order = if is_hierarchical && request.delimiter.is_none() { by_segments } else { str::cmp };
        page.objects.retain(|(key, _)| order(key, after).is_gt());
        page.prefixes.retain(|prefix| prefix.as_str() > after);
        if page.len() > 0 || page.next.is_none() {
            return Ok(truncate(tag_marker(page), limit, order));
        }
        if page.next == request.token {
            return Err(corrupt("the listing does not advance").into());
        }
        (request.token, request.start_after) = (page.next, None);
    }
}

/// One page as the server sent it.
struct Blobs {
    page: ListPage,
    /// Whether the account has a hierarchical namespace.
    is_hierarchical: bool,
}

async fn list_blobs(container: &Container, request: &ListRequest) -> Result<Blobs, Failure> {
    let limit = request.limit.map(|limit| limit.to_string());
    let parameters = [
        ("restype", Some("container")),
        ("comp", Some("list")),
        ("prefix", Some(&*request.prefix)),
        ("delimiter", request.delimiter.as_deref()),
        ("marker", request.token.as_deref()),
        ("startFrom", request.start_after.as_deref()),
        ("maxresults", limit.as_deref()),
    ];
    Ok(parse(&cloud::listing(container, &parameters, "EnumerationResults").await?)?)
}

fn parse(xml: &str) -> Result<Blobs> {
    let (mut page, mut is_hierarchical) =
        (ListPage { reply_bytes: xml.len() as u64, ..ListPage::default() }, false);
    // The fields of the blob that is being read.
    let (mut key, mut size, mut is_folder, mut version) = (None, None, false, Metadata::default());
    xml::walk(xml, |element| {
        let value = element.text.trim();
        match (element.parent, element.name) {
            (b"Blob", b"Name") => key = Some(name(&element)),
            (b"Blob", b"VersionId") => version.version_id = cloud::version_id(value),
            (b"Properties", b"Content-Length") => size = value.parse().ok(),
            (b"Properties", b"Etag") => version.etag = Metadata::file(0, Some(value)).etag,
            (b"Properties", b"Last-Modified") => version.modified = httpdate::parse_http_date(value).ok(),
            (b"Properties", b"ResourceType") => (is_hierarchical, is_folder) = (true, value == "directory"),
            (b"Blobs", b"Blob") => {
                let version = std::mem::take(&mut version);
                match (key.take(), size.take(), std::mem::take(&mut is_folder)) {
                    // Folders show as prefixes, as they do in other accounts.
                    (_, _, true) => {}
                    (Some(key), Some(size), _) => page.objects.push((key, Metadata { size, ..version })),
                    _ => return Err(corrupt("the listing has a blob without a name or a size")),
                }
            }
            (b"BlobPrefix", b"Name") => page.prefixes.push(name(&element)),
            (_, b"NextMarker") if !value.is_empty() => page.next = Some(value.to_owned()),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Blobs { page, is_hierarchical })
}

/// Azure encodes only those names that XML cannot hold.
fn name(element: &xml::Element<'_>) -> String {
    match element.has_attribute("Encoded", "true") {
        true => percent_decode_str(element.text).decode_utf8_lossy().into_owned(),
        false => element.text.to_owned(),
    }
}

/// How a hierarchical namespace sorts a recursive listing: `a/b` comes before `a.txt`.
fn by_segments(a: &str, b: &str) -> Ordering {
    a.split('/').cmp(b.split('/'))
}

fn tag_marker(mut page: ListPage) -> ListPage {
    page.next = page.next.map(|marker| format!("{MARKER}{marker}"));
    page
}

fn truncate(mut page: ListPage, limit: usize, order: fn(&str, &str) -> Ordering) -> ListPage {
    if page.len() > limit {
        let mut names: Vec<_> = page.objects.iter().map(|(key, _)| key).chain(&page.prefixes).collect();
        let last = names.select_nth_unstable_by(limit - 1, |a, b| order(a, b)).1.clone();
        page.objects.retain(|(key, _)| order(key, &last).is_le());
        page.prefixes.retain(|prefix| *prefix <= last);
        page.next = Some(format!("{NAME}{last}"));
    }
    page
}
