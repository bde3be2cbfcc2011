//! Folder markers whose key has no final `/`.
//!
//! Hadoop's connectors, blobfuse and others stand for the folder `train` with an empty object `train`. Such an
//! object is a marker if there are keys below `train/`, or on Azure if its metadata has `hdi_isfolder`. Only
//! empty objects are examined, so other files cost no request.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::backend::ListPage;
use crate::filesystem::has_keys;
use crate::location::is_http;
use crate::origin::{Object, Origin};
use crate::schemes::AZURE;
use crate::{ErrorKind, Metadata, Result};

/// How many of a page's empty objects are examined at once.
const PARALLEL: usize = 16;

/// The outcome of a stat of `object`, with a marker turned into its directory.
pub(crate) async fn resolve(object: &Object, stat: Result<Metadata>) -> Result<Metadata> {
    let is_marker = match (&stat, object.key().strip_suffix('/')) {
        (Ok(found), _) if is_empty_file(found) => {
            has_children(object).await? || is_flagged(object, Some(found)).await?
        }
        // No key starts with `train/` if the folder is empty and its marker is `train`.
        (Err(error), Some(name)) if error.kind() == ErrorKind::NotFound => {
            is_flagged(&object.origin.object(name), None).await?
        }
        _ => false,
    };
    if is_marker { Ok(Metadata::directory()) } else { stat }
}

/// The keys of the markers in `page`, among those that are `wanted`.
pub(crate) async fn in_page(
    origin: &Arc<Origin>,
    page: &ListPage,
    wanted: &(dyn Fn(&str) -> bool + Sync),
) -> Result<HashSet<String>> {
    let empty = page.objects.iter().filter(|(key, found)| is_empty_file(found) && !key.ends_with('/'));
    let empty: Vec<String> = empty.map(|(key, _)| key).filter(|key| wanted(key)).cloned().collect();
    if empty.is_empty() {
        return Ok(HashSet::new());
    }
    let mut names: Vec<&String> = page.objects.iter().map(|(key, _)| key).chain(&page.prefixes).collect();
    names.sort_unstable();
    let names = &names;
    let examine = |key: String| async move {
        let (folder, object) = (format!("{key}/"), origin.object(&key));
        let is_folder = match names.get(names.partition_point(|name| **name < folder)) {
            Some(next) => next.starts_with(&folder),
            // The page ended before the place where the folder would sort.
            None => page.next.is_some() && has_children(&object).await?,
        };
        Ok((is_folder || is_flagged(&object, None).await?).then_some(key))
    };
    let examined = stream::iter(empty).map(examine).buffer_unordered(PARALLEL);
    examined.try_filter_map(|marker| std::future::ready(Ok(marker))).try_collect().await
}

/// The marker without a final `/` of `directory`, which is known to be one.
pub(crate) async fn of_directory(directory: &Object) -> Result<Option<Object>> {
    let key = directory.key();
    let marker = directory.origin.object(key.strip_suffix('/').unwrap_or(key));
    Ok(head(&marker).await?.filter(is_empty_file).map(|_| marker))
}

fn is_empty_file(found: &Metadata) -> bool {
    !found.is_dir && found.size == 0
}

fn scheme(object: &Object) -> &str {
    object.origin.root().split(':').next().unwrap_or_default()
}

async fn has_children(object: &Object) -> Result<bool> {
    if is_http(scheme(object)) {
        return Ok(false);
    }
    match has_keys(object).await {
        // Who may read but not list can still read an empty file.
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => Ok(false),
        outcome => outcome,
    }
}

/// Whether `object` is an empty Azure blob with `hdi_isfolder`. Listings carry no metadata, so this may ask.
async fn is_flagged(object: &Object, known: Option<&Metadata>) -> Result<bool> {
    if !AZURE.contains(&scheme(object)) {
        return Ok(false);
    }
    let found = match known.filter(|known| known.attributes.is_some()) {
        Some(known) => Some(known.clone()),
        None => head(object).await?,
    };
    let attributes = found.filter(is_empty_file).and_then(|found| found.attributes).unwrap_or_default();
    let mut user = attributes.user.iter();
    Ok(user
        .any(|(name, value)| name.eq_ignore_ascii_case("hdi_isfolder") && value.eq_ignore_ascii_case("true")))
}

/// `None` if there is no such object for these credentials: a policy for `train/*` does not cover `train`.
async fn head(object: &Object) -> Result<Option<Metadata>> {
    if object.key().is_empty() || object.key().ends_with('/') {
        return Ok(None);
    }
    match object.head().await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => Ok(None),
        outcome => outcome.map(Some),
    }
}
