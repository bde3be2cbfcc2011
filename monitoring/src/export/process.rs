//! The standard `process_*` metrics.

use crate::{Component, Joined, Registry, Result};

/// CPU time, memory, threads, file descriptors and start time, read at each scrape.
/// Systems other than Linux export nothing.
///
/// ```
/// # use tensorweir_monitoring::{ProcessMetrics, Registry};
/// Registry::global().component::<ProcessMetrics>()?;
/// # Ok::<(), tensorweir_monitoring::Error>(())
/// ```
#[derive(Debug)]
pub struct ProcessMetrics {
    _joined: Option<Joined>,
}

impl Component for ProcessMetrics {
    #[cfg(target_os = "linux")]
    fn register(registry: &Registry) -> Result<Self> {
        let collector = prometheus::process_collector::ProcessCollector::for_self();
        Ok(Self { _joined: Some(registry.join(collector)?) })
    }

    #[cfg(not(target_os = "linux"))]
    fn register(_: &Registry) -> Result<Self> {
        Ok(Self { _joined: None })
    }
}
