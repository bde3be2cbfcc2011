//! Which URL a bucket and a key stand for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tensorweir_filesystem::route::Route;
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Result};

use super::error::Fault;

/// What S3 percent-encodes in a key.
pub(crate) const IN_KEY: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Debug)]
pub(crate) struct Buckets {
    by_name: BTreeMap<String, Bucket>,
    /// The bucket of each host name `BUCKET.DOMAIN`.
    by_host: BTreeMap<String, String>,
    pub(crate) created: SystemTime,
}

impl Buckets {
    pub(crate) fn new(fs: &FileSystem, sources: Vec<(String, String)>, domains: &[String]) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for (name, url) in sources {
            if !is_bucket_name(&name) {
                let rule = "use letters, digits, '.', '-' and '_'";
                return Err(Error::new(ErrorKind::Invalid, format!("{name:?} cannot name a bucket: {rule}")));
            }
            if by_name.contains_key(&name) {
                return Err(Error::new(ErrorKind::Invalid, format!("two sources are both named {name}")));
            }
            let root = fs.confine(&url)?;
            by_name.insert(name, Bucket::new(fs.route(&root)?, root));
        }
        // Only below domains that we know. A machine's own name may well begin with a bucket's.
        let domains: Vec<_> =
            domains.iter().map(|domain| without_port(domain)).chain(["localhost".into()]).collect();
        let hosts = domains.iter().flat_map(|domain| {
            by_name.keys().map(move |name| (format!("{}.{domain}", name.to_ascii_lowercase()), name.clone()))
        });
        let by_host = hosts.filter(|(host, _)| !domains.contains(host)).collect();
        Ok(Self { by_name, by_host, created: SystemTime::now() })
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &String> {
        self.by_host.keys()
    }

    /// The bucket that a virtual-hosted request names in its `Host`.
    pub(crate) fn in_host(&self, host: &str) -> Option<&str> {
        self.by_host.get(&without_port(host)).map(String::as_str)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Bucket, Fault> {
        let missing =
            || Fault::new(StatusCode::NOT_FOUND, "NoSuchBucket", format!("no bucket is named {name}"));
        self.by_name.get(name).ok_or_else(missing)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }
}

fn without_port(host: &str) -> String {
    host.split(':').next().unwrap_or(host).to_ascii_lowercase()
}

fn is_bucket_name(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

#[derive(Debug)]
pub(crate) struct Bucket {
    /// A URL that ends in `/`.
    root: String,
    kind: Kind,
    pub(crate) route: Arc<Route>,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Store,
    Folder,
    Web,
}

impl Bucket {
    fn new(route: Arc<Route>, root: String) -> Self {
        let kind = match root.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("folder") => Kind::Folder,
            Some("http" | "https") => Kind::Web,
            _ => Kind::Store,
        };
        Self { root, kind, route }
    }

    pub(crate) fn root(&self) -> &str {
        &self.root
    }

    /// What the origin's own keys have before ours.
    pub(crate) fn prefix(&self) -> &str {
        self.root.splitn(4, '/').nth(3).unwrap_or("")
    }

    pub(crate) fn url(&self, key: &str) -> Result<String, Fault> {
        if key.is_empty() || !self.can_hold(key) {
            return Err(Fault::invalid(
                "this key has a '.', '..' or empty segment, so it could name another object",
            ));
        }
        Ok(match self.kind {
            Kind::Web => format!("{}{}", self.root, utf8_percent_encode(key, IN_KEY)),
            _ => [&self.root, key].concat(),
        })
    }

    /// Whether `key` means itself to the origin. A file system or a server on the way might resolve it otherwise.
    pub(crate) fn can_hold(&self, key: &str) -> bool {
        let is_plain =
            |segment| !matches!(segment, "." | "..") && (self.kind == Kind::Store || !segment.is_empty());
        key.split_terminator('/').all(is_plain)
    }
}
