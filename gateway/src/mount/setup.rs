//! Getting the kernel to mount, and saying what to do when it will not.

use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use fuser::{Config, MountOption, Session, SessionACL};
use tensorweir_filesystem::{Error, ErrorKind, Result};

use super::driver::{Driver, LONGEST_READ};

const DEVICE: &str = "/dev/fuse";

/// The real path of `folder`, if `url` can be mounted there.
pub(super) fn check(folder: &Path, url: &str) -> Result<PathBuf> {
    let shown = folder.display();
    let unfit = |why: &str| Error::new(ErrorKind::FailedPrecondition, format!("{shown} {why}"));
    // Not a stat, which the kernel may answer from its cache even for a dead mount.
    let mut entries = fs::read_dir(folder).map_err(|error| match error.kind() {
        io::ErrorKind::NotConnected | io::ErrorKind::ConnectionAborted => unfit(&format!(
            "is a dead mount, left by a process that crashed: run `fusermount3 -uz {shown}` \
             (as root, `umount -l {shown}`) and try again"
        )),
        io::ErrorKind::NotFound => unfit(&format!("does not exist: make it with `mkdir -p {shown}`")),
        _ => Error::from(error).context(&shown),
    })?;
    if entries.next().is_some() {
        return Err(unfit("is not empty, or is mounted already: choose an empty folder"));
    }
    let real = folder.canonicalize()?;
    let local = Path::new(url.strip_prefix("file://").unwrap_or(url)).canonicalize();
    if local.is_ok_and(|source| real.starts_with(source)) {
        return Err(unfit("lies inside the folder that it would show: choose one outside"));
    }
    Ok(real)
}

pub(super) fn attach(
    driver: Driver,
    folder: &Path,
    allow_other: bool,
    is_writable: bool,
) -> Result<Session<Driver>> {
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName("tensorweir".into()),
        MountOption::Subtype("weir".into()),
        if is_writable { MountOption::RW } else { MountOption::RO },
        MountOption::NoAtime,
        MountOption::NoDev,
        MountOption::NoSuid,
    ];
    config.acl = if allow_other { SessionACL::All } else { SessionACL::Owner };
    // These threads never wait for an origin, so more of them than cores gain nothing.
    config.n_threads = Some(thread::available_parallelism().map_or(2, NonZero::get).clamp(2, 16));
    Session::new(driver, folder, &config).map_err(|error| {
        explain(&error, allow_other).context(format_args!("cannot mount {}", folder.display()))
    })
}

fn explain(error: &io::Error, allow_other: bool) -> Error {
    let cause = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    let (kind, advice) = match fs::File::options().read(true).write(true).open(DEVICE) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => (
            ErrorKind::Denied,
            format!(
                "no permission to open {DEVICE}: have root run `chmod 666 {DEVICE}`, or start the container \
                 with `--device {DEVICE}`"
            ),
        ),
        Err(_) => (
            ErrorKind::Unsupported,
            format!(
                "{DEVICE} is missing: run `modprobe fuse`, or start the container with \
                 `--device {DEVICE} --cap-add SYS_ADMIN`"
            ),
        ),
        Ok(_) if allow_other && cause.contains("user_allow_other") => (
            ErrorKind::Denied,
            "to let other users in, add the line `user_allow_other` to /etc/fuse.conf".into(),
        ),
        Ok(_) => (
            ErrorKind::Denied,
            "no permission to mount: install fuse3 and use a folder that you own, run as root, or start the \
             container with `--cap-add SYS_ADMIN`"
                .into(),
        ),
    };
    Error::new(kind, format!("{advice} ({cause})"))
}

/// Raises the kernel's read-ahead, which FUSE itself can only lower. This needs root.
///
/// A window is one request long, so a reader has at most two under way. They may swap places, and the cache's own
/// read-ahead allows a sequential reader just that.
pub(super) fn widen_read_ahead(folder: &Path) -> io::Result<()> {
    let device = fs::metadata(folder)?.dev();
    let setting = format!("/sys/class/bdi/{}:{}/read_ahead_kb", libc::major(device), libc::minor(device));
    fs::write(setting, (LONGEST_READ >> 10).to_string())
}
