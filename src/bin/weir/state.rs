//! What outlives a command: the summaries of jobs, notes of unfinished uploads, and what `sync` has found equal.

use std::path::PathBuf;

use tensorweir::dashboard::Archive;

/// The folder `name` among this user's state, if the user has a home.
pub(crate) fn folder(name: &str) -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    Some(state.join("tensorweir").join(name))
}

/// The archive of this user's nodes. Those that answer other users have one apart, so that it shows them nothing else.
pub(crate) fn archive(is_private: bool) -> Option<Archive> {
    folder(if is_private { "jobs" } else { "shared-jobs" }).map(Archive::new)
}
