//! The demo's session, whose cache it can replace while the dashboard stays up.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context as _;
use tensorweir::dashboard::Dashboard;
use tensorweir::dashboard::diagnosis::Diagnosis;
use tensorweir::filesystem::{FileSystem, FileSystemBuilder, blocking};
use tensorweir::monitoring::Registry;

use crate::session::Session;

/// Shared by the thread that trains and the one that ends the session, which may come at any time.
#[derive(Clone)]
pub(super) struct Host(Arc<Mutex<Option<Session>>>);

impl Host {
    /// Shows the dashboard over an unlisted stand-in, because a report keeps alive the caches that it finds then.
    pub(super) fn new(dashboard: Dashboard, builder: FileSystemBuilder) -> anyhow::Result<Self> {
        let mut session = Session::new(FileSystem::builder().registry(Registry::new()))?;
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
            // Made while the old one lives, it gets a name of its own, and so no counter starts again from zero.
            session.fs = Session::new(builder)?.fs.clone();
            Ok(())
        })
    }

    fn with<T>(&self, use_it: impl FnOnce(&mut Session) -> anyhow::Result<T>) -> anyhow::Result<T> {
        use_it(self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().context("the demo has ended")?)
    }
}
