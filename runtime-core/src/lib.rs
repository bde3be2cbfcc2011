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

mod context;
pub mod data;
mod error;
pub mod example;
mod handle;
mod metrics;
pub mod op;
mod ops;
mod tensor;
pub mod tfrecord;

pub use bytes::Bytes;
pub use half::{bf16, f16};
pub use tensorweir_filesystem::{Error, ErrorKind, Result};

pub use context::{Context, ContextBuilder};
pub use data::Dataset;
pub use handle::Handle;
pub use ops::{Axes, Parsed, Ragged, Schema, Sparse};
pub use tensor::{DType, Element, PartialShape, Shape, Tensor, set_tensor_size_limit, tensor_size_limit};
