//! When a folder last changed, which no store records.
//!
//! Python, for one, lists a folder of modules again only once its time has moved. So a stat of a folder that has
//! been listed compares the first page of its names with what that was.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tensorweir_filesystem::backend::ListPage;

#[derive(Debug)]
pub(super) struct FolderTime(Mutex<State>);

#[derive(Debug)]
struct State {
    changed: SystemTime,
    /// A digest of the names, and when they were asked for.
    listed: Option<(u64, Instant)>,
}

impl FolderTime {
    /// It starts at the present, since the folder may have changed while the kernel had forgotten it.
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { changed: SystemTime::now(), listed: None }))
    }

    pub(super) fn get(&self) -> SystemTime {
        self.0.lock().changed
    }

    pub(super) fn touch(&self) {
        self.0.lock().changed = SystemTime::now();
    }

    /// How long ago its names were checked, if anyone has listed them.
    pub(super) fn age(&self) -> Option<Duration> {
        self.0.lock().listed.map(|(_, asked)| asked.elapsed())
    }

    pub(super) fn note_first_page(&self, page: &ListPage, asked: Instant) {
        let mut hasher = DefaultHasher::new();
        page.objects.iter().map(|(key, _)| key).chain(&page.prefixes).for_each(|name| name.hash(&mut hasher));
        let (digest, mut state) = (hasher.finish(), self.0.lock());
        if state.listed.replace((digest, asked)).is_some_and(|(before, _)| before != digest) {
            state.changed = SystemTime::now();
        }
    }
}
