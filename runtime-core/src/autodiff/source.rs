//! What derivatives can be taken with respect to.

use crate::{Context, DType, Handle, Result, Variable};

/// A [`Handle`], a [`Variable`] or a reference to one.
///
/// To list both kinds together, give each variable as its [`handle`](Variable::handle).
pub trait Source {
    /// The handle that stands for the source among an op's inputs.
    fn source(&self) -> &Handle;

    /// The source's present value.
    fn value(&self, cx: &Context) -> Result<Handle>;
}

impl Source for Handle {
    fn source(&self) -> &Handle {
        self
    }

    fn value(&self, cx: &Context) -> Result<Handle> {
        if self.dtype() != DType::Resource {
            return Ok(self.clone());
        }
        // A bare resource does not say what it holds without being looked at.
        cx.read_variable(self, self.variable_dtype()?)
    }
}

impl Source for Variable {
    fn source(&self) -> &Handle {
        self.handle()
    }

    fn value(&self, cx: &Context) -> Result<Handle> {
        self.read(cx)
    }
}

impl<T: Source + ?Sized> Source for &T {
    fn source(&self) -> &Handle {
        T::source(self)
    }

    fn value(&self, cx: &Context) -> Result<Handle> {
        T::value(self, cx)
    }
}
