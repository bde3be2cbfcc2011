//! Keeps `weir serve` from being its own origin, as it would be with a job's variables exported.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::bail;
use reqwest::Url;
use tensorweir::filesystem::{FileSystem, display_url};

use crate::exit::Usage;

/// Fails if requests for `source` would go to `listener`. Loops through other nodes or a proxy show only
/// once a request is sent, and the endpoint refuses them then.
pub(crate) fn refuse(fs: &FileSystem, source: &str, listener: SocketAddr) -> anyhow::Result<()> {
    // A source that is not valid is reported where it is used.
    let Some(server) = fs.server_url(source).ok().and_then(|url| Url::parse(&url).ok()) else {
        return Ok(());
    };
    // The port comes first, so that a name is hardly ever looked up.
    if server.port_or_known_default() != Some(listener.port())
        || !server.socket_addrs(|| None).unwrap_or_default().iter().any(|to| reaches(to.ip(), listener.ip()))
    {
        return Ok(());
    }
    bail!(Usage(format!(
        "{} would be read from this very endpoint, since {} leads to {listener}; point only the jobs at it",
        display_url(source),
        setting(source)
    )))
}

/// Whether a connection to `target` arrives at a socket that is bound to `bound`.
fn reaches(target: IpAddr, bound: IpAddr) -> bool {
    let target = match target.to_canonical() {
        // Connecting to the wildcard address means loopback.
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    };
    // Only an address of this machine can be bound. `[::]` takes IPv4 as well.
    let is_local = || UdpSocket::bind((target, 0)).is_ok();
    target == bound.to_canonical()
        || (bound.is_unspecified() && (bound.is_ipv6() || target.is_ipv4()) && is_local())
}

/// The setting that gives `source` its server.
fn setting(source: &str) -> &'static str {
    let scheme = source.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let (variables, otherwise): (&[_], _) = match scheme.as_deref() {
        Some("s3") => (&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "the AWS profile's endpoint_url"),
        Some("gs") => (&[], "STORAGE_EMULATOR_HOST"),
        Some("az") => (&["AZURE_STORAGE_SERVICE_ENDPOINT"], "AZURE_STORAGE_CONNECTION_STRING"),
        _ => (&[], "its URL"),
    };
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    variables.iter().copied().find(is_set).unwrap_or(otherwise)
}
