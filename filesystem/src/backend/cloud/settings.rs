//! Settings that the three clouds check and apply alike.

use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::client::{Pool, Roots};
use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 10;

/// Names become part of a host name or a path.
pub(in crate::backend) fn check_name(what: &str, name: &str, punctuation: &str) -> Result<()> {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let valid = name.starts_with(is_letter) && name.chars().all(|c| is_letter(c) || punctuation.contains(c));
    valid
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Invalid, format!("{name:?} is not a valid {what} name")))
}

/// The endpoint in its one spelling.
pub(in crate::backend) fn check_endpoint(what: &str, endpoint: &str) -> Result<String> {
    let usable = url::Url::parse(endpoint).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    });
    // It is not repeated in the message, as it may hold a password.
    let rule = || format!("{what} must look like http://host:port or https://host");
    let url = usable.ok_or_else(|| Error::new(ErrorKind::Invalid, rule()))?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// The connections to `endpoint`, or else to the cloud itself.
pub(in crate::backend) fn pool(endpoint: Option<&str>, ca_bundle: Option<PathBuf>) -> Arc<Pool> {
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    let roots = match ca_bundle {
        Some(path) => Roots::Bundle(path),
        None if is_plain => Roots::None,
        None => Roots::System,
    };
    Arc::new(Pool::new(!is_plain, roots, MAX_REDIRECTS))
}
