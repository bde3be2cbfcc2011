//! A device that runs each op on several others at once.

mod ops;
mod replicas;

pub(crate) use ops::op;

use super::Device;
use crate::error::invalid;
use crate::op::Attrs;
use crate::{Context, Handle, Operand, Result, Scope, Tensor};
use replicas::Replicas;

/// Runs each op on several devices at once, with a thread for each. Its tensors have a component on each.
///
/// An op with a parallel input runs here, and so do gradients. A variable whose initial value is parallel
/// has a copy on each device. A plain input is [replicated](Self::replicate). If an op fails on one device
/// it is [cancelled](super::is_cancelled) on the others, and the device stays usable.
///
/// ```
/// use tensorweir_runtime_core::device::ParallelDevice;
/// use tensorweir_runtime_core::{Context, Tensor};
///
/// let cx = Context::builder().cpu_devices(2).build()?;
/// let name = "/job:localhost/replica:0/task:0/device:PARALLEL:0";
/// let both = ParallelDevice::new(&cx, name, &["CPU:0", "CPU:1"])?;
/// let x = both.pack(&cx, &[Tensor::scalar(3_f32), Tensor::scalar(4_f32)])?;
/// let total = both.all_reduce(&cx, &cx.mul(&x, &x)?)?;
/// assert_eq!(both.unpack(&cx, &total)?[1].to_scalar::<f32>()?, 25.0);
/// # Ok::<(), tensorweir_runtime_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ParallelDevice {
    device: Device,
    components: Vec<Device>,
}

impl ParallelDevice {
    /// [Registers](Context::register_device) a device over `components`, which are distinct CPU or remote
    /// devices. A remote one is known by its name, so the device outlives the replacement of a worker.
    pub fn new(cx: &Context, name: &str, components: &[&str]) -> Result<Self> {
        let components: Vec<_> = components.iter().map(|name| cx.device(name)).collect::<Result<_>>()?;
        if components.is_empty() {
            return Err(invalid!("a parallel device needs at least one component"));
        }
        for (position, device) in components.iter().enumerate() {
            if components[..position].contains(device) {
                return Err(invalid!("{device:?} is a component twice"));
            }
            if device.custom().is_some() {
                return Err(invalid!("the custom device {device:?} cannot be a component"));
            }
        }
        Ok(Self { device: cx.register_device(name, Replicas::start(cx, components.clone())?)?, components })
    }

    /// The device as the context knows it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The devices that it runs on.
    pub fn components(&self) -> &[Device] {
        &self.components
    }

    /// Runs this thread's ops here, even those without a parallel input, until the scope is dropped.
    pub fn scope(&self, cx: &Context) -> Scope {
        cx.placed_on(&self.device)
    }

    /// A parallel tensor from one plain value for each device, all of one type.
    ///
    /// Their shapes may differ. Its [`shape`](Handle::shape) is what they have in common.
    pub fn pack(&self, cx: &Context, values: &[impl Operand]) -> Result<Handle> {
        let values: Vec<_> = values.iter().map(|value| value.to_handle(cx, None)).collect::<Result<_>>()?;
        pack(cx, &self.device, &values.iter().map(|value| &**value).collect::<Vec<_>>())
    }

    /// The same value on every device. Its gradient is the sum of the devices' gradients.
    pub fn replicate(&self, cx: &Context, value: impl Operand) -> Result<Handle> {
        pack(cx, &self.device, &vec![&*value.to_handle(cx, None)?; self.components.len()])
    }

    /// Each device's position, from 0, as an `int32` scalar.
    pub fn ids(&self, cx: &Context) -> Result<Handle> {
        self.pack(cx, &(0_i32..).take(self.components.len()).map(Tensor::scalar).collect::<Vec<_>>())
    }

    /// The components of a parallel tensor, as plain handles.
    pub fn unpack(&self, cx: &Context, value: &Handle) -> Result<Vec<Handle>> {
        unpack(cx, &self.device, value, self.components.len())
    }

    /// The sum of the components, on every device. They must have one shape.
    pub fn all_reduce(&self, cx: &Context, value: &Handle) -> Result<Handle> {
        all_reduce(cx, &self.device, value)
    }
}

fn pack(cx: &Context, device: &Device, values: &[&Handle]) -> Result<Handle> {
    let _scope = cx.placed_on(device);
    cx.execute_one(ops::PACK, values, Attrs::new())
}

fn unpack(cx: &Context, device: &Device, value: &Handle, count: usize) -> Result<Vec<Handle>> {
    let _scope = cx.placed_on(device);
    Ok(cx.execute(ops::UNPACK, &[value], Attrs::new().with("num_replicas", count as i64))?.into_vec())
}

fn all_reduce(cx: &Context, device: &Device, value: &Handle) -> Result<Handle> {
    let _scope = cx.placed_on(device);
    cx.execute_one(ops::ALL_REDUCE, &[value], Attrs::new())
}
