//! Where ops run: CPU devices, remote ones, custom devices and the parallel device.
//!
//! ```
//! use tensorweir_runtime_core::{Context, Tensor};
//!
//! let cx = Context::builder().cpu_devices(2).build()?;
//! let _scope = cx.place_on("CPU:1")?;
//! let y = cx.neg(Tensor::scalar(1_f32))?;
//! assert_eq!(y.device().to_string(), "/job:localhost/replica:0/task:0/device:CPU:1");
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! # Pinning
//!
//! An op with an input on a [`CustomDevice`] is placed by the first of these rules that applies.
//!
//! 1. Inputs on two custom devices are an error.
//! 2. The device's answer to [`CustomDevice::shall_pin`] decides.
//! 3. The first resource input decides: on the custom device it takes the op there, and anywhere else it
//!    leaves the op where it was asked for.
//! 4. The placement of a [scope](Context::place_on) stands.
//! 5. The custom device takes the op.
//!
//! An op that ends up on a CPU first has its custom inputs copied off. Gradients flow through copies.
//!
//! # Names
//!
//! `CPU:1` is short for `/job:localhost/replica:0/task:0/device:CPU:1`. The parts that a scope's name leaves
//! open come from the enclosing scope, and a name reaches a remote device only if it has a job. A name that
//! matches no device is an error. Soft placement tries again without the type and index, but keeps the job,
//! replica and task.
//!
//! CPU devices share memory and the kernels' threads, so a copy between them moves no data.
//!
//! # The parallel device
//!
//! - Packing, replicating, unpacking and `all_reduce` are differentiable. `all_reduce` sums in this process.
//! - Values leave through `unpack`. A copy off the device is `Unsupported`, unless it has one component.
//! - An op returns only when the device's CPUs are done with it, under any executor. It does not wait for
//!   workers, and is not cancelled there.
//! - When an op fails on one device, the devices that have not started it skip it, but built-in kernels run
//!   to their end. So an update that failed on one device may have been applied on another.
//! - Unlike in TensorFlow, an op follows its parallel inputs without a scope, and a plain input is replicated
//!   instead of refused.

mod cancel;
mod custom;
mod name;
mod parallel;
mod placement;
#[doc(hidden)]
pub mod remote;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use tensorweir_inspect::DeviceInfo;

pub(crate) use cancel::Cancellation;
pub use cancel::is_cancelled;
pub use custom::{Call, CustomDevice, CustomTensor};
pub use name::DeviceName;
pub use parallel::ParallelDevice;
pub(crate) use parallel::op;

use crate::error::invalid;
use crate::{Context, Error, ErrorKind, Result};

const MAX_CPU_DEVICES: usize = 1024;

/// One device of a context. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<(DeviceName, Kind)>);

pub(crate) enum Kind {
    Cpu(u32),
    Custom(Box<dyn CustomDevice>),
    Remote(remote::Link),
}

impl Device {
    /// The full name.
    pub fn name(&self) -> &DeviceName {
        &self.0.0
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0.1
    }

    fn describe(&self) -> DeviceInfo {
        let mut info = DeviceInfo::default();
        info.name = self.name().to_string();
        info.kind = String::from(match self.kind() {
            Kind::Cpu(_) => "cpu",
            Kind::Custom(_) => "custom",
            Kind::Remote(_) => "remote",
        });
        info
    }

    fn custom(&self) -> Option<&dyn CustomDevice> {
        match self.kind() {
            Kind::Cpu(_) | Kind::Remote(_) => None,
            Kind::Custom(custom) => Some(&**custom),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name())
    }
}

/// What snapshots show of a context's devices. They hold no device, whose drop may run any code.
pub(crate) type DeviceList = Mutex<Vec<DeviceInfo>>;

/// The devices of one context, and its placement switches.
pub(crate) struct Devices {
    /// The CPUs come first, and there is at least one.
    all: RwLock<Vec<Device>>,
    /// Never cleared, since values outlive their devices.
    had_remote: AtomicBool,
    soft: AtomicBool,
    log: AtomicBool,
}

impl Devices {
    pub(crate) fn new(cpus: usize, soft: bool, log: bool) -> Result<Self> {
        if !(1..=MAX_CPU_DEVICES).contains(&cpus) {
            return Err(invalid!("`cpu_devices` must be from 1 to {MAX_CPU_DEVICES}, not {cpus}"));
        }
        let cpu = |index| Device(Arc::new((DeviceName::local_cpu(index), Kind::Cpu(index))));
        let all = RwLock::new((0..cpus as u32).map(cpu).collect());
        Ok(Self { all, had_remote: false.into(), soft: soft.into(), log: log.into() })
    }

    pub(crate) fn list(&self) -> DeviceList {
        Mutex::new(self.all.read().iter().map(Device::describe).collect())
    }

    #[inline]
    pub(crate) fn logs_placement(&self) -> bool {
        self.log.load(Relaxed)
    }

    fn had_remote(&self) -> bool {
        self.had_remote.load(Relaxed)
    }

    /// The first device that fits, or under soft placement the first of the same task. Only a name with
    /// a job leads to another process.
    pub(crate) fn resolve(&self, request: &DeviceName) -> Result<Device> {
        let all = self.all.read();
        let find = |request: &DeviceName| {
            let mut reachable = all.iter().filter(|device| request.job().is_some() || !device.is_remote());
            reachable.find(|device| request.matches(device.name())).cloned()
        };
        let soft = || {
            let fallback = self.soft.load(Relaxed).then(|| find(&request.softened())).flatten();
            fallback.filter(|device| device.custom().is_none())
        };
        find(request)
            .or_else(soft)
            .ok_or_else(|| invalid!("no device matches {request}; there are {:?}", *all))
    }
}

fn check_new_name(name: &DeviceName, others: &[Device]) -> Result<()> {
    if !name.is_full() {
        return Err(invalid!("a device needs a job, replica, task, type and index, unlike {name}"));
    }
    if others.iter().any(|other| other.name() == name) {
        return Err(Error::new(ErrorKind::AlreadyExists, format!("there already is a device {name}")));
    }
    Ok(())
}

impl Context {
    /// The CPU devices, then the custom and remote ones.
    pub fn devices(&self) -> Vec<Device> {
        self.device_set().all.read().clone()
    }

    /// The device on which a [scope](Self::place_on) with this name would run ops.
    pub fn device(&self, name: &str) -> Result<Device> {
        self.device_set().resolve(&name.parse()?)
    }

    /// Adds a device under a full name. A name that is taken is [`ErrorKind::AlreadyExists`].
    ///
    /// The device is dropped when the context and all its handles are, or at once if this fails.
    pub fn register_device(&self, name: &str, device: impl CustomDevice) -> Result<Device> {
        let name: DeviceName = name.parse()?;
        let mut all = self.device_set().all.write();
        check_new_name(&name, &all)?;
        let device = Device(Arc::new((name, Kind::Custom(Box::new(device)))));
        all.push(device.clone());
        self.device_list().lock().push(device.describe());
        Ok(device)
    }

    /// Whether an op that asks for a device that does not exist runs on a CPU of the same task.
    pub fn set_soft_placement(&self, on: bool) {
        self.device_set().soft.store(on, Relaxed);
    }

    /// Whether each op logs its name and device, through `tracing` at the info level.
    pub fn set_log_placement(&self, on: bool) {
        self.device_set().log.store(on, Relaxed);
    }
}
