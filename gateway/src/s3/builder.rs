//! Setting an endpoint up, and running it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::service::service_fn;
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Result};
use tensorweir_listener::{AllowedHosts, Limits, Listener, TlsConfig};

use super::Endpoint;
use super::access::Audience;
use super::auth::Keys;
use super::buckets::Buckets;
use super::write::BodyLimits;

/// Room for 10,000 parts with their checksums, or 1,000 keys of the greatest length.
const MAX_XML_SIZE: u64 = 4 << 20;

/// An S3 endpoint that listens, and answers once it is served.
///
/// One reply holds one version of an object. If that version goes before the reply begins, the new one is sent. If
/// it goes later, the connection is broken off short of `Content-Length`. The origin is asked again before a
/// condition fails.
///
/// Replies are sent from cached blocks without a copy until clients hold a quarter of the memory budget. After that
/// they are sent in small copies, one at a time, so stalled clients cannot exhaust the budget.
#[derive(Debug)]
pub struct S3Endpoint {
    listener: Listener,
    endpoint: Arc<Endpoint>,
}

impl S3Endpoint {
    /// An endpoint that reads through `fs`, with no buckets yet.
    pub fn builder(fs: FileSystem) -> S3EndpointBuilder {
        let (buckets, hosts, limits) = Default::default();
        S3EndpointBuilder {
            fs,
            buckets,
            hosts,
            limits,
            max_xml_size: MAX_XML_SIZE,
            keys: None,
            no_auth: false,
            allow_writes: false,
            allow_writes_to: BTreeMap::new(),
            tls: None,
        }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Its address with the scheme.
    pub fn url(&self) -> String {
        format!("{}://{}", self.endpoint.scheme, self.address())
    }

    /// Follows the number of open connections.
    #[doc(hidden)]
    pub fn connections(&self) -> tokio::sync::watch::Receiver<usize> {
        self.listener.connections()
    }

    /// Answers on the current tokio runtime until `shutdown` ends, and then lets requests under way finish.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let Self { listener, endpoint } = self;
        let service = service_fn(move |request| {
            let endpoint = endpoint.clone();
            async move { Ok::<_, Infallible>(endpoint.respond(request).await) }
        });
        Ok(listener.serve(service, shutdown).await?)
    }
}

/// Sets up an [`S3Endpoint`].
#[derive(Debug)]
#[must_use]
pub struct S3EndpointBuilder {
    fs: FileSystem,
    buckets: Vec<(String, String)>,
    hosts: Vec<String>,
    limits: Limits,
    max_xml_size: u64,
    keys: Option<Keys>,
    no_auth: bool,
    allow_writes: bool,
    allow_writes_to: BTreeMap<String, bool>,
    tls: Option<Arc<TlsConfig>>,
}

impl S3EndpointBuilder {
    /// Serves what is under `url` as the bucket `name`. No key leads out of it.
    pub fn bucket(mut self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.buckets.push((name.into(), url.into()));
        self
    }

    /// Passes puts, multipart uploads, copies and deletes on to the origins. Without this they get 403.
    ///
    /// - A put or a part goes to S3 as one request, so its ETag is the one that S3 would give.
    /// - `x-amz-content-sha256`, `Content-MD5` and `x-amz-checksum-*` are verified, the last in headers or
    ///   trailers. So are the size and checksum given for a whole multipart upload, if all parts came through this
    ///   process and, for the checksum, each had one of that kind.
    /// - `Content-Type`, `Content-Encoding`, `Content-Disposition`, `Content-Language`, `Cache-Control`, `Expires`
    ///   and `x-amz-meta-*` are kept where the origin can hold them. Of the clouds, only S3 holds `Expires`.
    /// - The ACLs `private` and `bucket-owner-full-control` are passed on. Other ACLs, and any unknown `x-amz-*`
    ///   header, get 501.
    /// - `x-amz-request-payer` is not passed on, since the node's account would pay.
    pub fn allow_writes(self, allow_writes: bool) -> Self {
        Self { allow_writes, ..self }
    }

    /// The same for the bucket `name` alone, whatever holds for the others.
    pub fn allow_writes_to(mut self, name: impl Into<String>, allow_writes: bool) -> Self {
        self.allow_writes_to.insert(name.into(), allow_writes);
        self
    }

    /// Speaks HTTPS, and no plain HTTP.
    pub fn tls(self, tls: Arc<TlsConfig>) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Answers only requests that are signed with these keys (SigV4).
    ///
    /// Any region will do. A request is refused if its clock is more than 15 minutes off, its presigned URL has
    /// expired, or it has an `x-amz-*` header that was not signed.
    pub fn keys(self, access_key: &str, secret_key: &str) -> Self {
        Self { keys: Some(Keys::new(access_key, secret_key)), ..self }
    }

    /// Without keys, answers all who can reach the address, which may then be beyond loopback. By default
    /// only this process's user and root are answered.
    pub fn no_auth(self, no_auth: bool) -> Self {
        Self { no_auth, ..self }
    }

    /// Also answers to this `Host`, such as a proxy's name, and to `BUCKET.host` for each bucket.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Replaces the limits on connections, heads and slow clients.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The most bytes in a request's XML body: 4 MiB by default.
    pub fn max_xml_size(self, bytes: u64) -> Self {
        Self { max_xml_size: bytes, ..self }
    }

    /// Checks the settings and starts to listen; port 0 picks a free one. This asks no origin anything.
    pub fn bind(self, address: SocketAddr) -> Result<S3Endpoint> {
        if self.keys.is_none() && !self.no_auth && !address.ip().to_canonical().is_loopback() {
            let message =
                format!("{address} can be reached from other machines, so it needs keys or no_auth");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let hosts = AllowedHosts::new(address.ip(), self.keys.is_some());
        let audience = match self.keys {
            Some(_) => Audience::Signed,
            None if self.no_auth => Audience::Anyone,
            None => Audience::Owner,
        };
        let buckets = Buckets::new(&self.fs, self.buckets, &self.hosts)?;
        let endpoint = Endpoint {
            audience,
            hosts: self.hosts.iter().chain(buckets.hosts()).fold(hosts, |hosts, host| hosts.allow(host)),
            buckets,
            allow_writes_to: self.allow_writes_to,
            scheme: if self.tls.is_some() { "https" } else { "http" },
            metrics: self.fs.registry().component()?,
            keys: self.keys,
            allow_writes: self.allow_writes,
            body_limits: BodyLimits { xml_bytes: self.max_xml_size, patience: self.limits.stall_timeout },
            receipts: Default::default(),
            readers: Default::default(),
            fs: self.fs,
        };
        let listener = Listener::bind(address)?.limits(self.limits).tls(self.tls);
        if audience == Audience::Owner && !listener.knows_users() {
            let message = "this system does not tell which user a client is, so the endpoint needs keys \
                           (WEIR_ACCESS_KEY and WEIR_SECRET_KEY), or --no-auth to answer every user";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(S3Endpoint { listener, endpoint: Arc::new(endpoint) })
    }
}
