//! The demo's session, whose cache it can replace while the dashboard stays up.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use tensorweir::dashboard::Dashboard;
use tensorweir::dashboard::diagnosis::Diagnosis;
use tensorweir::filesystem::{FileSystem, FileSystemBuilder, blocking};
use tensorweir::monitoring::Registry;

use crate::session::Session;

const CACHE_NAME: &str = "default";

/// Shared by the thread that trains and the one that ends the session, which may come at any time.
#[derive(Clone)]
pub(super) struct Host(Arc<Mutex<Option<Session>>>);

impl Host {
    /// Shows the dashboard before it makes a cache, because a report keeps alive those that it finds then.
    pub(super) fn new(dashboard: Dashboard, builder: FileSystemBuilder) -> anyhow::Result<Self> {
        let mut session = Session::new(unlisted())?;
        session.show(dashboard);
        let host = Self(Arc::new(Mutex::new(Some(session))));
        host.replace_cache(builder)?;
        Ok(host)
    }

    /// Takes the session away, to end it.
    pub(super) fn take(&self) -> Option<Session> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub(super) fn fs(&self) -> anyhow::Result<blocking::FileSystem> {
        self.with(|session| Ok(session.fs.clone()))
    }

    pub(super) fn diagnosis(&self) -> anyhow::Result<Diagnosis> {
        self.with(|session| session.diagnosis().context("the demo has no dashboard"))
    }

    /// Starts over with an empty cache, as a job that is run again with other flags does.
    pub(super) fn replace_cache(&self, builder: FileSystemBuilder) -> anyhow::Result<()> {
        self.with(|session| {
            // The new cache continues the old one's series only if it gets its name, so that must go first.
            session.fs = Session::new(unlisted())?.fs.clone();
            wait_for_name();
            session.fs = Session::new(builder)?.fs.clone();
            Ok(())
        })
    }

    fn with<T>(&self, use_it: impl FnOnce(&mut Session) -> anyhow::Result<T>) -> anyhow::Result<T> {
        use_it(self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().context("the demo has ended")?)
    }
}

/// A stand-in that no dashboard shows.
fn unlisted() -> FileSystemBuilder {
    FileSystem::builder().registry(Registry::new())
}

/// A dropped cache lives on until its I/O threads have stopped.
fn wait_for_name() {
    for _ in 0..200 {
        if Registry::global().register_source(CACHE_NAME).name() == CACHE_NAME {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}
