//! What waits in an async executor.

use crate::device::remote::Request;
use crate::op::Outputs;
use crate::{Error, Result, Tensor};

use super::Task;

pub(super) enum Work {
    Kernel(Task),
    /// It is done when its worker has it. Its outputs are its own to settle.
    Remote(Box<Request>),
}

impl Work {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Kernel(task) => task.op.name(),
            Self::Remote(request) => request.name(),
        }
    }

    /// The outputs that are in host memory.
    pub(super) fn run(&self) -> Result<Outputs<Tensor>> {
        match self {
            Self::Kernel(task) => task.run(),
            Self::Remote(request) => request.send().map(|()| Outputs::new()),
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        if let Self::Remote(request) = self {
            request.fail(error);
        }
    }
}
