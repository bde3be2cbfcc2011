//! The writes under way, which a program must wait for before it stops their runtime.

use std::time::Duration;

use tokio::sync::watch;

use crate::FileSystem;

/// Less than the 10 s that Docker allows between SIGTERM and SIGKILL.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// Counts the [`WriteGuard`]s that are alive.
#[derive(Clone, Debug, Default)]
pub(crate) struct UnfinishedWrites(watch::Sender<()>);

/// Held until a write has been published or has removed what it began.
#[derive(Clone)]
pub(super) struct WriteGuard {
    _counted: watch::Receiver<()>,
}

impl UnfinishedWrites {
    pub(super) fn begin(&self) -> WriteGuard {
        WriteGuard { _counted: self.0.subscribe() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_closed()
    }

    pub(crate) async fn wait(&self) {
        if tokio::time::timeout(LONGEST_WAIT, self.0.closed()).await.is_err() {
            let count = self.0.receiver_count();
            tracing::warn!("gave up on unfinished writes ({count}); uploads or staging folders may remain");
        }
    }
}

impl FileSystem {
    /// Waits up to 8 s for the writes under way, as a program should before it stops its runtime: a write that
    /// was dropped removes its upload or staging folder in the background.
    pub async fn wait_for_writes(&self) {
        self.shared.write_budget.unfinished.wait().await;
    }
}
