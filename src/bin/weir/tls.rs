//! `--tls-cert` and `--tls-key`, whose files are read again when they change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::exit::Usage;

const REREAD_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct TlsOptions {
    /// Serve HTTPS on every listener, with the chain in this PEM file. It is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "TLS")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "TLS")]
    tls_key: Option<PathBuf>,
}

impl TlsOptions {
    /// Where the files are, whatever the working directory. Links stay, since Kubernetes renews by moving one.
    pub(crate) fn files(&self) -> Option<[PathBuf; 2]> {
        let files = [self.tls_cert.as_ref()?, self.tls_key.as_ref()?];
        Some(files.map(|file| std::path::absolute(file).unwrap_or_else(|_| file.clone())))
    }

    pub(crate) fn config(&self) -> anyhow::Result<Option<Arc<ServerConfig>>> {
        let Some(files) = self.files() else { return Ok(None) };
        let key = load(&files).map_err(|error| Usage(format!("{error:#}")))?;
        let certificate =
            Certificate { files, latest: Mutex::new(Latest { key, read: Instant::now(), is_broken: false }) };
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Some(Arc::new(builder.with_cert_resolver(Arc::new(certificate)))))
    }
}

#[derive(Debug)]
struct Certificate {
    files: [PathBuf; 2],
    latest: Mutex<Latest>,
}

#[derive(Debug)]
struct Latest {
    key: Arc<CertifiedKey>,
    read: Instant,
    is_broken: bool,
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.read.elapsed() >= REREAD_EVERY {
            let loaded = load(&self.files);
            let was_broken = std::mem::replace(&mut latest.is_broken, loaded.is_err());
            match loaded {
                Ok(key) => latest.key = key,
                // Between the renewal of one file and that of the other, they do not match.
                Err(error) if !was_broken => tracing::warn!("keeping the old certificate: {error:#}"),
                Err(_) => {}
            }
            latest.read = Instant::now();
        }
        Some(Arc::clone(&latest.key))
    }
}

fn load([certificate, key]: &[PathBuf; 2]) -> anyhow::Result<Arc<CertifiedKey>> {
    // A byte-order mark hides what follows it, and files that were joined may have one each.
    let read = |flag: &str, file: &Path| {
        anyhow::Ok(
            fs::read_to_string(file).with_context(|| format!("{flag} {file:?}"))?.replace('\u{feff}', ""),
        )
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(read("--tls-cert", certificate)?.as_bytes())
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    anyhow::ensure!(!chain.is_empty(), "--tls-cert {certificate:?} holds no certificate in PEM format");
    let secret = PrivateKeyDer::from_pem_slice(read("--tls-key", key)?.as_bytes()).ok();
    let secret =
        secret.with_context(|| format!("--tls-key {key:?} holds no unencrypted key in PEM format"))?;
    let pair = CertifiedKey::from_der(chain, secret, &default_provider());
    Ok(Arc::new(pair.context("--tls-key is not the key of --tls-cert")?))
}
