//! Derivatives: backward with a [`Tape`], forward with an [`Accumulator`], and by finite differences.
//!
//! ```
//! use tensorweir_runtime_core::{Context, Handle, Tensor};
//!
//! let cx = Context::new()?;
//! let x = Handle::from(Tensor::scalar(3_f32));
//! let tape = cx.tape();
//! tape.watch(&x);
//! let y = cx.mul(&x, &x)?;
//! let gradients = tape.gradient_or_zeros(&y, [&x])?;
//! assert_eq!(gradients[0].to_scalar::<f32>()?, 6.0);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! Tapes and accumulators see the ops of the thread that made them. They work by running ops, and need
//! neither values nor full shapes, so they do not wait for an executor.

mod backward;
mod custom;
mod forward;
mod identity;
mod node;
mod numerical;
mod recorder;
mod rule;
mod source;
mod tape;

pub use forward::Accumulator;
pub(crate) use identity::{Id, Identity};
pub use numerical::{numerical_gradient, numerical_jacobian, traced_numerical_gradient};
pub use recorder::Pause;
pub(crate) use recorder::{is_followed, record};
pub(crate) use rule::CustomFn;
pub use source::Source;
pub use tape::Tape;
