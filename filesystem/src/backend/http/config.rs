//! Settings of the HTTP client.

use std::time::Duration;

use object_store::client::HttpClient;
use reqwest::redirect::Policy;

use crate::backend::transport::CONNECT_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Settings for `http://` and `https://` URLs.
#[derive(Debug, Clone)]
pub struct HttpConfig {
    max_redirects: usize,
    pub(super) max_unsized: u64,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { max_redirects: 10, max_unsized: 16 << 20 }
    }
}

impl HttpConfig {
    /// How many redirects one request follows, by default 10. None leads from `https` to `http`.
    pub fn max_redirects(self, count: usize) -> Self {
        Self { max_redirects: count, ..self }
    }

    /// The largest file that is read from a server that never states its size, by default 16 MiB. Each request
    /// for such a file holds all of it in memory, outside the cache's budget.
    pub fn max_unsized(self, bytes: u64) -> Self {
        Self { max_unsized: bytes, ..self }
    }

    pub(super) fn client(&self, secure: bool, idle_timeout: Duration) -> Result<HttpClient> {
        let builder = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("tensorweir/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::limited(self.max_redirects))
                // It would hand a signed query string to the target of a redirect.
                .referer(false)
                .https_only(secure)
                .http1_only()
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(idle_timeout);
            // Another crate may have turned these on, and ranges count stored bytes.
            builder.no_gzip().no_brotli().no_zstd().no_deflate()
        };
        let client = match builder().build() {
            // Plain HTTP works in a container that has no certificates.
            Err(_) if !secure => builder().tls_certs_only([]).build(),
            client => client,
        };
        client.map(HttpClient::new).map_err(|_| {
            Error::new(ErrorKind::FailedPrecondition, "cannot set up TLS; are CA certificates installed?")
        })
    }
}
