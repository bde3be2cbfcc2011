//! The processes of this machine, as `/proc` shows them. Elsewhere none is ever found.
//!
//! Reading about a process can block while it waits for a page of one of our mounts, so nothing here may be called
//! where a request waits without a time limit.

use std::path::Path;

use crate::identity::Identity;

/// A process, which is not mistaken for a later one with its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    started: u64,
}

/// What a live process has used, and where it hangs.
pub(crate) struct Status {
    pub(crate) process: Process,
    pub(crate) parent: u32,
    pub(crate) cpu_seconds: f64,
}

/// What a process runs.
pub(crate) struct Program {
    pub(crate) arguments: Vec<String>,
    pub(crate) identity: Identity,
}

impl Process {
    /// `None` once it has ended.
    pub(crate) fn status(self) -> Option<Status> {
        status(self.pid).filter(|status| status.process == self)
    }
}

impl Program {
    pub(crate) fn is_python(&self) -> bool {
        is_python(&self.arguments)
    }

    /// Whether it was started to work for `parent`: by a fork, or by Python's `multiprocessing`.
    pub(crate) fn works_for(&self, parent: &Self) -> bool {
        let is_spawned = self.arguments.iter().any(|word| word.starts_with("from multiprocessing."));
        (self.arguments == parent.arguments || is_spawned) && self.identity.rank == parent.identity.rank
    }
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

fn is_python(arguments: &[String]) -> bool {
    arguments.first().is_some_and(|program| file_name(program).starts_with("python"))
}

/// The name of the script or module for Python, and else that of the program.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
fn name_of(arguments: &[String]) -> &str {
    let mut words = arguments.iter().map(String::as_str);
    let program = file_name(words.next().unwrap_or_default());
    if !is_python(arguments) {
        return program;
    }
    while let Some(word) = words.next() {
        match word {
            "-c" | "-" => break,
            "-W" | "-X" => _ = words.next(),
            _ if word.starts_with('-') => {}
            script => return file_name(script),
        }
    }
    "python"
}

pub(crate) use system::{key_prefix, owner_of_socket, process_of_thread, program, status};

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::OsStr;
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, Instant};

    use procfs::process::{FDTarget, Process as Entry};

    use super::{Identity, Process, Program, Status, name_of};

    /// A request waits for the search, which on a large machine could take seconds.
    const MAX_SEARCH: Duration = Duration::from_millis(200);

    fn entry(pid: u32) -> Option<Entry> {
        Entry::new(pid.try_into().ok()?).ok()
    }

    /// What the keys of the processes that we can see begin with.
    pub(crate) fn key_prefix() -> Option<String> {
        let boot = procfs::sys::kernel::random::boot_id().ok()?;
        Some(format!("{}/{}/", boot.trim(), fs::metadata("/proc/self/ns/pid").ok()?.ino()))
    }

    pub(crate) fn status(pid: u32) -> Option<Status> {
        let stat = entry(pid)?.stat().ok().filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
        Some(Status {
            process: Process { pid, started: stat.starttime },
            parent: stat.ppid.try_into().ok()?,
            cpu_seconds: (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
        })
    }

    pub(crate) fn process_of_thread(thread: u32) -> Option<u32> {
        entry(thread)?.status().ok()?.tgid.try_into().ok()
    }

    pub(crate) fn program(pid: u32) -> Option<Program> {
        let entry = entry(pid)?;
        // Another user's environment cannot be read, and its job then has no rank.
        let (arguments, variables) = (entry.cmdline().ok()?, entry.environ().unwrap_or_default());
        let variable = |name: &str| Some(variables.get(OsStr::new(name))?.to_string_lossy().into_owned());
        Some(Program { identity: Identity::from_variables(name_of(&arguments), variable), arguments })
    }

    /// The process that has the socket `inode` open. The `likely` ones are tried first, and then the newest.
    pub(crate) fn owner_of_socket(inode: u64, likely: Vec<u32>) -> Option<u32> {
        let has_it = |pid: &u32| {
            let mut files = entry(*pid).and_then(|entry| entry.fd().ok()).into_iter().flatten().flatten();
            files.any(|file| matches!(file.target, FDTarget::Socket(its) if its == inode))
        };
        let all = || {
            let names = fs::read_dir("/proc").into_iter().flatten().flatten();
            let mut all: Vec<u32> =
                names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            all.sort_unstable_by(|a, b| b.cmp(a));
            all
        };
        let began = Instant::now();
        let candidates = likely.into_iter().chain(std::iter::once_with(all).flatten());
        candidates.take_while(|_| began.elapsed() < MAX_SEARCH).find(has_it)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Program, Status};

    pub(crate) fn key_prefix() -> Option<String> {
        None
    }

    pub(crate) fn status(_pid: u32) -> Option<Status> {
        None
    }

    pub(crate) fn process_of_thread(_thread: u32) -> Option<u32> {
        None
    }

    pub(crate) fn program(_pid: u32) -> Option<Program> {
        None
    }

    pub(crate) fn owner_of_socket(_inode: u64, _likely: Vec<u32>) -> Option<u32> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_job_is_named_after_its_script() {
        for (command, name) in [
            ("/usr/bin/python3.12 -u -W ignore src/train.py --lr 1", "train.py"),
            ("python -m lab.train", "lab.train"),
            ("python -c pass", "python"),
            ("/bin/tar cf - data", "tar"),
        ] {
            assert_eq!(name_of(&command.split(' ').map(String::from).collect::<Vec<_>>()), name);
        }
    }
}
