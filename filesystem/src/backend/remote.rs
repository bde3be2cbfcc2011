//! Settings that the three clouds check and apply alike.

use std::time::Duration;

use object_store::{ClientOptions, RetryConfig};

use super::transport::CONNECT_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Names become part of a host name or a path.
pub(super) fn check_name(what: &str, name: &str, punctuation: &str) -> Result<()> {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let valid = name.starts_with(is_letter) && name.chars().all(|c| is_letter(c) || punctuation.contains(c));
    valid
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Invalid, format!("{name:?} is not a valid {what} name")))
}

/// The endpoint in its one spelling. The HTTP client would panic on one that is malformed.
pub(super) fn check_endpoint(what: &str, endpoint: &str) -> Result<String> {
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

pub(super) fn client_options(endpoint: Option<&str>, idle_timeout: Duration) -> ClientOptions {
    let plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    ClientOptions::new()
        .with_allow_http(plain)
        // Loading them takes time, and fails in a container that has none.
        .with_no_system_certificates(plain)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(idle_timeout)
        .with_timeout_disabled()
        // Each keeps a buffer of up to 400 kB, which the cache's budget does not cover.
        .with_pool_max_idle_per_host(64)
}

/// Retries are made above the back ends.
pub(super) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}
