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
//!
//! # What a trace keeps
//!
//! A symbolic handle has a type and a partial shape but no value. Reading one is an error, and so is using
//! one after its trace. A trace takes only the ops of its own thread.
//!
//! | In the model | In the function |
//! | --- | --- |
//! | Stateful ops | Run in their order, whether or not a result needs them |
//! | Other ops that no result needs | Dropped |
//! | A `Generator`'s draw | Made anew in each call, and the same as eager code would get |
//! | A new variable | Made once, while tracing. Its first value cannot be symbolic |
//! | A call of a traced function | Inlined. Lengths that are not yet known to fit are checked when it runs |
//! | Another trace | A function of its own, which may use the outer trace's handles while that lasts |
//! | `place_on` | Not kept: a call follows its caller's placement |
//!
//! # Gradients around a call
//!
//! Custom gradients and `pause_recording` keep their meaning, provided that a custom gradient computes from
//! its `Backward` alone. A tensor that became a constant gets no gradient, so make it a parameter or a
//! variable.
//!
//! # Export
//!
//! The graph's placeholders are `input`, `input_1` and so on, and its results `output`, `output_1` and so on.
//! Each random draw stays a placeholder for two `int64` values, named `seed`, `seed_1` and so on. This
//! crate's example `export` writes a network with its gradient, and `scripts/check_export.py` has TensorFlow
//! run that graph and compares the results.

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
