//! Devices of other processes, and what a transport provides to reach them.
//!
//! The `cluster` crate implements [`Worker`] for TensorFlow's servers, and gives their devices to
//! [`Context::set_remote_devices`]. An op that is placed on one is submitted without waiting, and its
//! results stay there until they are read.
//!
//! # Placement
//!
//! Unless a custom device takes it, an op is placed by the first of these rules that applies.
//!
//! 1. A resource or variant input, which cannot travel, takes the op to its own task.
//! 2. The placement of a [scope](Context::place_on) stands.
//! 3. The op follows its first remote input, if a worker can run it.
//! 4. It runs here.
//!
//! Resource or variant inputs on two tasks are an error. The third rule differs from TensorFlow, which would
//! fetch the input and run the op locally.
//!
//! # What travels
//!
//! - An input from elsewhere is sent with the op, each time; `copy_to` sends it once. Values go from one
//!   worker to another through this process.
//! - Reading a handle fetches its value once and keeps it. Once a worker is replaced or dropped, using its
//!   values is `FailedPrecondition`, unless they had been read.
//! - Shapes that are known not to fit fail at submission. Other failures come from a read or a wait.
//! - Gradient ops run where their forward op ran.
//! - A traced function runs as one request, which the worker optimizes. Under a tape, or with variables on
//!   two tasks, its ops are issued one by one.
//! - Fused ops, and those that a program registers, are never sent. In a remote scope they are `Unsupported`.
//! - A checkpoint is not saved while its variables' workers have a failure to report.

mod placement;
mod request;
mod value;
mod wire;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use request::Request;
pub(crate) use value::RemoteValue;
pub use worker::{Function, Input, Operation, RemoteTensor, Worker};

use super::{Device, DeviceName, Kind};
use crate::error::invalid;
use crate::{Context, Error, ErrorKind, Handle, Result};

/// The way to a remote device.
pub(crate) struct Link {
    worker: Arc<dyn Worker>,
    /// Set when the device leaves its context. Its values are lost from then on.
    retired: AtomicBool,
}

impl Device {
    /// Whether it belongs to another process.
    pub fn is_remote(&self) -> bool {
        self.link().is_some()
    }

    fn link(&self) -> Option<&Link> {
        match self.kind() {
            Kind::Remote(link) => Some(link),
            _ => None,
        }
    }

    /// The device's worker, while its context has it.
    fn worker(&self) -> Result<&Arc<dyn Worker>> {
        let link = self.link().ok_or_else(|| invalid!("{self:?} is not a remote device"))?;
        if link.retired.load(Relaxed) {
            let message = format!("the worker of {self:?} was replaced or dropped, and its values are lost");
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        Ok(&link.worker)
    }

    fn is_served_by(&self, worker: &Arc<dyn Worker>) -> bool {
        self.link().is_some_and(|link| Arc::ptr_eq(&link.worker, worker))
    }
}

impl Context {
    /// Replaces the remote devices with these, which need full and distinct names.
    ///
    /// A device that keeps its name and its worker stays the same device. Any use of a value that one of the
    /// others held is [`ErrorKind::FailedPrecondition`], unless the value has been read.
    #[doc(hidden)]
    pub fn set_remote_devices(&self, devices: Vec<(DeviceName, Arc<dyn Worker>)>) -> Result<()> {
        let mut all = self.device_set().all.write();
        let mut next: Vec<_> = all.iter().filter(|device| !device.is_remote()).cloned().collect();
        for (name, worker) in &devices {
            super::check_new_name(name, &next)?;
            let kept = all.iter().find(|device| device.name() == name && device.is_served_by(worker));
            next.push(kept.cloned().unwrap_or_else(|| {
                let link = Link { worker: Arc::clone(worker), retired: AtomicBool::new(false) };
                Device(Arc::new((name.clone(), Kind::Remote(link))))
            }));
        }
        let gone = all.iter().filter(|device| !next.contains(device));
        gone.filter_map(Device::link).for_each(|link| link.retired.store(true, Relaxed));
        *self.device_list().lock() = next.iter().map(Device::describe).collect();
        self.device_set().had_remote.fetch_or(!devices.is_empty(), Relaxed);
        let _earlier = std::mem::replace(&mut *all, next);
        drop(all); // Before the earlier workers, whose destructors may run any code.
        Ok(())
    }

    /// Waits for every worker, and gives the first error among them.
    pub(crate) fn wait_for_workers(&self) -> Result<()> {
        if self.device_set().had_remote() { wait_for(&self.devices()) } else { Ok(()) }
    }

    /// Waits for this thread's ops on the workers that hold any of `values`, and gives their first error.
    pub(crate) fn wait_for_holders<'a>(&self, values: impl Iterator<Item = &'a Handle>) -> Result<()> {
        let holders: Vec<_> = values.filter_map(Handle::remote_device).cloned().collect();
        if !holders.is_empty() {
            self.executor().wait()?;
        }
        wait_for(&holders)
    }
}

fn wait_for(devices: &[Device]) -> Result<()> {
    let mut workers: Vec<&Arc<dyn Worker>> = Vec::new();
    for link in devices.iter().filter_map(Device::link) {
        if !workers.iter().any(|worker| Arc::ptr_eq(worker, &link.worker)) {
            workers.push(&link.worker);
        }
    }
    let results: Vec<_> = workers.iter().map(|worker| worker.wait()).collect();
    results.into_iter().collect()
}
