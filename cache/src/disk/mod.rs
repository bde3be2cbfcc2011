//! The interface of the disk tier. Format 2 takes this file's place.
#![allow(dead_code, unused_variables)]

mod admin;
mod device;
mod folder;
mod ledger;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::inspect::TierUse;

pub use self::admin::{CacheDir, CacheDirStats};
pub use self::device::{Disk, DiskStat, LockedFile, SystemDisk};
use crate::metrics::TierGauges;
use crate::{Clock, Eviction, FileKey, Result, entry};

pub(crate) struct DiskSettings<'a> {
    pub(crate) dir: &'a Path,
    pub(crate) budget: Option<u64>,
    pub(crate) memory: u64,
    pub(crate) eviction: Eviction,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) registry: &'a Registry,
    pub(crate) name: &'a str,
    pub(crate) gauges: TierGauges,
}
pub(crate) enum DiskRead<B> {
    Hit(B),
    Miss,
    Damaged,
}
pub(crate) struct DiskCache;
impl DiskCache {
    pub(crate) fn new(settings: DiskSettings<'_>) -> Result<Self> {
        Ok(Self)
    }
    pub(crate) fn usage(&self) -> TierUse {
        TierUse::default()
    }
    pub(crate) async fn refresh(&self) {}
    pub(crate) fn extents(&self, file: &FileKey, within: Range<u64>) -> Vec<Range<u64>> {
        Vec::new()
    }
    pub(crate) async fn has_any_version(&self, namespace: &str, name: &str) -> bool {
        false
    }
    pub(crate) fn read_now(&self, file: &FileKey, offset: u64, out: &mut [u8]) -> bool {
        false
    }
    pub(crate) async fn read<B: AsMut<[u8]> + Send + 'static>(
        &self,
        file: &FileKey,
        offset: u64,
        buffer: B,
    ) -> DiskRead<B> {
        DiskRead::Miss
    }
    pub(crate) fn offer(&self, file: &FileKey, offset: u64, bytes: Bytes) {}
    pub(crate) async fn keep(&self, file: &FileKey, offset: u64, bytes: Bytes) {}
    pub(crate) fn remove(&self, file: &FileKey) {}
    pub(crate) async fn flush(&self) {}
    pub(crate) async fn save(&self, name: &str, bytes: Bytes) {}
    pub(crate) async fn load(&self, name: &str) -> Option<Bytes> {
        None
    }
}
pub(crate) fn footprint(file: &FileKey, length: u64) -> u64 {
    length
}
pub(crate) fn budget_for(space: u64) -> u64 {
    space
}
