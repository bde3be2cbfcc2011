//! What a command that reads runs on: the cached filesystem and, if asked for, the dashboard.

use std::borrow::Cow;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tensorweir::dashboard::Dashboard;
use tensorweir::dashboard::diagnosis::Diagnosis;
use tensorweir::filesystem::{FileSystemBuilder, blocking};

use crate::exit::{Usage, note};
use crate::node::DASHBOARD;
use crate::options::ReadOptions;
use crate::variables::LISTEN_VARIABLE;
use crate::{metrics, report};

/// Everything reports to the global metrics registry.
pub(crate) struct Session {
    pub(crate) fs: blocking::FileSystem,
    /// Serves until the session is dropped.
    dashboard: Option<Dashboard>,
}

impl Session {
    /// Takes credentials from the environment, and starts the dashboard if `--listen` is set.
    pub(crate) fn start(options: &ReadOptions) -> anyhow::Result<Self> {
        let mut session = Self::new(options.cache.apply(FileSystemBuilder::from_env()?)?)?;
        if let Some(address) = options.dashboard.listen {
            match options.dashboard.builder(address).and_then(|builder| Ok(builder.start(address)?)) {
                Ok(dashboard) => session.show(dashboard),
                // The address is a node's, which is running beside this job.
                Err(error) if options.dashboard.inherits_address() => {
                    note(format_args!("No dashboard at {LISTEN_VARIABLE}: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        if session.dashboard.is_none() && options.dashboard.report.is_some() {
            metrics::register()?;
            report::follow(&Dashboard::builder().record()?);
        }
        Ok(session)
    }

    /// As [`start`](Self::start), for a server: it always has a dashboard, whose `/healthz` waits for
    /// [`set_ready`](Self::set_ready).
    pub(crate) fn with_dashboard(options: &ReadOptions) -> anyhow::Result<Self> {
        let mut session = Self::new(options.cache.apply(FileSystemBuilder::from_env()?)?)?;
        let address = options.dashboard.listen.unwrap_or(DASHBOARD);
        let builder = options.dashboard.builder(address)?.ready(false);
        let insists = options.dashboard.insists_on_address();
        session.show(if insists { builder.start(address)? } else { builder.start_near(address)? });
        Ok(session)
    }

    pub(crate) fn set_ready(&self, ready: bool) {
        if let Some(dashboard) = &self.dashboard {
            dashboard.set_ready(ready);
        }
    }

    /// A session without a dashboard.
    pub(crate) fn new(builder: FileSystemBuilder) -> anyhow::Result<Self> {
        // The usual soft limit of 1,024 open files is for programs that use `select`, which we do not.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::debug!("cannot raise the limit on open files: {error}");
        }
        // Building does no I/O, so it can only fail on settings that do not fit together.
        let fs = builder.build().map_err(|error| Usage(error.to_string()))?;
        Ok(Self { fs: blocking::FileSystem::new(fs)?, dashboard: None })
    }

    /// Tells the user where `dashboard` is, and keeps it up for as long as the session.
    pub(crate) fn show(&mut self, dashboard: Dashboard) {
        report::follow(dashboard.recording());
        note(format_args!("Dashboard: {}", self.dashboard.insert(dashboard).url()));
    }

    /// What the dashboard says at this moment, if there is one.
    pub(crate) fn diagnosis(&self) -> Option<Diagnosis> {
        Some(self.dashboard.as_ref()?.recording().diagnosis())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.fs.block_on(self.fs.inner().flush_disk());
    }
}

/// A bar on stderr that counts bytes and vanishes when dropped. It is hidden off a terminal.
pub(crate) fn progress(total_bytes: u64, message: impl Into<Cow<'static, str>>) -> ProgressBar {
    const TEMPLATE: &str = "{msg} {wide_bar:.cyan/dim} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left";
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total_bytes)
        .with_style(style.progress_chars("━╸─"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}
