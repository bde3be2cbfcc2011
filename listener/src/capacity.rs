//! How many connections a listener has room for, and what it does with the rest.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

const MAX_REFUSALS: usize = 64;
/// How long a refused client gets to send its request and read the reply.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Capacity {
    pub(super) connections: usize,
    /// Connections that may be hearing their refusal at once. Any more wait in the backlog.
    pub(super) refusals: usize,
    /// What to raise for more connections.
    remedy: String,
    last_warning: Option<Instant>,
}

impl Capacity {
    /// Room for `wanted` connections, or as many as the process's limit on open files allows.
    pub(super) fn new(wanted: usize) -> Self {
        let files = open_file_limit();
        // Each client may need a second descriptor, for the origin or a file. The last fifth is for
        // refusals, other listeners and the rest of the process.
        let allowed = files / 5 * 2;
        let remedy = if allowed < wanted {
            format!("raise the limit of {files} open files (ulimit -n, LimitNOFILE)")
        } else {
            "raise --max-connections".to_owned()
        };
        let refusals = (files / 20).clamp(1, MAX_REFUSALS);
        Self { connections: wanted.min(allowed), refusals, remedy, last_warning: None }
    }

    pub(super) fn warn_full(&mut self, listener: impl Display) {
        if self.is_warning_due() {
            let Self { connections, remedy, .. } = self;
            tracing::warn!("{listener} has {connections} connections and answers more with 503; {remedy}");
        }
    }

    pub(super) fn warn_failed(&mut self, listener: impl Display, error: &io::Error) {
        if self.is_warning_due() {
            tracing::warn!("{listener} cannot take a connection: {error}");
        }
    }

    fn is_warning_due(&mut self) -> bool {
        let is_due = self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(unix)]
fn open_file_limit() -> usize {
    let soft = rlimit::Resource::NOFILE.get_soft().ok();
    soft.and_then(|soft| soft.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn open_file_limit() -> usize {
    usize::MAX
}

/// Tells a client to try again.
pub(super) async fn refuse(mut stream: TcpStream) {
    const REPLY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
        content-type: text/plain\r\ncontent-length: 21\r\n\r\ntoo many connections\n";
    let refusal = async {
        stream.write_all(REPLY).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and the client could lose the reply.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(REFUSAL_TIMEOUT, refusal).await;
}
