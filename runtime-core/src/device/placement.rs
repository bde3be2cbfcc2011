//! Chooses an op's device, and moves values between devices.

use std::sync::Arc;

use super::{Call, Device, DeviceName, Kind};
use crate::context::Setting;
use crate::error::invalid;
use crate::op::{Attrs, OpDef};
use crate::{Context, DType, Handle, Result, Scope, autodiff};

impl Context {
    /// Runs this thread's ops on the device called `name` until the scope is dropped.
    ///
    /// Parts that the name leaves open come from the enclosing scope. The device is looked up for each op.
    pub fn place_on(&self, name: &str) -> Result<Scope> {
        let name: DeviceName = name.parse()?;
        let name = name.within(&self.requested().unwrap_or_default());
        Ok(self.enter(Setting::Device((name != DeviceName::default()).then(|| Arc::new(name)))))
    }

    /// The value on the device called `name`. Gradients flow back through the copy.
    pub fn copy_to(&self, value: &Handle, name: &str) -> Result<Handle> {
        self.copy_onto(value, &self.device(name)?)
    }

    /// Joins values into one, by [`pack`](super::CustomDevice::pack) of the first custom device among them.
    pub fn pack(&self, values: &[&Handle]) -> Result<Handle> {
        let first =
            values.iter().filter_map(|value| value.custom_device()).find_map(|at| Some((at, at.custom()?)));
        let (device, custom) = first.ok_or_else(|| invalid!("no tensor to pack is on a custom device"))?;
        let _unplaced = self.unplaced();
        custom.pack(self, device, values)
    }

    pub(crate) fn copy_onto(&self, value: &Handle, target: &Device) -> Result<Handle> {
        let _unplaced = self.unplaced();
        let source = value.custom_device();
        let copy = match (target.kind(), source.and_then(|source| Some((source, source.custom()?)))) {
            _ if source == Some(target) => return Ok(value.clone()),
            (Kind::Custom(custom), _) => custom.copy_to(self, target, value)?.alias(Default::default()),
            (_, Some((source, custom))) => self.transfer(&custom.copy_from(self, source, value)?, target)?,
            (_, None) => self.transfer(value, target)?,
        };
        let identity = self.ops().get("Identity")?;
        let attrs = identity.bind(&[value.dtype()], Attrs::new())?;
        autodiff::record(self, identity, &attrs, &[value], std::slice::from_ref(&copy))?;
        Ok(copy)
    }

    /// A new handle to a plain or remote value, on a CPU or remote device. Tapes do not see this.
    pub(super) fn transfer(&self, value: &Handle, target: &Device) -> Result<Handle> {
        match (target.kind(), value.remote_device()) {
            (Kind::Cpu(cpu), None) => Ok(value.on_cpu(*cpu)),
            (_, source) if source == Some(target) || value.is_symbolic() => {
                Ok(value.alias(Default::default()))
            }
            _ => {
                let op = self.ops().get("Identity")?;
                let attrs = op.bind(&[value.dtype()], Attrs::new())?;
                let call = Call { op, attrs: &attrs, inputs: &[value], device: target, explicit: true };
                self.run_call(&call, &self.executor())?
                    .pop()
                    .ok_or_else(|| invalid!("Identity gave no output"))
            }
        }
    }

    /// Lifts this thread's placement, so that a custom device's own ops do not come back to it.
    pub(crate) fn unplaced(&self) -> Scope {
        self.enter(Setting::Device(None))
    }

    pub(super) fn placed_on(&self, device: &Device) -> Scope {
        self.enter(Setting::Device(Some(Arc::new(device.name().clone()))))
    }

    pub(crate) fn requested(&self) -> Option<Arc<DeviceName>> {
        self.setting(|setting| match setting {
            Setting::Device(name) => Some(name.clone()),
            _ => None,
        })?
    }

    /// The op's device by the [pinning rules](super#pinning), and whether a scope named it.
    pub(crate) fn place(
        &self,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: &[&Handle],
    ) -> Result<(Device, bool)> {
        let request = self.requested();
        let requested = || self.device_set().resolve(request.as_deref().unwrap_or(&DeviceName::default()));
        let mut customs = inputs.iter().filter_map(|input| input.custom_device());
        let Some(device) = customs.next() else {
            let is_local =
                !self.device_set().had_remote() && inputs.iter().all(|input| input.as_remote().is_none());
            let device = if is_local { requested() } else { self.place_among_tasks(op, inputs) };
            return Ok((device?, request.is_some()));
        };
        if let Some(other) = customs.find(|&other| other != device) {
            return Err(invalid!("inputs are on two custom devices, {device:?} and {other:?}"));
        }
        let explicit = request.is_some() && requested().is_ok_and(|requested| requested == *device);
        let answer = device
            .custom()
            .and_then(|custom| custom.shall_pin(&Call { op, attrs, inputs, device, explicit }));
        let resource = inputs.iter().find(|input| input.dtype() == DType::Resource);
        let pinned = answer.or(resource.map(|resource| resource.custom_device().is_some()));
        if pinned.unwrap_or(request.is_none()) {
            Ok((device.clone(), explicit))
        } else if let Some(holder) = resource.and_then(|resource| resource.remote_device()) {
            Ok((holder.clone(), false))
        } else {
            Ok((requested()?, request.is_some()))
        }
    }
}
