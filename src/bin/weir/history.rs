//! Where nodes keep the summaries of the jobs that have ended.

use std::path::PathBuf;

use tensorweir::dashboard::Archive;

/// The archive of this user's nodes. Those that answer other users have one apart, so that it shows them nothing else.
pub(crate) fn archive(is_private: bool) -> Option<Archive> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    Some(Archive::new(state.join("tensorweir").join(if is_private { "jobs" } else { "shared-jobs" })))
}
