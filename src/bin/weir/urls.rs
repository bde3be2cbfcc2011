//! The parts of a URL, and the local path that it may stand for.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use tensorweir::filesystem::decode_path;
use tensorweir_node::real_path;

/// The scheme in lower case, the bucket and the key. A plain path has none.
pub(crate) fn split(url: &str) -> Option<(String, &str, &str)> {
    let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    })?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((scheme.to_ascii_lowercase(), bucket, key))
}

pub(crate) fn is_http(url: &str) -> bool {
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

/// One spelling of the folder `url`, to compare it with another process's.
pub(crate) fn canonical(url: &str) -> OsString {
    match local_path(url) {
        Some(path) => real_path(&path).into(),
        None => url.strip_suffix('/').unwrap_or(url).into(),
    }
}

/// The last segment of `url`, without an HTTP query. A root has none.
pub(crate) fn last_name(url: &str) -> &str {
    let key = split(url).map_or(url, |(.., key)| key);
    let key = if is_http(url) { key.split(['?', '#']).next().unwrap_or(key) } else { key };
    key.strip_suffix('/').unwrap_or(key).rsplit('/').next().unwrap_or_default()
}

/// The parts of `[NAME=]URL`. An `=` after a `/` or `:` belongs to the URL, as in `s3://b/year=2026`.
pub(crate) fn split_name(argument: &str) -> (Option<&str>, &str) {
    let named = argument.split_once('=').filter(|(name, _)| !name.contains(['/', ':']));
    named.map_or((None, argument), |(name, url)| (Some(name), url))
}
