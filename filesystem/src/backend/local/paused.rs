//! The sorted keys of the folders in which a page ended, so that the next page need not read them again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;

/// Reading a folder with fewer keys again costs little beside a page.
const FEWEST_KEYS: usize = 256;
const MOST_FOLDERS: usize = 16;
/// A folder that no page has asked for between two sweeps is let go.
const SWEEP: Duration = Duration::from_secs(30);

/// What a folder held under names with one start.
#[derive(Debug)]
pub(super) struct Contents {
    /// The folder and that start.
    pub(super) prefix: String,
    /// Changes whenever a name comes or goes. `None` where that is not certain.
    pub(super) version: Option<String>,
    pub(super) read_at: std::time::Instant,
    /// Sorted. Those of folders end in `/`.
    pub(super) keys: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Paused {
    /// From the least recently used, each with whether it was used since the last sweep.
    folders: Mutex<Vec<(Arc<Contents>, bool)>>,
    sweeper: Mutex<Option<JoinHandle<()>>>,
}

impl Paused {
    pub(super) fn get(&self, prefix: &str) -> Option<Arc<Contents>> {
        let mut folders = self.folders.lock();
        let at = folders.iter().position(|(kept, _)| kept.prefix == prefix)?;
        let (contents, _) = folders.remove(at);
        folders.push((Arc::clone(&contents), true));
        Some(contents)
    }

    /// Keeps `contents`, unless a later reading is kept. So no listing goes on with keys older than itself.
    pub(super) fn keep(&self, contents: Arc<Contents>) {
        self.forget(&contents);
        let mut folders = self.folders.lock();
        if contents.keys.len() >= FEWEST_KEYS
            && !folders.iter().any(|(kept, _)| kept.prefix == contents.prefix)
        {
            if folders.len() == MOST_FOLDERS {
                folders.remove(0);
            }
            folders.push((contents, true));
        }
    }

    /// Lets go of `contents`, and of any earlier reading.
    pub(super) fn forget(&self, contents: &Contents) {
        self.folders
            .lock()
            .retain(|(kept, _)| kept.prefix != contents.prefix || kept.read_at > contents.read_at);
    }

    /// Sees to it that the keys of a listing which is never finished are freed.
    pub(super) fn sweep_later(self: &Arc<Self>) {
        let mut sweeper = self.sweeper.lock();
        if !self.folders.lock().is_empty() && sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            *sweeper = Some(tokio::spawn(sweep(Arc::downgrade(self))));
        }
    }
}

async fn sweep(paused: Weak<Paused>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(paused) = paused.upgrade() else { return };
        let (mut sweeper, mut folders) = (paused.sweeper.lock(), paused.folders.lock());
        folders.retain_mut(|(_, was_used)| std::mem::take(was_used));
        if folders.is_empty() {
            *sweeper = None;
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(prefix: impl ToString) -> Arc<Contents> {
        let (prefix, keys) = (prefix.to_string(), vec![String::new(); FEWEST_KEYS]);
        Arc::new(Contents { prefix, version: None, read_at: std::time::Instant::now(), keys })
    }

    #[tokio::test(start_paused = true)]
    async fn few_folders_are_kept_and_only_while_they_are_used() {
        let paused = Arc::new(Paused::default());
        (0..=MOST_FOLDERS).for_each(|folder| paused.keep(contents(folder)));
        assert!(paused.get("0").is_none() && paused.get("1").is_some());
        paused.sweep_later();
        for _ in 0..6 {
            tokio::time::sleep(SWEEP / 2).await;
            assert!(paused.get("1").is_some());
        }
        assert!(paused.get("2").is_none());
        tokio::time::sleep(SWEEP * 3).await;
        assert!(paused.get("1").is_none());
    }
}
