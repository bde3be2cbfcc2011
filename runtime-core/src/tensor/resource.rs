//! Elements that refer to something other than numbers.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use crate::Result;
use crate::error::invalid;

macro_rules! reference {
    ($name:ident, $what:literal, $doc:literal) => {
        #[doc = concat!($doc, " Clones refer to the same, and the default to nothing.")]
        #[derive(Clone, Default)]
        pub struct $name(Option<Arc<dyn Any + Send + Sync>>);

        impl $name {
            /// Refers to `state`.
            pub fn new(state: impl Any + Send + Sync) -> Self {
                Self(Some(Arc::new(state)))
            }

            /// The state, if it is a `T`.
            pub fn get<T: Any>(&self) -> Result<&T> {
                let name = type_name::<T>().rsplit("::").next().unwrap_or_default();
                self.0
                    .as_ref()
                    .and_then(|state| state.downcast_ref())
                    .ok_or_else(|| invalid!("the {} is no {name}", $what))
            }

            fn address(&self) -> Option<*const ()> {
                self.0.as_ref().map(|state| Arc::as_ptr(state).cast())
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.address() == other.address()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!("<", $what, ">"))
            }
        }
    };
}

reference!(Resource, "resource", "A reference to state that changes, such as a variable's.");
reference!(Variant, "variant", "A reference to a value that does not change, such as a list of tensors.");
