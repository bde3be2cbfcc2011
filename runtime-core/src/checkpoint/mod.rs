//! Checkpoints in TensorFlow's bundle format, at any URL.
//!
//! A bundle is the file `PREFIX.index` and the shards `PREFIX.data-00000-of-0000N`. [`Reader`] and
//! [`Writer`] deal in the tensors of one bundle, and a [`Manager`] keeps a job's variables in a folder of them.
//!
//! ```
//! use tensorweir_filesystem::{FileSystem, blocking};
//! use tensorweir_runtime_core::checkpoint::Manager;
//! use tensorweir_runtime_core::{Context, Tensor};
//!
//! let fs = blocking::FileSystem::new(FileSystem::builder().build()?)?;
//! let cx = Context::builder().filesystem(fs).build()?;
//! let folder = tempfile::tempdir()?;
//! let checkpoints = Manager::new(&cx, folder.path().to_string_lossy()).keep(3);
//!
//! let weight = cx.variable(Tensor::scalar(1.5_f32))?;
//! let variables = [("weight", weight.clone())];
//! checkpoints.save(&variables)?;
//!
//! weight.assign(&cx, Tensor::scalar(0_f32))?;
//! checkpoints.restore(&variables)?;
//! assert_eq!(weight.read(&cx)?.to_scalar::<f32>()?, 1.5);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! # Exchanging checkpoints with TensorFlow
//!
//! Tensors go by name. We write neither the object graph that `tf.train.Checkpoint.restore` matches by, nor
//! the file `checkpoint` that `tf.train.latest_checkpoint` reads, so give `tf.train.load_checkpoint` the
//! prefix. We read bundles with any number of shards, and with Snappy-compressed indexes.
//!
//! # Damage
//!
//! A manager passes over a checkpoint whose index is damaged, or whose shard is short or missing. A wrong
//! checksum within a shard shows only when that tensor is read, and fails the restore. Open an earlier prefix
//! with a reader then.
//!
//! A save deletes only checkpoints and what crashed saves left. Other files in the folder are not touched.

mod encoding;
mod manager;
mod pieces;
mod reader;
mod slice;
mod table;
mod writer;

pub use manager::Manager;
pub(crate) use pieces::read_numbers;
pub use reader::Reader;
pub use writer::Writer;

/// The version of the format.
const VERSION: i32 = 1;

fn index_url(prefix: &str) -> String {
    format!("{prefix}.index")
}

fn shard_url(prefix: &str, shard: u32, shards: u32) -> String {
    format!("{prefix}.data-{shard:05}-of-{shards:05}")
}
