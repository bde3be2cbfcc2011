//! What the kernel asks of a mount, and what it holds.

use fuser::Errno;
use tensorweir_monitoring::{Component, Counter, IntGauge, IntGaugeCell, Registry, Result};

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Lookup,
    Open,
    Read,
    List,
    Write,
    Close,
    Change,
}

#[derive(Debug)]
pub(super) struct Metrics {
    operations: Counter<2>,
    inodes: IntGauge<1>,
    pub(super) kernel_bytes: Counter<0>,
}

impl Component for Metrics {
    fn register(registry: &Registry) -> Result<Self> {
        Ok(Self {
            operations: Counter::new(
                registry,
                "weir_mount_operations_total",
                "Requests of the kernel that a mount has answered.",
                ["operation", "outcome"],
            )?,
            kernel_bytes: Counter::new(
                registry,
                "weir_mount_kernel_bytes_total",
                "An estimate of the bytes that readers of mounts got from the kernel's page cache.",
                [],
            )?,
            inodes: IntGauge::new(
                registry,
                "weir_mount_inodes",
                "Files and folders of a mount that the kernel remembers.",
                ["folder"],
            )?,
        })
    }
}

impl Metrics {
    pub(super) fn inodes(&self, folder: &str) -> IntGaugeCell {
        self.inodes.cell([folder])
    }

    pub(super) fn record<T>(&self, operation: Operation, outcome: Result<T, Errno>) -> Result<T, Errno> {
        let operation = match operation {
            Operation::Lookup => "lookup",
            Operation::Open => "open",
            Operation::Read => "read",
            Operation::List => "list",
            Operation::Write => "write",
            Operation::Close => "close",
            Operation::Change => "change",
        };
        let label = match outcome.as_ref().map_err(|errno| errno.code()) {
            Ok(_) => "ok",
            Err(libc::ENOENT) => "not_found",
            Err(libc::ESTALE) => "stale",
            Err(libc::EACCES) => "denied",
            Err(libc::EINTR) => "cancelled",
            Err(_) => "error",
        };
        self.operations.increment_by([operation, label], 1);
        outcome
    }
}
