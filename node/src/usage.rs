//! Whether anyone is using the node, and when it may leave because nobody is.

use std::time::Duration;

use tokio::sync::watch;

#[derive(Debug)]
struct State {
    users: usize,
    /// `Duration::MAX` for a node that stays.
    idle_timeout: Duration,
}

/// Counts the node's users. Clones share the count.
#[derive(Debug, Clone)]
pub(crate) struct Usage(watch::Sender<State>);

/// Keeps the node from being idle until it is dropped.
#[derive(Debug)]
pub(crate) struct InUse(Usage);

impl Usage {
    pub(crate) fn new(idle_timeout: Duration) -> Self {
        Self(watch::Sender::new(State { users: 0, idle_timeout }))
    }

    pub(crate) fn begin(&self) -> InUse {
        self.0.send_modify(|state| state.users += 1);
        InUse(self.clone())
    }

    /// Raises the timeout to `idle_timeout`, if it is shorter.
    pub(crate) fn extend(&self, idle_timeout: Duration) {
        self.0.send_modify(|state| state.idle_timeout = state.idle_timeout.max(idle_timeout));
    }

    /// Counts a listener as a user whenever it has `connections`, until it closes.
    pub(crate) async fn follow(self, mut connections: watch::Receiver<usize>) {
        // Any change is a use, even that of a connection which has already gone again.
        while connections.changed().await.is_ok() {
            let _in_use = self.begin();
            let _ = connections.wait_for(|&open| open == 0).await;
        }
    }

    /// Completes once there has been no user for the whole timeout.
    pub(crate) async fn idle(&self) {
        let mut changes = self.0.subscribe();
        while let Ok(timeout) =
            changes.wait_for(|state| state.users == 0).await.map(|state| state.idle_timeout)
        {
            if tokio::time::timeout(timeout, changes.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.users -= 1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn the_longest_timeout_runs_from_the_end_of_the_last_use() {
        let (usage, start) = (Usage::new(2 * MINUTE), Instant::now());
        let (listener, connections) = watch::channel(0);
        tokio::spawn(usage.clone().follow(connections));
        let clients = async {
            listener.send_replace(1);
            sleep(10 * MINUTE).await;
            listener.send_replace(0);
            sleep(MINUTE).await;
            usage.extend(5 * MINUTE);
            usage.extend(MINUTE);
            sleep(4 * MINUTE).await;
            listener.send_replace(1);
            listener.send_replace(0);
        };
        let (idle_after, ()) = tokio::join!(async { (usage.idle().await, start.elapsed()).1 }, clients);
        assert_eq!(idle_after, 20 * MINUTE);
    }
}
