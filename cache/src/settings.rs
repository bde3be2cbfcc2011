//! What every part of a cache is made from.

use std::sync::Arc;

use tensorweir_monitoring::Registry;

use crate::clock::Clock;
use crate::eviction::Eviction;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) registry: Registry,
    pub(crate) memory: u64,
    pub(crate) is_shareable: bool,
    pub(crate) block_size: u64,
    pub(crate) eviction: Eviction,
    pub(crate) clock: Arc<dyn Clock>,
}
