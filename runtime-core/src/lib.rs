//! Tensors, ops, an eager context and an input pipeline, with TensorFlow's names and semantics.
//!
//! ```
//! use tensorweir_runtime_core::example::ExampleBuilder;
//! use tensorweir_runtime_core::{Context, DType, Dataset, Schema};
//!
//! let records = (0..10).map(|label| ExampleBuilder::new().int64s("label", [label]).encode());
//! let schema = Schema::new().fixed("label", DType::I64, []);
//! let labels = Dataset::from_items(records)
//!     .batch(4)
//!     .map(move |context, batch| context.parse_example(&batch.into(), &schema)?.dense("label"))
//!     .prefetch(2);
//!
//! let context = Context::new()?;
//! let mut sums = Vec::new();
//! for batch in labels.iter(&context) {
//!     sums.push(context.sum(&batch?, ..)?.to_scalar::<i64>()?);
//! }
//! assert_eq!(sums, [6, 22, 17]);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! The crate is synchronous. Ops do no I/O; the input pipeline does, through the filesystem's
//! blocking facade, starting at [`Dataset::files`].

mod api;
pub mod autodiff;
pub mod checkpoint;
mod context;
pub mod data;
pub mod device;
mod error;
pub mod example;
pub mod executor;
pub mod graph;
mod handle;
mod kernel;
mod lookalike;
mod metrics;
pub mod model;
mod nesting;
pub mod npy;
pub mod op;
mod ops;
pub mod optimize;
pub mod optimizer;
mod proto;
pub mod session;
mod tensor;
pub mod tfrecord;
pub mod thread;
pub mod trace;
mod variable;

#[doc(no_inline)]
pub use bytes::Bytes;
#[doc(no_inline)]
pub use half::{bf16, f16};
#[doc(no_inline)]
pub use num_complex::Complex;
pub use tensorweir_filesystem::{Error, ErrorKind, Result};

pub use api::{Axes, Dims, Operand, Padding, Window};
pub use context::{Context, ContextBuilder, Scope};
pub use data::Dataset;
pub use handle::Handle;
pub use metrics::Step;
pub use ops::{Generator, Parsed, Ragged, Schema, Sparse};
pub use tensor::{
    DType, Element, PartialShape, Resource, Shape, Tensor, Variant, set_tensor_size_limit, tensor_size_limit,
};
pub use variable::Variable;
