//! What identifies a version of a local file.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Metadata, Result};

/// File times advance in ticks of the kernel's clock, of up to 10 ms. Within the tick of one write, a
/// second write leaves them as they are.
const TICK: Duration = Duration::from_millis(20);
/// The same for a filesystem that keeps whole seconds.
const COARSE_TICK: Duration = Duration::from_millis(1020);
const WAITS: usize = 3;

pub(super) struct Stat(pub(super) cap_std::fs::Metadata);

impl Stat {
    pub(super) fn of(file: &File) -> Result<Self> {
        Ok(Self(cap_std::fs::Metadata::from_file(file)?))
    }

    /// With an ETag that may be too young to trust.
    pub(super) fn metadata(&self) -> Metadata {
        if self.0.is_dir() {
            return Metadata::directory();
        }
        let modified = self.0.modified().ok().map(|time| time.into_std());
        Metadata { modified, ..Metadata::file(self.0.len(), self.etag().as_deref()) }
    }

    /// With an ETag only if any write since `asked`, a time before this stat, changes it.
    pub(super) fn trusted_metadata(&self, asked: SystemTime) -> Metadata {
        let metadata = self.metadata();
        if self.unsettled_for(asked).is_some() { Metadata { etag: None, ..metadata } } else { metadata }
    }

    /// What changes if a name is added to this folder after `asked`, a time before this stat.
    pub(super) fn folder_version(&self, asked: SystemTime) -> Option<String> {
        self.etag().filter(|_| self.rest_of_tick(asked).is_none())
    }

    fn unsettled_for(&self, now: SystemTime) -> Option<Duration> {
        self.rest_of_tick(now).filter(|_| self.0.is_file())
    }

    fn rest_of_tick(&self, now: SystemTime) -> Option<Duration> {
        let changed = self.changed()?;
        let tick = if changed.subsec_nanos() == 0 { COARSE_TICK } else { TICK };
        let now = now.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        // A time far ahead comes from another machine's clock, and waiting for it would not help.
        changed.checked_add(tick)?.checked_sub(now).filter(|wait| *wait < tick * 4)
    }
}

#[cfg(unix)]
impl Stat {
    fn etag(&self) -> Option<String> {
        use cap_std::fs::MetadataExt;
        let (stat, changed) = (&self.0, self.changed()?.as_nanos());
        Some(format!(
            "{:x}-{:x}-{:x}.{:x}-{changed:x}",
            stat.ino(),
            stat.len(),
            stat.mtime(),
            stat.mtime_nsec()
        ))
    }

    fn changed(&self) -> Option<Duration> {
        use cap_std::fs::MetadataExt;
        Some(Duration::new(self.0.ctime().try_into().ok()?, self.0.ctime_nsec().try_into().ok()?))
    }

    /// Device and inode.
    pub(super) fn identity(&self) -> Option<(u64, u64)> {
        use cap_std::fs::MetadataExt;
        Some((self.0.dev(), self.0.ino()))
    }
}

/// With no inode and no ctime there is no strong validator.
#[cfg(not(unix))]
impl Stat {
    fn etag(&self) -> Option<String> {
        None
    }

    fn changed(&self) -> Option<Duration> {
        None
    }

    pub(super) fn identity(&self) -> Option<(u64, u64)> {
        None
    }
}

/// Waits out the tick of a file that was just written. One that keeps changing gets no ETag.
pub(super) fn settled(stat: impl Fn() -> Result<Stat>) -> Result<Metadata> {
    let mut waits = 0;
    loop {
        let (asked, stat) = (SystemTime::now(), stat()?);
        match stat.unsettled_for(asked) {
            Some(wait) if waits < WAITS => std::thread::sleep(wait),
            _ => return Ok(Metadata { attributes: Some(Arc::default()), ..stat.trusted_metadata(asked) }),
        }
        waits += 1;
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_file_written_this_tick_has_no_etag_yet() {
        let stat = Stat::of(&tempfile::tempfile().unwrap()).unwrap();
        let written = SystemTime::UNIX_EPOCH + stat.changed().unwrap();
        assert_eq!(stat.trusted_metadata(written + TICK / 2).etag, None);
        assert!(stat.trusted_metadata(written + COARSE_TICK * 2).etag.is_some());
    }
}
