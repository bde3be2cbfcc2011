//! Settings that hold for the URLs below one root only.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::{Backend, Error, ErrorKind, Result};

/// The settings of a bucket, a prefix or a folder, for [`FileSystemBuilder::source`](crate::FileSystemBuilder::source).
/// What is unset is taken from the filesystem's own.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SourceConfig {
    /// The server, for any scheme but `http`. All sources in one bucket must have the same.
    pub endpoint: Option<String>,
    /// The S3 region.
    pub region: Option<String>,
    /// The profile in `~/.aws`. As in botocore, it ranks above keys in variables.
    pub profile: Option<String>,
    /// Where S3 wants the bucket's name.
    pub addressing_style: Option<Addressing>,
    /// Whether we pay for requests to S3.
    pub requester_pays: Option<bool>,
    /// Whether requests go without credentials.
    pub anonymous: Option<bool>,
    /// Headers for a web server. They are never sent to another host that it redirects to.
    pub headers: BTreeMap<String, String>,
    /// How long a file's version is trusted without asking.
    pub stat_ttl: Option<Duration>,
}

impl SourceConfig {
    /// The names of the settings that it has for reaching its server.
    pub(crate) fn connection_settings(&self) -> impl Iterator<Item = &'static str> {
        let settings = [
            ("endpoint", self.endpoint.is_some()),
            ("region", self.region.is_some()),
            ("profile", self.profile.is_some()),
            ("addressing-style", self.addressing_style.is_some()),
            ("requester-pays", self.requester_pays.is_some()),
            ("anonymous", self.anonymous.is_some()),
            ("headers", !self.headers.is_empty()),
        ];
        settings.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name)
    }
}

/// The endpoint and the headers may hold secrets.
impl fmt::Debug for SourceConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SourceConfig").field(&self.connection_settings().collect::<Vec<_>>()).finish()
    }
}

/// Where a request to S3 names its bucket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Addressing {
    /// In the host on AWS, if the name allows that, and in the path on any other server.
    #[default]
    Auto,
    /// `https://host/bucket/key`
    Path,
    /// `https://bucket.host/key`
    Virtual,
}

impl FromStr for Addressing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "path" => Ok(Self::Path),
            "virtual" => Ok(Self::Virtual),
            _ => Err(Error::new(
                ErrorKind::Invalid,
                format!("the addressing style {text:?} is not auto, path or virtual"),
            )),
        }
    }
}

/// A source within its bucket.
#[derive(Clone)]
pub(crate) struct Source {
    /// Empty, or ending in `/`.
    pub(crate) prefix: String,
    /// `None` if it has no connection settings of its own.
    pub(crate) backend: Option<Arc<dyn Backend>>,
    pub(crate) stat_ttl: Option<Duration>,
}

impl Source {
    /// Its own name, without the last slash, is in it too.
    pub(crate) fn holds(&self, key: &str) -> bool {
        key.starts_with(&self.prefix) || self.prefix.strip_suffix('/') == Some(key)
    }
}
