//! The values that flow between ops.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::autodiff::Identity;
use crate::device::remote::RemoteValue;
use crate::device::{CustomTensor, Device, DeviceName};
use crate::executor::Promise;
use crate::op::Spec;
use crate::ops::state::Storage;
use crate::trace::Symbol;
use crate::{DType, Element, Error, ErrorKind, PartialShape, Result, Tensor};

/// An op's input or output. Clones are cheap and are the same value.
///
/// Only the type is certain to be known: the shape is partial and reading the elements can fail, so
/// code written against handles does not depend on when or where the ops run.
#[derive(Clone)]
pub struct Handle(Arc<Node>);

struct Node {
    identity: Identity,
    state: State,
}

/// Every way in which a value can exist. `cpu` is the index of a CPU device.
#[derive(Clone)]
enum State {
    /// Computed, and in host memory.
    Ready { tensor: Tensor, cpu: u32 },
    /// The output of an op that was given to an async executor.
    Pending { promise: Arc<Promise>, cpu: u32 },
    /// Held by a custom device, in a form of its own.
    Custom { tensor: Arc<dyn CustomTensor>, device: Device },
    /// Held by a worker.
    Remote(Arc<RemoteValue>),
    /// Stands for what a function that is being traced will compute.
    Symbolic(Arc<Symbol>),
}

impl Handle {
    #[inline]
    fn new(state: State) -> Self {
        Self(Arc::new(Node { identity: Identity::default(), state }))
    }

    #[inline]
    pub(crate) fn ready(tensor: Tensor, cpu: u32) -> Self {
        Self::new(State::Ready { tensor, cpu })
    }

    pub(crate) fn pending(promise: Arc<Promise>, cpu: u32) -> Self {
        Self::new(State::Pending { promise, cpu })
    }

    pub(crate) fn remote(value: Arc<RemoteValue>) -> Self {
        Self::new(State::Remote(value))
    }

    pub(crate) fn symbolic(symbol: Symbol) -> Self {
        Self::new(State::Symbolic(Arc::new(symbol)))
    }

    /// A value that lives on a [custom device](crate::device::CustomDevice).
    pub fn custom(device: &Device, tensor: impl CustomTensor) -> Self {
        Self::new(State::Custom { tensor: Arc::new(tensor), device: device.clone() })
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &self.0.state {
            State::Ready { tensor, .. } => tensor.dtype(),
            State::Pending { promise, .. } => promise.dtype(),
            State::Custom { tensor, .. } => tensor.dtype(),
            State::Remote(value) => value.dtype(),
            State::Symbolic(symbol) => symbol.spec.dtype,
        }
    }

    /// What is known of the shape without waiting.
    pub fn shape(&self) -> PartialShape {
        match &self.0.state {
            State::Ready { tensor, .. } => tensor.shape().into(),
            State::Pending { promise, .. } => promise.shape(),
            State::Custom { tensor, .. } => tensor.shape(),
            State::Remote(value) => value.shape(),
            State::Symbolic(symbol) => symbol.spec.shape.clone(),
        }
    }

    /// The full name of the device that holds the value.
    pub fn device(&self) -> DeviceName {
        match &self.0.state {
            State::Ready { cpu, .. } | State::Pending { cpu, .. } => DeviceName::local_cpu(*cpu),
            State::Custom { device, .. } => device.name().clone(),
            State::Remote(value) => value.device().name().clone(),
            State::Symbolic(_) => DeviceName::local_cpu(0),
        }
    }

    /// Whether an async executor or a worker has yet to compute the value.
    pub fn is_pending(&self) -> bool {
        match &self.0.state {
            State::Pending { promise, .. } => promise.peek().is_none(),
            State::Remote(value) => value.is_pending(),
            _ => false,
        }
    }

    /// Whether it belongs to a [trace](crate::Context::trace), and so has no value to read.
    pub fn is_symbolic(&self) -> bool {
        self.as_symbol().is_some()
    }

    /// The value in host memory, or the reason why it cannot be had. Waits for a pending value.
    /// A remote one is fetched once, and kept.
    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match &self.0.state {
            State::Ready { tensor, .. } => Ok(tensor),
            State::Pending { promise, .. } => promise.wait(),
            State::Custom { device, .. } => Err(not_on_host(device)),
            State::Remote(value) => value.read(),
            State::Symbolic(symbol) => Err(symbol.unreadable()),
        }
    }

    /// As [`Tensor::as_slice`].
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.tensor()?.as_slice()
    }

    /// As [`Tensor::to_scalar`].
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        self.tensor()?.to_scalar()
    }

    /// What [`custom`](Self::custom) was given, if that was `device` and a `T`.
    pub fn as_custom<T: CustomTensor>(&self, device: &Device) -> Option<&T> {
        match &self.0.state {
            State::Custom { tensor, device: own } if own == device => (&**tensor as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// The value, if it was never anywhere but in host memory.
    #[inline]
    pub(crate) fn as_ready(&self) -> Option<&Tensor> {
        match &self.0.state {
            State::Ready { tensor, .. } => Some(tensor),
            _ => None,
        }
    }

    pub(crate) fn as_symbol(&self) -> Option<&Symbol> {
        match &self.0.state {
            State::Symbolic(symbol) => Some(symbol),
            _ => None,
        }
    }

    pub(crate) fn custom_device(&self) -> Option<&Device> {
        match &self.0.state {
            State::Custom { device, .. } => Some(device),
            _ => None,
        }
    }

    pub(crate) fn as_remote(&self) -> Option<&RemoteValue> {
        match &self.0.state {
            State::Remote(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn remote_device(&self) -> Option<&Device> {
        self.as_remote().map(RemoteValue::device)
    }

    /// The type of what the variable holds, if this is its resource.
    pub(crate) fn variable_dtype(&self) -> Result<DType> {
        match self.as_remote().and_then(|value| value.spec().value) {
            Some(stand_in) => Storage::of(&stand_in).map(Storage::dtype),
            None => Storage::of(self.tensor()?).map(Storage::dtype),
        }
    }

    /// All that a shape function can learn without waiting.
    pub(crate) fn spec(&self) -> Spec {
        match &self.0.state {
            State::Ready { tensor, .. } => tensor.clone().into(),
            State::Remote(value) => value.spec(),
            _ => Spec::new(self.dtype(), self.shape()),
        }
    }

    /// A new handle to the value, on another CPU device if it is on one. Those share their memory.
    pub(crate) fn on_cpu(&self, index: u32) -> Self {
        let mut state = self.0.state.clone();
        if let State::Ready { cpu, .. } | State::Pending { cpu, .. } = &mut state {
            *cpu = index;
        }
        Self::new(state)
    }

    /// What tapes know this handle by.
    #[inline]
    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The same value under another identity.
    pub(crate) fn alias(&self, identity: Identity) -> Self {
        Self(Arc::new(Node { identity, state: self.0.state.clone() }))
    }
}

#[cold]
fn not_on_host(device: &Device) -> Error {
    let message = format!("the tensor is on {}; copy it to a CPU device to read it", device.name());
    Error::new(ErrorKind::FailedPrecondition, message)
}

impl From<Tensor> for Handle {
    #[inline]
    fn from(tensor: Tensor) -> Self {
        Self::ready(tensor, 0)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, shape) = (self.dtype(), self.shape());
        match &self.0.state {
            State::Ready { tensor, .. } => tensor.fmt(f),
            State::Pending { promise, .. } => match promise.peek() {
                Some(Ok(tensor)) => tensor.fmt(f),
                Some(Err(error)) => write!(f, "{dtype} {shape} (failed: {error})"),
                None => write!(f, "{dtype} {shape} (pending)"),
            },
            State::Custom { device, .. } => write!(f, "{dtype} {shape} on {}", device.name()),
            State::Remote(value) => write!(f, "{dtype} {shape} on {}", value.device().name()),
            State::Symbolic(symbol) => write!(f, "{dtype} {shape} (symbolic, in `{}`)", symbol.function()),
        }
    }
}
