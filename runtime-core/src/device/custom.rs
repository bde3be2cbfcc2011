//! What a device written by a user provides.

use std::any::Any;

use super::Device;
use crate::op::{Attrs, OpDef, Outputs};
use crate::{Context, DType, Error, ErrorKind, Handle, PartialShape, Result};

/// A value in a custom device's own form. [`Handle::custom`] makes a handle of it.
pub trait CustomTensor: Any + Send + Sync {
    /// The type of the elements.
    fn dtype(&self) -> DType;

    /// What is known of the shape. It is asked for only when it is needed.
    fn shape(&self) -> PartialShape;
}

/// An op on its way to a device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The op.
    pub op: &'static OpDef,
    /// Its attributes, complete and checked.
    pub attrs: &'a Attrs,
    /// Its inputs.
    pub inputs: &'a [&'a Handle],
    /// The device that is asked to run it.
    pub device: &'a Device,
    /// Whether a scope named that device. Otherwise the op follows its inputs there.
    pub explicit: bool,
}

/// A device that runs ops in a way of its own. See [`Context::register_device`].
///
/// The caller's placement is lifted while a method runs, so ops that it runs on plain handles go to the CPU.
/// `this` is the device as it was registered.
pub trait CustomDevice: Send + Sync + 'static {
    /// Brings a value here from another device, which may be a custom one.
    fn copy_to(&self, cx: &Context, this: &Device, value: &Handle) -> Result<Handle>;

    /// Gives one of this device's values as a plain handle.
    fn copy_from(&self, cx: &Context, this: &Device, value: &Handle) -> Result<Handle>;

    /// Runs an op. Inputs may be plain, or on another custom device if the op was placed here explicitly.
    fn execute(&self, cx: &Context, call: &Call<'_>) -> Result<Outputs<Handle>>;

    /// Joins values into one, for [`Context::pack`]. By default it is [`ErrorKind::Unsupported`].
    fn pack(&self, _cx: &Context, this: &Device, _values: &[&Handle]) -> Result<Handle> {
        Err(Error::new(ErrorKind::Unsupported, format!("{} cannot pack tensors", this.name())))
    }

    /// Whether an op with an input here must run here (`true`) or stays where it was asked for (`false`).
    /// `None`, the default, leaves it to the other [rules](super#pinning).
    fn shall_pin(&self, _call: &Call<'_>) -> Option<bool> {
        None
    }

    /// Converts a plain input of `op` before [`execute`](Self::execute); by default it stays as it is.
    /// Tapes see the result as the op's input, so a gradient flows back through the ops that made it.
    fn admit(&self, _cx: &Context, _this: &Device, _op: &OpDef, input: &Handle) -> Result<Handle> {
        Ok(input.clone())
    }
}
