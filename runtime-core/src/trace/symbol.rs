//! What a handle holds while a function is traced.

use std::sync::Arc;

use crate::graph::Output;
use crate::op::Spec;
use crate::{Error, ErrorKind};

/// One run of a model on symbols. It is told from others by its address.
pub(super) struct Origin {
    pub(super) name: String,
}

/// A value that a function will compute each time that it is called.
pub(crate) struct Symbol {
    pub(super) origin: Arc<Origin>,
    pub(super) output: Output,
    pub(crate) spec: Spec,
}

impl Symbol {
    pub(crate) fn function(&self) -> &str {
        &self.origin.name
    }

    #[cold]
    pub(crate) fn unreadable(&self) -> Error {
        self.error("has no value to read")
    }

    #[cold]
    pub(crate) fn escaped(&self) -> Error {
        self.error("cannot be used outside that trace")
    }

    fn error(&self, what: &str) -> Error {
        let (Spec { dtype, shape, .. }, name) = (&self.spec, self.function());
        let message = format!(
            "this {dtype} {shape} is symbolic, from the trace of `{name}`, and {what}; return it from the function"
        );
        Error::new(ErrorKind::FailedPrecondition, message)
    }
}
