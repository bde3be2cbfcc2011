//! The metrics that describe the process itself.

use std::env::consts::{ARCH, OS};

use tensorweir::monitoring::{Component, IntGauge, ProcessMetrics, Registry, Result};

struct BuildInfo {
    _gauge: IntGauge<3>,
}

impl Component for BuildInfo {
    fn register(registry: &Registry) -> Result<Self> {
        let help = "Always 1. The labels say which weir this is.";
        let gauge = IntGauge::new(registry, "weir_build_info", help, ["version", "os", "arch"])?;
        gauge.cell([env!("CARGO_PKG_VERSION"), OS, ARCH]).set(1);
        Ok(Self { _gauge: gauge })
    }
}

/// Adds them to the global registry, unless they are there.
pub(crate) fn register() -> Result<()> {
    Registry::global().component::<BuildInfo>()?;
    Registry::global().component::<ProcessMetrics>().map(drop)
}
