//! Accepting the socket's clients.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_filesystem::Result;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Claim;
use super::protocol::{Connection, Reply};
use super::session::{Shared, converse};

/// Further clients wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// How long the end of the node waits for a client that does not read.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// The connections of those who wait for the node's end.
#[derive(Debug, Default)]
pub struct Waiters(Vec<Connection>);

/// Answers clients until it is finished or dropped.
pub(crate) struct Server {
    finish: oneshot::Sender<()>,
    task: JoinHandle<Waiters>,
}

impl Server {
    pub(crate) fn spawn(claim: Claim, shared: Arc<Shared>) -> Self {
        let (finish, finished) = oneshot::channel();
        Self { finish, task: tokio::spawn(accept(claim, shared, finished)) }
    }

    /// Removes the socket, and tells those who asked the node to stop how that went.
    pub(crate) async fn finish(self, outcome: &Result<()>) -> Waiters {
        drop(self.finish);
        let mut waiters = self.task.await.unwrap_or_default();
        let reply =
            outcome.as_ref().map_or_else(|error| Reply::Error(error.to_string()), |()| Reply::Done {});
        for connection in &mut waiters.0 {
            let _ = timeout(FAREWELL_TIMEOUT, connection.send(&reply)).await;
        }
        waiters
    }
}

async fn accept(claim: Claim, shared: Arc<Shared>, mut finished: oneshot::Receiver<()>) -> Waiters {
    let (mut connections, mut waiters) = (JoinSet::new(), Waiters::default());
    loop {
        tokio::select! {
            biased;
            Some(ended) = connections.join_next() => match ended {
                Ok(Ok(waiter)) => waiters.0.extend(waiter),
                failure => tracing::debug!("a client of the socket failed: {failure:?}"),
            },
            _ = &mut finished => return waiters,
            accepted = claim.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(stream, Arc::clone(&shared))),
                // Most likely out of file descriptors. Trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(50)).await,
            },
        }
    }
}
