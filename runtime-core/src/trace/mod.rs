//! Functions made by running a model on symbolic values.
//!
//! ```
//! use tensorweir_runtime_core::op::Spec;
//! use tensorweir_runtime_core::{Context, DType, Handle, PartialShape, Result, Tensor};
//!
//! fn model(cx: &Context, inputs: &[Handle]) -> Result<Vec<Handle>> {
//!     Ok(vec![cx.sum(cx.square(&inputs[0])?, ..)?])
//! }
//!
//! let cx = Context::new()?;
//! let traced = cx.trace("norm", &[Spec::new(DType::F32, PartialShape::new([None]))], model)?;
//! let x = [Handle::from(Tensor::vector([3_f32, 4.0]))];
//! assert_eq!(model(&cx, &x)?[0].to_scalar::<f32>()?, 25.0);
//! assert_eq!(traced.call(&cx, &x)?[0].to_scalar::<f32>()?, 25.0);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```

mod body;
mod freeze;
mod one_op;
mod recent;
mod symbol;
mod traced;
mod tracer;

pub(crate) use one_op::OpFunctions;
pub(crate) use symbol::Symbol;
pub use traced::Traced;
pub(crate) use tracer::Tracer;
