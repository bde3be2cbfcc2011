//! What an op is, and the registry of them.
//!
//! An [`OpDef`] is static data: a TensorFlow name, a signature, a shape function, a kernel and
//! perhaps a gradient. Whatever runs, traces or imports an op uses that one definition.
//!
//! ```
//! use tensorweir_runtime_core::op::{Arg, Attrs, OpDef, OpRegistry};
//! use tensorweir_runtime_core::{Context, DType, Tensor};
//!
//! static DOUBLE: OpDef = OpDef::new(
//!     "Double",
//!     |_, inputs| Ok(vec![inputs[0].shape.clone()]),
//!     |_, inputs| {
//!         let doubled = inputs[0].as_slice::<f32>()?.iter().map(|x| 2.0 * x).collect();
//!         Ok([Tensor::new(inputs[0].shape().clone(), doubled)?].into())
//!     },
//! )
//! .with_inputs(&[Arg::fixed("x", DType::F32)])
//! .with_outputs(&[Arg::fixed("y", DType::F32)]);
//!
//! let mut ops = OpRegistry::builtin();
//! ops.register(&DOUBLE)?;
//! let context = Context::builder().ops(ops).build()?;
//! let y = context.execute_one("Double", &[&Tensor::scalar(21_f32).into()], Attrs::new())?;
//! assert_eq!(y.to_scalar::<f32>()?, 42.0);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```

mod attr_def;
mod attrs;
mod backward;
mod def;
mod registry;
mod signature;

pub use attr_def::{AttrDef, AttrKind};
pub use attrs::{AttrValue, Attrs, FuncName};
pub use backward::Backward;
pub use def::{GradientFn, KernelFn, OpDef, Outputs, ShapeFn, Spec, same_shape};
pub use registry::OpRegistry;
pub use signature::{Arg, ArgType};
