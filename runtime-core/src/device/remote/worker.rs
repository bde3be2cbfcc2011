//! What a transport implements.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::device::DeviceName;
use crate::op::Outputs;
use crate::{Bytes, DType, PartialShape, Result, Tensor};

/// One context on one task. It runs operations in the order in which they are given.
pub trait Worker: Send + Sync + 'static {
    /// Queues an operation, and gives a tensor for each of its outputs. It may wait for room, but not for
    /// the reply.
    fn submit(&self, operation: Operation<'_>) -> Result<Outputs<Arc<dyn RemoteTensor>>>;

    /// Waits for all that was submitted, and reports, once, a failure that nobody has seen.
    fn wait(&self) -> Result<()>;
}

/// A value that a [`Worker`] holds, or will hold. Dropping it releases the value.
pub trait RemoteTensor: Any + Send + Sync {
    /// Waits for the operation that makes it, and gives that operation's error.
    fn wait(&self) -> Result<()>;

    /// Whether [`wait`](Self::wait) would wait.
    fn is_pending(&self) -> bool;

    /// The shape, once the worker has told it.
    fn shape(&self) -> Option<PartialShape>;

    /// Brings the value here.
    fn fetch(&self) -> Result<Tensor>;
}

/// An op, or a call of a function, on its way to a [`Worker`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// TensorFlow's name for the op, or the function's name.
    pub name: &'a str,
    /// Every attribute, as a serialized `AttrValue`.
    pub attrs: &'a [(String, Bytes)],
    /// The full name of one of the worker's devices.
    pub device: &'a DeviceName,
    /// The inputs, with lists laid out flat.
    pub inputs: &'a [Input<'a>],
    /// The type of each output.
    pub outputs: &'a [DType],
    /// The function that is called, which the worker registers if it has not yet.
    pub function: Option<&'a Function>,
}

/// An input of an [`Operation`].
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A value that travels with the operation.
    Inline(&'a Tensor),
    /// An output of an earlier operation of the same worker.
    Remote(&'a dyn RemoteTensor),
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inline(tensor) => write!(f, "{} {}", tensor.dtype(), tensor.shape()),
            Self::Remote(_) => f.write_str("remote"),
        }
    }
}

/// A function in the form in which a worker registers it.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) name: String,
    pub(super) definitions: Vec<Bytes>,
}

impl Function {
    /// A name that only functions with the same definitions have.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Serialized `FunctionDef`s, callees first.
    pub fn definitions(&self) -> &[Bytes] {
        &self.definitions
    }
}
