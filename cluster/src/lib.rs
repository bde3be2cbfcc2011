//! Clients of stock TensorFlow workers and of the tf.data service.
//!
//! ```no_run
//! use tensorweir_cluster::{Cluster, ServerDef};
//! use tensorweir_runtime_core::Context;
//!
//! let context = Context::new()?;
//! let def = ServerDef::new().job("worker", ["10.0.0.1:2222", "10.0.0.2:2222"]);
//! let cluster = Cluster::builder().connect(&context, &def)?;
//! let device = context.device("/job:worker/task:1/device:CPU:0")?;
//! println!("{}", device.name());
//! cluster.close()?;
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! This crate listens on no port. Its protocols carry no credentials and are not encrypted.
//!
//! A worker listens on every interface and runs any op that anyone sends it, including ops that read and
//! write files. A consumer of the tf.data service connects to whichever workers the dispatcher lists. Both
//! clients are tested against TensorFlow 2.22, and the tf.data service's protocol has changed between
//! releases.
//!
//! # Remote devices
//!
//! A worker runs ops in the order in which they were submitted. They are sent without waiting for replies,
//! and those that have queued share a request. Submitting waits only when a worker has fallen far behind. A
//! value stays on its worker until its handle is dropped. A traced function is sent to each worker once, and
//! stays there until the context closes.
//!
//! | Failure | Error | What is lost |
//! | --- | --- | --- |
//! | An op fails on the worker | The worker's, on the op's outputs and all that depends on them | Nothing else: later ops run, each once |
//! | A value that is read is too large or malformed | `OutOfRange` or `Corrupt`, from the read | Nothing |
//! | The worker dies, restarts, or is silent while ops wait | `Unavailable`, within the timeout | The worker's values and unfinished ops |
//! | Any other reply is too large or malformed | `OutOfRange` or `Corrupt` | The same |
//!
//! A long op does not time out, because the client asks the worker for a sign of life while it waits. A
//! worker that is silent only while nothing waits for it keeps its values.
//!
//! To survive preemption, keep checkpoints off the workers. After `Unavailable`, call `Cluster::update` and
//! make all remote state anew from the latest checkpoint. The update retries about once a second, so set
//! `retries` to the seconds that a restart takes.
//!
//! # The tf.data service
//!
//! Elements may hold numbers, bools and strings, Snappy-compressed or not. Quantized and variant components
//! are `Unsupported`, and so are sparse and ragged tensors, which travel as variants. Coordinated reads,
//! static sharding and the cross-trainer cache are not supported.
//!
//! | Event | With `Sharding::Dynamic` | With `Sharding::Off` |
//! | --- | --- | --- |
//! | None | Every element exactly once | Every element once for each worker |
//! | A worker joins | Exactly once. It takes splits that are left | It adds a whole copy |
//! | A worker dies | Its current split and the elements in flight are lost | Its copy is cut short |
//! | It returns at the same address | It goes on with new splits | It starts its copy again, which repeats elements |
//! | A connection breaks | Elements in flight are lost | The same |
//! | Every worker dies | `Unavailable` after the timeout | The same |
//!
//! The events that lose elements fail the pass, unless `require_all_workers(false)` is set. Then the other
//! workers are read meanwhile, and the pass ends without a worker once it has been silent for the timeout.
//! The dispatcher goes on listing a dead worker; later passes try it, but do not wait again for one that
//! refuses connections. An error in the dataset itself fails the pass with the worker's message.
//!
//! | The dispatcher | Result |
//! | --- | --- |
//! | Starts late, or has no worker yet | The pass waits for the timeout, and is then `Unavailable` |
//! | Does not know the dataset id | `NotFound` |
//! | Restarts within the timeout, in `fault_tolerant_mode` | The pass goes on. A split that was being handed out may be lost |
//! | Restarts without a journal | The pass fails. Register the dataset again |
//!
//! The consumers of a named job may include Python's `from_dataset_id`, and must agree on the dataset id and
//! the sharding. One that arrives after an epoch has ended finds it empty, so a program that starts over
//! needs a new name. Elements that a consumer had fetched when it dropped its pass go to nobody.
//!
//! Any worker could end a wait for an element, so `weir_cluster_wait_seconds_total` counts that wait under
//! the dispatcher. The stage `data_service` counts it as waiting, not as work.

mod data;
mod eager;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod metrics;
mod rpc;
mod spec;

pub use eager::{Cluster, ClusterBuilder};
pub use spec::ServerDef;

pub use data::{DataService, Sharding};
