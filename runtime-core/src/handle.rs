//! The values that flow between ops.

use std::fmt;
use std::sync::Arc;

use crate::{DType, Element, PartialShape, Result, Tensor};

/// An op's input or output. Clones are cheap and are the same value.
///
/// Only the type is certain to be known: the shape is partial and reading the elements can fail, so
/// code written against handles does not depend on when or where the ops run.
#[derive(Clone)]
pub struct Handle(Arc<State>);

enum State {
    /// Computed, and in host memory.
    Ready(Tensor),
}

impl Handle {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match &*self.0 {
            State::Ready(tensor) => tensor.dtype(),
        }
    }

    /// What is known of the shape without waiting.
    pub fn shape(&self) -> PartialShape {
        match &*self.0 {
            State::Ready(tensor) => tensor.shape().into(),
        }
    }

    /// The value in host memory, or the reason why it cannot be had.
    pub fn tensor(&self) -> Result<&Tensor> {
        match &*self.0 {
            State::Ready(tensor) => Ok(tensor),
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
}

impl From<Tensor> for Handle {
    fn from(tensor: Tensor) -> Self {
        Self(Arc::new(State::Ready(tensor)))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            State::Ready(tensor) => tensor.fmt(f),
        }
    }
}
