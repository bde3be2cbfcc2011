//! `--report`: the file that is written when the process ends, however it ends.
//!
//! The state is the process's, like the signals and the metrics registry that it depends on. So a command
//! needs no code of its own for it, and none can forget a way out.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context as _;
use clap::ArgMatches;
use tempfile::NamedTempFile;
use tensorweir::dashboard::Recording;
use tensorweir::filesystem::parse_local_path;
use tensorweir::monitoring::Registry;
use tensorweir::monitoring::jobs::End;

use crate::exit::{note, one_line};
use crate::signals;

static PENDING: Mutex<Option<Pending>> = Mutex::new(None);

struct Pending {
    target: Target,
    recording: Option<Recording>,
    kept: Vec<Box<dyn Send>>,
}

/// Where a report goes, and in which format.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) path: PathBuf,
    is_json: bool,
}

impl Target {
    /// Tries the folder now, so that a mistake does not show only after hours of work.
    pub(crate) fn parse(path: PathBuf) -> Result<Self, String> {
        let path = parse_local_path(path).map_err(|error| error.to_string())?;
        let extension = path.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
        let is_json = match extension.as_deref() {
            _ if path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir() => {
                return Err("expected a file, not a folder".into());
            }
            Some("json") => true,
            Some("html" | "htm") => false,
            _ => return Err("expected a name that ends in .html or .json".into()),
        };
        let target = Self { path, is_json };
        // Looking the name up finds one that is too long.
        let named = target.path.try_exists().and_then(|_| target.temporary());
        named.map_err(|error| format!("cannot write in {}: {}", target.folder().display(), error.kind()))?;
        Ok(target)
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        // Only its owner can read this, as a report holds the names of files.
        tempfile::Builder::new().prefix(".weir-report-").tempfile_in(self.folder())
    }

    /// Replaces the file only once the new one is whole.
    fn write(&self, recording: &Recording) -> io::Result<()> {
        let report = recording.report();
        let mut file = self.temporary()?;
        file.write_all(if self.is_json { report.to_json() } else { report.to_html() }.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(&self.path).map(drop)?)
    }
}

fn pending() -> MutexGuard<'static, Option<Pending>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// If the command has `--report`, sees to it that a signal does not end the process before [`write()`].
pub(crate) fn prepare(matches: &ArgMatches) -> anyhow::Result<()> {
    let target = matches.subcommand().and_then(|(_, flags)| flags.try_get_one::<Target>("report").ok()?);
    let Some(target) = target.cloned() else { return Ok(()) };
    *pending() = Some(Pending { target, recording: None, kept: Vec::new() });
    Ok(signals::exit_when_stopped()?)
}

/// Makes `recording`, and the sources that exist now, the subject of the report if one is wanted.
pub(crate) fn follow(recording: &Recording) {
    if let Some(pending) = &mut *pending() {
        pending.recording = Some(recording.clone());
        pending.kept.push(Box::new(Registry::global().sources()));
    }
}

/// Keeps `subject` alive for the report, if one is wanted. Snapshots forget a cache, context or model that
/// is dropped, which a command does before it returns.
pub(crate) fn keep(subject: impl Send + 'static) {
    if let Some(pending) = &mut *pending() {
        pending.kept.push(Box::new(subject));
    }
}

/// Writes the report, once. There is none if the command ended before it could read anything.
pub(crate) fn write(end: End) -> anyhow::Result<()> {
    // Held to the end, so that no other thread ends the process while the file is half written.
    let mut pending = pending();
    let Some(Pending { target, recording: Some(recording), kept: _kept }) = pending.take() else {
        return Ok(());
    };
    Registry::global().accounts().own().end(end);
    let path = one_line(&target.path.to_string_lossy());
    target.write(&recording).with_context(|| format!("cannot write the report {path}"))?;
    note(format_args!("Report: {path}"));
    Ok(())
}
