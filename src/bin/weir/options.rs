//! The flags that every command that reads has in common.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::bail;
use clap::builder::{PathBufValueParser, TypedValueParser};
use tensorweir::dashboard::{Access, Dashboard, DashboardBuilder};
use tensorweir::filesystem::{
    Eviction, FileSystemBuilder, Lock, SharedCache, blocking, parse_duration, parse_local_path, parse_size,
};
use tensorweir::monitoring::Registry;
use tensorweir_node::{Identity, digest, real_path};

use crate::config::{self, Source};
use crate::exit::Usage;
use crate::limits::ClientLimits;
use crate::report::Target;
use crate::state;
use crate::tls::TlsOptions;
use crate::variables::LISTEN_VARIABLE;

pub(crate) const TOKEN_VARIABLE: &str = "WEIR_TOKEN";

// No doc comments on these structs: clap would take them for the description of a command.
#[derive(Debug, clap::Args)]
pub(crate) struct ReadOptions {
    #[command(flatten)]
    pub(crate) cache: CacheOptions,
    #[command(flatten)]
    pub(crate) dashboard: DashboardOptions,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct CacheOptions {
    /// Memory for cached, in-flight and read-ahead blocks, such as 64MiB or 2g [default: 1GiB, at most a
    /// quarter of the container's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Reading")]
    cache_memory: Option<u64>,

    /// Keep blocks in this folder too, where later commands and other processes find them
    #[arg(long, value_name = "DIR", help_heading = "Reading")]
    #[arg(value_parser = PathBufValueParser::new().try_map(parse_local_path))]
    pub(crate) cache_dir: Option<PathBuf>,

    /// Space for the blocks in --cache-dir, of all processes together [default: 10GiB, at most half the free
    /// space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "cache_dir", help_heading = "Reading")]
    cache_disk: Option<u64>,

    /// Share blocks with other machines through Valkey or Redis: `redis://[user:password@]host:port[/db]`, or
    /// rediss:// for TLS. Separate a cluster's hosts with commas. WEIR_SHARED_CACHE_PASSWORD keeps the
    /// password out of the arguments
    // Checked when the cache is built, since clap's errors repeat the value.
    #[arg(long, value_name = "URL", help_heading = "Reading")]
    shared_cache: Option<String>,

    /// Trust the certificates in this PEM file for --shared-cache, in place of the system's
    #[arg(long, value_name = "FILE", requires = "shared_cache", help_heading = "Reading")]
    shared_cache_ca: Option<PathBuf>,

    /// Show --shared-cache the client certificate in this PEM file
    #[arg(long, value_name = "FILE", requires_all = ["shared_cache", "shared_cache_key"], help_heading = "Reading")]
    shared_cache_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "shared_cache_cert", help_heading = "Reading")]
    shared_cache_key: Option<PathBuf>,

    /// Space in TMPDIR for files that are being written [default: half the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Writing")]
    write_disk: Option<u64>,

    /// The unit of caching [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Reading")]
    block_size: Option<u64>,

    /// How long a file's version is trusted before the origin is asked again, such as 0s, 500ms, 1h or
    /// forever [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Reading")]
    stat_ttl: Option<Duration>,

    /// While the origin is down, go on trusting a file's version for this long after --stat-ttl
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Reading")]
    stale_if_error: Option<Duration>,

    /// How long a failing request is retried; 0s tries once [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Reading")]
    origin_timeout: Option<Duration>,

    /// Which blocks make way when the cache is full
    #[arg(long, value_name = "POLICY", default_value_t, help_heading = "Reading")]
    eviction: Eviction,

    /// Send no credentials, as public buckets expect
    #[arg(long, help_heading = "Reading")]
    anonymous: bool,

    /// Agree to pay for requests to S3, as a Requester Pays bucket demands
    #[arg(long, help_heading = "Reading")]
    requester_pays: bool,

    /// Read exactly the files and versions that `weir lock` recorded in this file, which may be at a URL
    #[arg(long, value_name = "FILE", help_heading = "Reading")]
    pub(crate) lock: Option<String>,

    // For the command that makes those locks.
    #[arg(skip)]
    pub(crate) ignores_sources_locks: bool,
}

impl CacheOptions {
    /// Which nodes have the cache that these flags and the environment describe.
    pub(crate) fn identity(&self) -> anyhow::Result<Identity> {
        // By what the lock says, since its file may be made anew while a node runs.
        let mut settings =
            Self { lock: self.read_lock()?.map(|lock| lock.digest().to_owned()), ..self.clone() };
        let Self { cache_dir, shared_cache_ca, shared_cache_cert, shared_cache_key, .. } = &mut settings;
        for path in [cache_dir, shared_cache_ca, shared_cache_cert, shared_cache_key].into_iter().flatten() {
            *path = real_path(path);
        }
        // Through `Debug`, so that a flag which is added later cannot be forgotten here.
        let sources: Vec<_> = config::sources().iter().map(Source::identity).collect();
        Ok(Identity::from_env(&format!("{settings:?} {sources:?}")))
    }

    /// Whether blocks are kept anywhere but in memory.
    pub(crate) fn outlives_process(&self) -> bool {
        self.cache_dir.is_some() || self.shared_cache.is_some()
    }

    /// Sets on `builder` how origins are reached.
    fn connect(&self, mut builder: FileSystemBuilder) -> FileSystemBuilder {
        if let Some(timeout) = self.origin_timeout {
            builder = builder.origin_timeout(timeout);
        }
        for source in config::sources() {
            builder = builder.source(&source.url, source.settings.clone());
        }
        builder.anonymous(self.anonymous).requester_pays(self.requester_pays)
    }

    /// Sets on `builder` what the user chose.
    pub(crate) fn apply(&self, mut builder: FileSystemBuilder) -> anyhow::Result<FileSystemBuilder> {
        if let Some(lock) = self.read_lock()? {
            builder = builder.lock(lock);
        }
        if let Some(bytes) = self.cache_memory {
            builder = builder.cache_memory(bytes);
        }
        if let Some(dir) = &self.cache_dir {
            builder = builder.cache_dir(dir);
        }
        if let Some(bytes) = self.cache_disk {
            builder = builder.cache_disk(bytes);
        }
        if let Some(mut servers) = self.shared_cache.as_ref().map(SharedCache::new) {
            if let Some(password) = secret("WEIR_SHARED_CACHE_PASSWORD") {
                servers = servers.password(password);
            }
            if let Some(file) = &self.shared_cache_ca {
                servers = servers.ca(file);
            }
            if let (Some(certificate), Some(key)) = (&self.shared_cache_cert, &self.shared_cache_key) {
                servers = servers.client_certificate(certificate, key);
            }
            builder = builder.shared_cache(servers);
        }
        if let Some(bytes) = self.write_disk {
            builder = builder.write_disk(bytes);
        }
        if let Some(folder) = state::folder("uploads") {
            builder = builder.upload_journal(folder);
        }
        if let Some(bytes) = self.block_size {
            builder = builder.block_size(bytes);
        }
        if let Some(ttl) = self.stat_ttl {
            builder = builder.stat_ttl(ttl);
        }
        if let Some(grace) = self.stale_if_error {
            builder = builder.stale_if_error(grace);
        }
        Ok(self.connect(builder.eviction(self.eviction)))
    }

    /// The flag's lock and those of the sources as one. It is read once, so that a node's identity and its reads
    /// go by the same.
    fn read_lock(&self) -> anyhow::Result<Option<Lock>> {
        static READ: OnceLock<Lock> = OnceLock::new();
        let of_sources = config::sources()
            .iter()
            .filter(|_| !self.ignores_sources_locks)
            .filter_map(|source| source.lock.as_ref());
        let mut urls = self.lock.iter().chain(of_sources);
        let Some(first) = urls.next() else { return Ok(None) };
        if READ.get().is_none() {
            let builder = self.connect(FileSystemBuilder::from_env()?.registry(Registry::new()));
            let fs = blocking::FileSystem::new(builder.without_tiers().build()?)?;
            let read = |url| fs.block_on(fs.inner().read_lock(url));
            let _ = READ.set(urls.try_fold(read(first)?, |all, url| all.join(&read(url)?))?);
        }
        Ok(READ.get().cloned())
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct DashboardOptions {
    /// Serve the dashboard and /metrics here, such as 127.0.0.1:7420. Beyond loopback, set WEIR_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Dashboard")]
    pub(crate) listen: Option<SocketAddr>,

    /// Also answer to this Host name, such as a proxy's; repeat it or use commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Dashboard")]
    pub(crate) allow_host: Vec<String>,

    /// Without a token or keys, answer all who can reach the address: other users, and other machines
    #[arg(long, help_heading = "Dashboard")]
    pub(crate) no_auth: bool,

    /// At exit, write the dashboard as one page (FILE.html), or its data (FILE.json)
    #[arg(long, value_name = "FILE", help_heading = "Dashboard")]
    #[arg(value_parser = PathBufValueParser::new().try_map(Target::parse))]
    pub(crate) report: Option<Target>,

    #[command(flatten)]
    pub(crate) tls: TlsOptions,
    #[command(flatten)]
    pub(crate) limits: ClientLimits,
}

impl DashboardOptions {
    /// Whether `--listen` has the value of its variable, which may have been exported for another process.
    pub(crate) fn inherits_address(&self) -> bool {
        let exported = std::env::var(LISTEN_VARIABLE).ok().and_then(|text| parse_address(&text).ok());
        exported.is_some() && exported == self.listen
    }

    /// Whether the user asked for this very process to have an address, so that no other will do.
    pub(crate) fn insists_on_address(&self) -> bool {
        self.listen.is_some() && !self.inherits_address()
    }

    /// A digest of each thing that the user asked of the dashboard. With none, any node's dashboard will do.
    pub(crate) fn digests(&self) -> Vec<String> {
        let wishes = [
            self.listen.filter(|_| self.insists_on_address()).map(|address| format!("listen {address}")),
            secret(TOKEN_VARIABLE).map(|token| format!("token {token}")),
            self.tls.files().map(|files| format!("tls {files:?}")),
            self.no_auth.then(|| "no-auth".to_owned()),
            self.report.as_ref().map(|target| format!("report {:?}", real_path(&target.path))),
        ];
        let hosts = self.allow_host.iter().map(|host| format!("host {host}"));
        wishes
            .into_iter()
            .flatten()
            .chain(hosts)
            .map(|wish| digest([wish]))
            .chain(crate::export::digests())
            .collect()
    }

    /// A dashboard for `address` with the access rules that the user chose.
    pub(crate) fn builder(&self, address: SocketAddr) -> anyhow::Result<DashboardBuilder> {
        crate::metrics::register()?;
        self.check_reach("--listen", address)?;
        let builder = self.limits.apply(Dashboard::builder().access(self.access()));
        Ok(self.tls.config()?.into_iter().fold(builder, DashboardBuilder::tls))
    }

    pub(crate) fn access(&self) -> Access {
        let access = self.allow_host.iter().fold(Access::default().no_auth(self.no_auth), Access::allow_host);
        secret(TOKEN_VARIABLE).iter().fold(access, |access, token| access.token(token))
    }

    /// Refuses an address, given by `flag`, at which other machines would be answered without a token.
    pub(crate) fn check_reach(&self, flag: &str, address: SocketAddr) -> anyhow::Result<()> {
        if secret(TOKEN_VARIABLE).is_none() && !self.no_auth && !address.ip().to_canonical().is_loopback() {
            bail!(Usage(format!(
                "{flag} {address} can be reached from other machines: set {TOKEN_VARIABLE} or pass --no-auth"
            )));
        }
        Ok(())
    }
}

/// Secrets are variables and never flags, because other users of a machine can read a process's arguments.
pub(crate) fn secret(variable: &str) -> Option<String> {
    let value = std::env::var_os(variable)?.to_string_lossy().into_owned();
    // A secret often comes from a file, with that file's byte-order mark and line end.
    let secret = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    (!secret.is_empty()).then(|| secret.to_owned())
}

pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let found =
        text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "expected an address of this machine and a port, such as 127.0.0.1:7420".into())
}
