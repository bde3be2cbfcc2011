//! Chooses between this process and the workers.

use std::sync::Arc;

use super::wire;
use crate::context::Setting;
use crate::device::{Device, DeviceName};
use crate::error::invalid;
use crate::op::OpDef;
use crate::{Context, DType, Handle, Result, Scope};

/// Whether the value refers to memory of the process that made it.
fn is_anchored(value: &Handle) -> bool {
    matches!(value.dtype(), DType::Resource | DType::Variant)
}

/// The address of the value's worker, or `None` for this process.
fn task_of(value: &Handle) -> Result<Option<*const ()>> {
    value.remote_device().map(|device| Ok(Arc::as_ptr(device.worker()?).cast())).transpose()
}

impl Context {
    /// The device of an op without custom inputs, by the [rules](super#placement).
    pub(in crate::device) fn place_among_tasks(&self, op: &OpDef, inputs: &[&Handle]) -> Result<Device> {
        let device = self.choose(inputs, || wire::is_standard(op))?;
        // What a trace computes from its constants must be at hand, and must outlive any worker.
        if device.is_remote() && inputs.iter().all(|input| input.as_remote().is_none()) && self.is_tracing() {
            return self.host();
        }
        Ok(device)
    }

    /// The remote device that can run a whole function of these arguments, if the rules lead to one.
    pub(crate) fn place_function<'a>(&self, arguments: impl Iterator<Item = &'a Handle>) -> Option<Device> {
        if !self.device_set().had_remote() {
            return None;
        }
        let arguments: Vec<_> = arguments.collect();
        if arguments.iter().any(|value| value.is_symbolic() || value.custom_device().is_some()) {
            return None;
        }
        self.choose(&arguments, || true).ok().filter(Device::is_remote)
    }

    /// Places this thread's ops where `output` was computed, if workers make that matter.
    pub(crate) fn placed_with<'a>(
        &self,
        output: &Handle,
        mut operands: impl Iterator<Item = &'a Handle>,
    ) -> Result<Option<Scope>> {
        let is_custom = |value: &Handle| value.custom_device().is_some();
        if !self.device_set().had_remote() || is_custom(output) || operands.any(is_custom) {
            return Ok(None);
        }
        output.remote_device().map(Device::worker).transpose()?;
        Ok(Some(self.enter(Setting::Device(Some(Arc::new(output.device()))))))
    }

    /// The first CPU device of this process.
    pub(crate) fn host(&self) -> Result<Device> {
        self.device_set().resolve(&DeviceName::local_cpu(0))
    }

    fn choose(&self, inputs: &[&Handle], can_travel: impl FnOnce() -> bool) -> Result<Device> {
        let asked = self.requested().map(|name| self.device_set().resolve(&name));
        let mut anchors = inputs.iter().filter(|input| is_anchored(input));
        let Some(anchor) = anchors.next() else {
            let mut holders = inputs.iter().filter_map(|input| input.remote_device());
            return match (asked, holders.find(|device| device.worker().is_ok())) {
                (Some(asked), _) => asked,
                (None, Some(holder)) if can_travel() => Ok(holder.clone()),
                (None, _) => self.host(),
            };
        };
        if let Some(Ok(device)) = &asked
            && device.custom().is_some()
        {
            return Ok(device.clone());
        }
        let task = task_of(anchor)?;
        for other in anchors {
            if task_of(other)? != task {
                return Err(invalid!(
                    "resources are on two tasks, {} and {}",
                    anchor.device(),
                    other.device()
                ));
            }
        }
        match (anchor.remote_device(), asked.transpose()) {
            (Some(device), _) => Ok(device.clone()),
            (None, Ok(Some(device))) if !device.is_remote() => Ok(device),
            (None, Ok(_)) => self.device_set().resolve(&anchor.device()),
            (None, Err(error)) => Err(error),
        }
    }
}
