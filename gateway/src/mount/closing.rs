//! Which close of a file is the one that publishes it.
//!
//! The kernel tells of every close, and only of those can it return an error. But a shell closes a file right after
//! `dup2`, a forked worker closes its copy when it ends, and the kernel closes the files of a process that was killed.
//! To publish on any of these would put half a file at the origin, so `/proc` is asked what kind of close it is.
//!
//! For a writer that cannot be seen there, as from a container to its host, every close publishes, a killed
//! writer's too.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::ffi::OsStrExt;

use fuser::INodeNo;

/// Set in a thread's flags while a signal ends it. That includes the signal with which `exit` ends other threads.
const PF_SIGNALED: u64 = 0x400;
const PF_EXITING: u64 = 0x4;

pub(super) enum Close {
    /// The writer is done.
    Last,
    /// The file is still being written.
    Early,
    /// The writer did not get to finish.
    Killed,
}

/// Who has used an open file, by their process ids.
pub(super) struct Users {
    pub(super) opener: u32,
    pub(super) writers: Vec<u32>,
}

/// The file whose descriptors are looked for.
#[derive(Clone, Copy)]
pub(super) struct Sought<'a> {
    pub(super) number: INodeNo,
    pub(super) name: &'a str,
}

impl Users {
    /// What it means that `thread` closes a descriptor of the file. By now that is gone from its table.
    pub(super) fn judge(&self, thread: u32, file: Sought<'_>) -> Close {
        let process = process_of(thread);
        let (has_written, is_opener) = (self.writers.contains(&process), process == self.opener);
        let is_killed = is_killed(thread);
        if is_killed && (has_written || is_opener) {
            return Close::Killed;
        }
        // The thread's own table is the process's, and is there even if the first thread has ended.
        if holds(thread, file) || (!is_opener && holds(self.opener, file)) {
            return Close::Early;
        }
        // As after `Popen(stdout=file)`. A writer does not wait for its children, which may be workers that never close.
        if !has_written
            && self.writers.iter().copied().chain(children(process)).any(|other| holds(other, file))
        {
            return Close::Early;
        }
        if is_killed { Close::Killed } else { Close::Last }
    }
}

pub(super) fn process_of(thread: u32) -> u32 {
    let status = read(&format!("/proc/{thread}/status"));
    status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok()).unwrap_or(thread)
}

fn is_killed(thread: u32) -> bool {
    let stat = read(&format!("/proc/{thread}/task/{thread}/stat"));
    // The fields as proc(5) numbers them. The second is the program's name, which may hold anything.
    let field =
        |number: usize| stat.rsplit_once(") ")?.1.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let (flags, status) = (field(9).unwrap_or(0), field(52).unwrap_or(0));
    // The kernel hides the status of another user's process. The flag then errs on the side of the old object.
    let is_hidden = || {
        fs::read_link(format!("/proc/{thread}/ns/user")).is_err_and(|error| error.kind() == PermissionDenied)
    };
    flags & PF_EXITING != 0 && (status & 0x7f != 0 || flags & PF_SIGNALED != 0 && is_hidden())
}

/// Whether a process has the file open for writing.
fn holds(process: u32, file: Sought<'_>) -> bool {
    let is_it = |descriptor: &OsStr| {
        // Not a stat, which would come back to this mount, and hang on any other that is dead.
        let path = fs::read_link(format!("/proc/{process}/fd/{}", descriptor.display())).ok()?;
        path.file_name().filter(|name| name.as_bytes().starts_with(file.name.as_bytes()))?;
        let info = read(&format!("/proc/{process}/fdinfo/{}", descriptor.display()));
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let writes = i32::from_str_radix(field("flags:")?, 8).ok()? & libc::O_ACCMODE != libc::O_RDONLY;
        // Linux tells the inode from 5.14 on.
        Some(writes && field("ino:").is_none_or(|number| number.parse() == Ok(file.number.0)))
    };
    let mut descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| is_it(&entry.file_name()) == Some(true))
}

fn children(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = threads.map(|thread| fs::read_to_string(thread.path().join("children")).unwrap_or_default());
    lists
        .flat_map(|list| Vec::from_iter(list.split_whitespace().filter_map(|id| id.parse::<u32>().ok())))
        .collect()
}

/// Empty for a process that has gone, or is in another namespace.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
