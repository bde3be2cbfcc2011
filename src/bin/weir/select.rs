//! What an argument of a file tool stands for.

use std::borrow::Cow;
use std::path::Path;

use tensorweir::filesystem::{Error, ErrorKind, FileSystem, Metadata, Result, decode_path, may_be_glob};

/// A file or folder that an argument named or matched.
pub(crate) struct Selected {
    pub(crate) url: String,
    pub(crate) metadata: Metadata,
    pub(crate) by_glob: bool,
}

/// The file or folder called `argument`, or else what it matches as a glob. Finding nothing is an error.
pub(crate) async fn select(fs: &FileSystem, argument: &str) -> Result<Vec<Selected>> {
    match fs.stat(argument).await {
        Ok(metadata) => return Ok(vec![Selected { url: argument.to_owned(), metadata, by_glob: false }]),
        Err(error) if may_be_glob(argument, &error) => {}
        Err(error) => return Err(error),
    }
    let mut matches = fs.glob(argument).await?;
    // As in a shell, `*/` means folders only.
    matches.retain(|entry| entry.metadata.is_dir || !argument.ends_with('/'));
    if matches.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "no file matches").context(argument));
    }
    Ok(matches
        .into_iter()
        .map(|entry| Selected { url: entry.url, metadata: entry.metadata, by_glob: true })
        .collect())
}

/// The scheme in lower case, the bucket and the key. A plain path has none.
pub(crate) fn split(url: &str) -> Option<(String, &str, &str)> {
    let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    })?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((scheme.to_ascii_lowercase(), bucket, key))
}

fn is_http(url: &str) -> bool {
    split(url).is_some_and(|(scheme, ..)| matches!(&*scheme, "http" | "https"))
}

/// The path that `url` names, if it is local.
pub(crate) fn local_path(url: &str) -> Option<Cow<'_, Path>> {
    match split(url) {
        None => Some(decode_path(url)),
        Some((scheme, host, _)) if scheme == "file" => {
            Some(decode_path(&url["file://".len() + host.len()..]))
        }
        Some(_) => None,
    }
}

/// The last segment of `url`, without an HTTP query. A root has none.
pub(crate) fn last_name(url: &str) -> &str {
    let key = split(url).map_or(url, |(.., key)| key);
    let key = if is_http(url) { key.split(['?', '#']).next().unwrap_or(key) } else { key };
    key.strip_suffix('/').unwrap_or(key).rsplit('/').next().unwrap_or_default()
}
