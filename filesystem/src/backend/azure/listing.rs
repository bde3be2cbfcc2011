//! `start_after` on a service whose own `startFrom` is inclusive, and ignored by some servers.

use std::cmp::Ordering;

use object_store::azure::MicrosoftAzure;

use crate::backend::store::StoreBackend;
use crate::backend::{Backend, Failure, ListPage, ListRequest};
use crate::{Error, ErrorKind};

/// A token is one of these and then the server's marker, or the last name that was returned.
const MARKER: &str = "m";
const NAME: &str = "n";

pub(super) async fn page(
    store: &StoreBackend<MicrosoftAzure>,
    request: &ListRequest,
) -> Result<ListPage, Failure> {
    let (marker, after) = match request.token.as_deref().map(|token| token.split_at_checked(1)) {
        None => (None, request.start_after.as_deref()),
        Some(Some((MARKER, marker))) => (Some(marker.to_owned()), None),
        Some(Some((NAME, name))) => (None, Some(name)),
        Some(_) => return Err(Error::new(ErrorKind::Invalid, "the token is not from this listing").into()),
    };
    let mut request = ListRequest { token: marker, start_after: None, ..request.clone() };
    let Some(after) = after else { return Ok(tag_marker(store.list(&request).await?)) };

    // `object_store` drops a first name that equals the offset, and it sees names in hex.
    request.start_after = hex::decode(after).is_err().then(|| after.to_owned());
    // Whole pages, as there may be much to skip.
    let limit = request.limit.take().unwrap_or(usize::MAX).max(1);
    loop {
        let (mut page, is_hierarchical) = store.page(&request).await?;
        let order = if is_hierarchical && request.delimiter.is_none() { by_segments } else { str::cmp };
        page.objects.retain(|(key, _)| order(key, after).is_gt());
        page.prefixes.retain(|prefix| prefix.as_str() > after);
        if page.len() > 0 || page.next.is_none() {
            return Ok(truncate(tag_marker(page), limit, order));
        }
        if page.next == request.token {
            return Err(Error::new(ErrorKind::Corrupt, "the listing does not advance").into());
        }
        (request.token, request.start_after) = (page.next, None);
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
