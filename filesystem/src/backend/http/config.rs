//! Settings of the HTTP client.

/// Settings for `http://` and `https://` URLs.
#[derive(Debug, Clone)]
pub struct HttpConfig {
    pub(super) max_redirects: usize,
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
}
