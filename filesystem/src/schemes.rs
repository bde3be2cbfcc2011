//! The built-in schemes, and the back ends that their settings make.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::filesystem::Factory;
use crate::location::{LOCAL, Location, Shown, as_directory, normalize_path};
use crate::sources::Source;
use crate::{Error, ErrorKind, LocalBackend, Result, SourceConfig};

/// The names of Azure's storage. All but the first may have the account in the URL.
pub(crate) const AZURE: [&str; 5] = ["az", "abfs", "abfss", "wasb", "wasbs"];

/// The settings of each built-in scheme.
#[derive(Clone, Default)]
pub(crate) struct Schemes {
    pub(crate) anonymous: bool,
    pub(crate) requester_pays: bool,
    #[cfg(feature = "aws")]
    pub(crate) s3: crate::S3Config,
    #[cfg(feature = "gcp")]
    pub(crate) gcs: crate::GcsConfig,
    #[cfg(feature = "azure")]
    pub(crate) azure: crate::AzureConfig,
    #[cfg(feature = "http")]
    pub(crate) http: crate::HttpConfig,
    #[cfg(feature = "http")]
    pub(crate) hub: crate::HubConfig,
}

impl Schemes {
    pub(crate) fn from_env() -> Result<Self> {
        Ok(Self {
            #[cfg(feature = "aws")]
            s3: crate::S3Config::from_env()?,
            #[cfg(feature = "gcp")]
            gcs: crate::GcsConfig::from_env()?,
            #[cfg(feature = "azure")]
            azure: crate::AzureConfig::from_env()?,
            #[cfg(feature = "http")]
            hub: crate::HubConfig::from_env()?,
            ..Self::default()
        })
    }

    /// What makes the back ends of each scheme, with these settings as `source` changes them.
    #[cfg_attr(not(feature = "remote"), allow(unused_variables))]
    pub(crate) fn factories(&self, source: &SourceConfig) -> Result<BTreeMap<String, Factory>> {
        let mut schemes = BTreeMap::<String, Factory>::new();
        let (anonymous, endpoint) = (source.anonymous.unwrap_or(self.anonymous), &source.endpoint);
        schemes.insert(LOCAL.to_owned(), Arc::new(|_| Ok(Arc::new(LocalBackend::unconfined()))));
        #[cfg(feature = "aws")]
        {
            let s3 = crate::backend::s3::S3::new(self.s3.for_source(source, self.requester_pays)?, anonymous);
            schemes.insert("s3".to_owned(), Arc::new(move |bucket| s3.bucket(bucket)));
        }
        #[cfg(feature = "gcp")]
        {
            let config = endpoint.iter().fold(self.gcs.clone(), crate::GcsConfig::endpoint);
            let gcs = crate::backend::gcs::Gcs::new(config, anonymous);
            schemes.insert("gs".to_owned(), Arc::new(move |bucket| gcs.bucket(bucket)));
        }
        #[cfg(feature = "azure")]
        {
            let config = endpoint.iter().fold(self.azure.clone(), crate::AzureConfig::endpoint);
            let azure = crate::backend::azure::Azure::new(config, anonymous);
            let factory: Factory = Arc::new(move |container| azure.container(container));
            schemes.extend(AZURE.map(|name| (name.to_owned(), Arc::clone(&factory))));
        }
        #[cfg(feature = "http")]
        {
            for scheme in ["http", "https"] {
                let (http, headers) =
                    (crate::backend::http::Http::new(scheme, &self.http), source.headers.clone());
                schemes
                    .insert(scheme.to_owned(), Arc::new(move |authority| http.server(authority, &headers)));
            }
            let config = endpoint.iter().fold(self.hub.clone(), crate::HubConfig::endpoint);
            let hub = crate::backend::hub::Hub::new(config, anonymous);
            schemes.insert("hf".to_owned(), Arc::new(move |owner| hub.owner(owner)));
        }
        Ok(schemes)
    }

    /// The sources of each bucket, by its root. A longer prefix comes before a shorter.
    pub(crate) fn sources(
        &self,
        configs: &[(String, SourceConfig)],
    ) -> Result<BTreeMap<String, Vec<Source>>> {
        let mut by_root = BTreeMap::<String, Vec<Source>>::new();
        for (url, config) in configs {
            let mut add = || {
                let location = Location::parse(url)?;
                let (source, others) =
                    (self.source(&location, config)?, by_root.entry(location.root().into()).or_default());
                // Caches know a file by its URL, so that must not lead to two servers.
                let mut servers = others.iter().filter_map(|other| other.backend.as_ref());
                if source
                    .backend
                    .as_ref()
                    .is_some_and(|own| servers.any(|other| other.namespace() != own.namespace()))
                {
                    return Err(invalid("another source has this bucket at another endpoint".to_owned()));
                }
                others
                    .insert(others.partition_point(|other| other.prefix.len() > source.prefix.len()), source);
                Ok(())
            };
            add().map_err(|error: Error| error.context(Shown(url)))?;
        }
        Ok(by_root)
    }

    fn source(&self, location: &Location<'_>, config: &SourceConfig) -> Result<Source> {
        let scheme = &*location.scheme;
        let applies = |setting: &str| match scheme {
            "s3" => setting != "headers",
            "http" | "https" => setting == "headers",
            LOCAL => false,
            _ => matches!(setting, "endpoint" | "anonymous"),
        };
        if let Some(setting) = config.connection_settings().find(|setting| !applies(setting)) {
            return Err(invalid(format!("`{setting}` means nothing for a {scheme}:// source")));
        }
        let backend = match config.connection_settings().next() {
            Some(_) => {
                self.factories(config)?.get(scheme).map(|factory| factory(location.bucket)).transpose()?
            }
            None => None,
        };
        let key = if scheme == LOCAL { normalize_path(&location.key) } else { location.key.clone() };
        Ok(Source { prefix: as_directory(&key), backend, stat_ttl: config.stat_ttl })
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
