//! The connections that all buckets of a scheme share, and how they are made.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Certificate, ClientBuilder};

use crate::backend::is_out_of_descriptors;
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Enough that hundreds of small reads which end together all keep their connections. One that has carried a
/// large body holds a buffer of up to 400 kB, outside the cache's budget, so they are not kept for long.
const MAX_IDLE: usize = 512;
const IDLE_TIME: Duration = Duration::from_secs(20);

/// The certificates to trust.
#[derive(Debug)]
pub(in crate::backend) enum Roots {
    System,
    /// For an endpoint without TLS, which is spared the time to load the system's.
    None,
    /// The PEM file of `AWS_CA_BUNDLE`.
    Bundle(PathBuf),
}

#[derive(Debug)]
pub(in crate::backend) struct Pool {
    https_only: bool,
    roots: Roots,
    pub(super) max_redirects: usize,
    client: OnceLock<reqwest::Client>,
}

impl Pool {
    pub(in crate::backend) fn new(https_only: bool, roots: Roots, max_redirects: usize) -> Self {
        Self { https_only, roots, max_redirects, client: OnceLock::new() }
    }

    /// Made for the first request, since most programs use one scheme. A failure is not kept, as it may pass.
    pub(super) fn client(&self) -> Result<&reqwest::Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let trusting = |certificates| self.builder().tls_certs_only(certificates).build();
        let client = match &self.roots {
            Roots::Bundle(path) => trusting(read_bundle(path)?),
            Roots::None => trusting(Vec::new()),
            Roots::System => match self.builder().build() {
                // Plain HTTP works in a container that has no certificates.
                Err(_) if !self.https_only => trusting(Vec::new()),
                client => client,
            },
        };
        let client = client.map_err(no_tls)?;
        Ok(self.client.get_or_init(|| client))
    }

    /// There is no timeout but the one to connect, since `origin` times each request and each chunk.
    fn builder(&self) -> ClientBuilder {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("tensorweir/", env!("CARGO_PKG_VERSION")))
            // `Client` follows them itself, since reqwest would pass a session token on to another server.
            .redirect(Policy::none())
            .https_only(self.https_only)
            // HTTP/2 would put all downloads on one connection, and clouds limit the speed of each.
            .http1_only()
            .dns_resolver(ShuffledAddresses)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE)
            .pool_idle_timeout(IDLE_TIME);
        // Another crate may have turned these on, and ranges count stored bytes.
        builder.no_gzip().no_brotli().no_zstd().no_deflate()
    }
}

fn no_tls(error: reqwest::Error) -> Error {
    // With no descriptor to read certificates through, the client only says that there are none.
    match std::fs::File::open("/").err().filter(is_out_of_descriptors) {
        Some(cause) => Error::new(ErrorKind::Unavailable, format!("cannot set up TLS: {cause}")),
        None => Error::new(ErrorKind::Invalid, format!("cannot set up TLS: {}", super::cause(error))),
    }
}

fn read_bundle(path: &Path) -> Result<Vec<Certificate>> {
    let unusable = |kind, why: &dyn fmt::Display| {
        Error::new(kind, format!("the CA bundle {path:?} (AWS_CA_BUNDLE or ca_bundle): {why}"))
    };
    let pem = std::fs::read(path).map_err(|error| {
        let kind = if is_out_of_descriptors(&error) { ErrorKind::Unavailable } else { ErrorKind::Invalid };
        unusable(kind, &error)
    })?;
    // A byte-order mark hides the certificate after it, and files that were joined may have one each.
    let pem = String::from_utf8_lossy(&pem).replace('\u{feff}', "");
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
    certificates
        .ok_or_else(|| unusable(ErrorKind::Invalid, &"it is not a list of certificates in PEM format"))
}

/// Spreads connections over all addresses of a name. The system sorts them, and so would send all to one server.
struct ShuffledAddresses;

impl Resolve for ShuffledAddresses {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let prefers_ipv6 = addresses.first().is_some_and(|first| first.is_ipv6());
            fastrand::shuffle(&mut addresses);
            // The system knows which of IPv4 and IPv6 works here, so its choice stays in front.
            addresses.sort_by_key(|address| address.is_ipv6() != prefers_ipv6);
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
