//! The element of tensors that stand for state.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::error::invalid;

/// A reference to state, such as a variable's. Clones refer to the same state, and the default to none.
#[derive(Clone, Default)]
pub struct Resource(Option<Arc<dyn Any + Send + Sync>>);

impl Resource {
    /// A reference to `state`.
    pub fn new(state: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(state)))
    }

    /// The state, if it is a `T`.
    pub fn get<T: Any>(&self) -> Result<&T> {
        let name = type_name::<T>().rsplit("::").next().unwrap_or_default();
        self.0
            .as_ref()
            .and_then(|state| state.downcast_ref())
            .ok_or_else(|| invalid!("the resource is no {name}"))
    }

    fn address(&self) -> Option<*const ()> {
        self.0.as_ref().map(|state| Arc::as_ptr(state).cast())
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<resource>")
    }
}
