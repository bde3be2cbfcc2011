//! `weir serve`: the cache as an S3 endpoint.

mod own_origin;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{bail, ensure};
use tensorweir::filesystem::{ErrorKind, FileSystem, parse_size};
use tensorweir::gateway::{S3Endpoint, S3EndpointBuilder};
use tensorweir_node::{Lifetime, digest};

use crate::config;
use crate::exit::Usage;
use crate::node::Plan;
use crate::options::{DashboardOptions, ReadOptions, parse_address, secret};
use crate::urls::{canonical, is_http, split_name};

const ACCESS_KEY: &str = "WEIR_ACCESS_KEY";
const SECRET_KEY: &str = "WEIR_SECRET_KEY";

/// Serve URLs as cached S3 buckets, so that a job needs only another endpoint
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir serve s3://datasets
  AWS_ENDPOINT_URL_S3=http://127.0.0.1:7421 python train.py

  weir serve images=gs://bucket/v2/images scratch=/mnt/scratch --allow-writes

The dashboard is at 127.0.0.1:7420 unless --listen is given. With WEIR_ACCESS_KEY and WEIR_SECRET_KEY set,
requests must be signed with those keys. Without them, only your own user and root are answered.")]
pub(crate) struct Args {
    /// What to serve. Each URL is the root of the bucket NAME, by default its own bucket's or folder's name. The
    /// sources of --config are served too
    #[arg(value_name = "[NAME=]URL")]
    sources: Vec<String>,

    #[command(flatten)]
    endpoint: EndpointOptions,
    #[command(flatten)]
    options: ReadOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct EndpointOptions {
    /// Where the S3 endpoint listens. Beyond loopback, set WEIR_ACCESS_KEY and WEIR_SECRET_KEY
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421", value_parser = parse_address)]
    s3_listen: SocketAddr,

    /// Pass puts, multipart uploads, copies and deletes on to the origins, and make mounts writable
    #[arg(long)]
    pub(crate) allow_writes: bool,

    /// Refuse a request whose XML body is larger than this [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    max_xml_size: Option<u64>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let endpoint = args.endpoint.serving(&args.sources, &args.options.dashboard);
    ensure!(endpoint.is_some(), Usage("name a [NAME=]URL to serve, or a --config file with sources".into()));
    let plan = Plan {
        options: &args.options,
        endpoint,
        mounts: Vec::new(),
        lifetime: Lifetime::UntilStopped,
        is_background: false,
    };
    plan.run(|_| Ok(()))
}

impl EndpointOptions {
    /// The endpoint for `arguments` and the configured sources, if there are any.
    pub(crate) fn serving<'a>(
        &'a self,
        arguments: &'a [String],
        access: &'a DashboardOptions,
    ) -> Option<Endpoint<'a>> {
        let mut buckets: Vec<_> = arguments.iter().map(|argument| split(argument)).collect();
        let configured = config::sources().iter().map(|source| (source.name.clone(), source.url.as_str()));
        let configured: Vec<_> = configured.filter(|bucket| !buckets.contains(bucket)).collect();
        buckets.extend(configured);
        (!buckets.is_empty()).then_some(Endpoint { buckets, options: self, access })
    }
}

/// An S3 endpoint as the command line describes it.
pub(crate) struct Endpoint<'a> {
    /// Names and URLs.
    buckets: Vec<(String, &'a str)>,
    options: &'a EndpointOptions,
    access: &'a DashboardOptions,
}

impl Endpoint<'_> {
    pub(crate) fn bind(&self, fs: &FileSystem) -> anyhow::Result<S3Endpoint> {
        let endpoint =
            self.builder(fs)?.bind(self.options.s3_listen).map_err(|error| match error.kind() {
                ErrorKind::Invalid => anyhow::Error::new(Usage(error.to_string())),
                _ => error.into(),
            })?;
        for (_, url) in &self.buckets {
            own_origin::refuse(fs, url, endpoint.address())?;
        }
        Ok(endpoint)
    }

    /// Equal for endpoints that would serve the same, to the same clients.
    pub(crate) fn digest(&self) -> String {
        let buckets: BTreeSet<_> = self
            .buckets
            .iter()
            .map(|(name, url)| (name, canonical(url), config::allows_writes(url)))
            .collect();
        let DashboardOptions { no_auth, allow_host, limits, tls, .. } = self.access;
        let keys = (secret(ACCESS_KEY), secret(SECRET_KEY));
        digest([format!(
            "endpoint {:?}",
            (buckets, self.options, no_auth, allow_host, limits, tls.files(), keys)
        )])
    }

    fn builder(&self, fs: &FileSystem) -> anyhow::Result<S3EndpointBuilder> {
        let Self { buckets, options, access } = self;
        let mut builder = S3Endpoint::builder(fs.clone())
            .allow_writes(options.allow_writes)
            .limits(access.limits.listener())
            .no_auth(access.no_auth);
        if let Some(bytes) = options.max_xml_size {
            builder = builder.max_xml_size(bytes);
        }
        for host in &access.allow_host {
            builder = builder.allow_host(host);
        }
        for (name, url) in buckets {
            let allow_writes = config::allows_writes(url).unwrap_or(options.allow_writes);
            builder = builder.bucket(name, *url).allow_writes_to(name, allow_writes);
        }
        if let Some(tls) = access.tls.config()? {
            builder = builder.tls(tls);
        }
        match (secret(ACCESS_KEY), secret(SECRET_KEY)) {
            (Some(access_key), Some(secret_key)) => Ok(builder.keys(&access_key, &secret_key)),
            (None, None) if access.no_auth || options.s3_listen.ip().to_canonical().is_loopback() => {
                Ok(builder)
            }
            (None, None) => bail!(Usage(format!(
                "--s3-listen {} can be reached from other machines: set {ACCESS_KEY} and {SECRET_KEY}, or pass --no-auth",
                options.s3_listen
            ))),
            _ => bail!(Usage(format!("set both {ACCESS_KEY} and {SECRET_KEY}, or neither"))),
        }
    }
}

/// A source's bucket name and URL.
fn split(source: &str) -> (String, &str) {
    if let (Some(name), url) = split_name(source) {
        return (name.to_owned(), url);
    }
    let (authority, path) = match source.split_once("://") {
        Some((_, rest)) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", source),
    };
    // In `abfss://container@account`, the bucket comes first. Anywhere else an `@` is refused later.
    let is_container = |name: &&str| !name.contains(':') && !is_http(source);
    let container = authority.split_once('@').map(|(name, _)| name).filter(is_container);
    let host = container
        .unwrap_or_else(|| authority.rsplit('@').next().unwrap_or("").split(':').next().unwrap_or(""));
    if !host.is_empty() {
        return (host.to_owned(), source);
    }
    let folder = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
    (folder.file_name().unwrap_or_default().to_string_lossy().into_owned(), source)
}
