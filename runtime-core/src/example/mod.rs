//! The `tf.train.Example` and `tf.train.SequenceExample` messages.
//!
//! These types handle one record whose features need not be known. To turn batches into tensors,
//! use [`Context::parse_example`](crate::Context::parse_example).
//!
//! ```
//! use tensorweir_runtime_core::example::{Example, ExampleBuilder, Values};
//!
//! let record = ExampleBuilder::new().bytes("image", [[0, 255]]).int64s("label", [7]).encode();
//! let example = Example::parse(&record)?;
//! let (name, feature) = example.features()[1];
//! assert_eq!((name, feature.values()?), ("label", Values::Int64(vec![7])));
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```

mod builder;
mod feature;
mod parser;
mod wire;

pub use builder::ExampleBuilder;
pub use feature::{Feature, FeatureList, Values};
pub use parser::Example;
pub(crate) use parser::{Section, for_each_entry};

/// Field numbers, from TensorFlow's `example.proto` and `feature.proto`.
mod field {
    /// The one repeated field of `Features`, `FeatureLists`, `FeatureList` and each list of values.
    pub(super) const ITEM: u64 = 1;
    pub(super) const MAP_KEY: u64 = 1;
    pub(super) const MAP_VALUE: u64 = 2;
    pub(super) const BYTES_LIST: u64 = 1;
    pub(super) const FLOAT_LIST: u64 = 2;
    pub(super) const INT64_LIST: u64 = 3;
}
