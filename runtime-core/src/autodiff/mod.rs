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
//!
//! # The backward pass
//!
//! - An op with no output gradient is skipped. If only some outputs have one, the other float outputs get
//!   zeros, except the further outputs of the cross-entropy and batch norm ops.
//! - Ops such as `StopGradient`, `ZerosLike` and `Floor` end a path. Any other op without a gradient is an
//!   error if it lies between a source and a target.
//! - A source may be an intermediate result. A target must be a float.
//! - The gradient of a variable's `gather` is dense.
//! - A persistent tape holds snapshots of the variables that were read. Drop it before updating them, or each
//!   update has to copy its variable.
//!
//! # Forward mode
//!
//! Apart from `Identity`, `ReadVariableOp` and `AddN`, an op's tangent comes from differentiating its
//! gradient function, which must therefore be differentiable itself. Tangents are not batched. An accumulator
//! around a tape gives a Hessian-vector product.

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
