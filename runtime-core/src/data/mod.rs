//! The input pipeline.
//!
//! A [`Dataset`] is a recipe, and each [`iter`](Dataset::iter) is one pass over it. Stages run on the
//! thread that pulls from them, up to a [`prefetch`](Dataset::prefetch) or a parallel stage, which has
//! threads of its own. A bad argument, or a panic in a function that a stage calls, is an error of the pass.
//!
//! ```
//! use tensorweir_runtime_core::{Context, Dataset, Result, Tensor};
//!
//! let squares = Dataset::from_items(0..10)
//!     .shuffle(10, 42)
//!     .repeat(2)
//!     .parallel_map(2, |_, n| Ok(Tensor::scalar(n * n)))
//!     .batch(8)
//!     .prefetch(2);
//! let batches = squares.iter(&Context::new()?).collect::<Result<Vec<_>>>()?;
//! assert_eq!(Vec::from_iter(batches.iter().map(Tensor::len)), [8, 8, 4]);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! # What a pass promises
//!
//! - It gives every element before a failure, then the error, and then nothing.
//! - Every queue is bounded. Dropping the iterator stops its threads, and waits only for the calls under way.
//! - An interleave gives TensorFlow's order, also when it is parallel. A shuffle does not.
//!
//! Handing an element to another thread costs more than reading a small record, so batch first, and put
//! `parallel_map` and `prefetch` after that.
//!
//! # The figures of a stage
//!
//! | Figure | Meaning |
//! | --- | --- |
//! | Pipeline | The name from `named`, or `input`. The datasets that an interleave at position 2 of `train` opens are `train/2` |
//! | Position | Its place, from 0 at the source |
//! | Busy time | Its own work, summed over its threads |
//! | Waiting time | Time that it was asked for an element and waited for earlier stages, storage or its own threads |
//! | Parallelism | How many threads can do its work at once |
//!
//! Stages with no threaded stage between them share a thread, so their times add. On Linux, stages are timed
//! by the kernel's tick. Totals over many ticks are right, but a pass of a few milliseconds may show no time.

mod batch;
mod files;
mod interleave;
mod map;
mod meter;
mod metrics;
mod order;
mod pass;
mod source;
mod workers;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub use batch::{Batch, Batching, RecordBatch};
pub use interleave::Interleave;
use meter::Meter;
pub(crate) use metrics::PipelineMetrics;
use pass::Pass;
pub use source::SourceContext;

use crate::error::invalid;
use crate::{Context, Result};

type Stage<T> = Box<dyn Iterator<Item = Result<T>> + Send>;
type Start<T> = dyn Fn(&Pass) -> Stage<T> + Send + Sync;

/// A sequence of elements that can be read any number of times. Nothing happens until it is.
#[must_use]
pub struct Dataset<T> {
    start: Arc<Start<T>>,
    stages: usize,
    name: Arc<str>,
    /// Shared by all that is built on one source, so that a shuffle moves on whatever follows it.
    passes: Arc<AtomicU64>,
}

impl<T: Send + 'static> Dataset<T> {
    /// A first stage, which `start` makes for each pass.
    fn source<I>(kind: &'static str, start: impl Fn(&Pass) -> I + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        Self::try_source(kind, move |pass| Ok(start(pass)))
    }

    fn try_source<I>(kind: &'static str, start: impl Fn(&Pass) -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        let start = Arc::new(move |pass: &Pass| Meter::new(pass, 0, kind).wrap(pass, start(pass)));
        Self { start, stages: 1, name: "input".into(), passes: Arc::default() }
    }

    /// Adds a stage, which `start` makes for each pass. It decides when and how often its input starts.
    fn then<U: Send + 'static, I>(
        self,
        kind: &'static str,
        start: impl Fn(&Pass, &Self, &Meter) -> Result<I> + Send + Sync + 'static,
    ) -> Dataset<U>
    where
        I: Iterator<Item = Result<U>> + Send + 'static,
    {
        let (stages, name, passes) = (self.stages + 1, self.name.clone(), self.passes.clone());
        let start = Arc::new(move |pass: &Pass| {
            let meter = Meter::new(pass, self.stages, kind);
            let stage = start(pass, &self, &meter);
            meter.wrap(pass, stage)
        });
        Dataset { start, stages, name, passes }
    }

    /// The stage yields nothing after its end or an error, however often it is asked.
    fn start(&self, pass: &Pass) -> Stage<T> {
        (self.start)(pass)
    }

    /// These elements, held in memory.
    pub fn from_items(items: impl IntoIterator<Item = T>) -> Self
    where
        T: Clone + Sync,
    {
        let items: Arc<[T]> = items.into_iter().collect();
        Self::source("items", move |_| {
            let items = Arc::clone(&items);
            (0..items.len()).map(move |index| Ok(items[index].clone()))
        })
    }

    /// Names the whole pipeline in metrics, in place of `input`, which keeps it apart from others.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Starts one pass.
    pub fn iter(&self, context: &Context) -> Iter<T> {
        let pass = Pass::new(context, &self.name, self.passes.fetch_add(1, Ordering::Relaxed));
        Iter { stage: self.start(&pass), context: context.clone() }
    }
}

/// Checks a count that a caller chose.
fn within(what: &str, count: usize, most: usize) -> Result<usize> {
    match count {
        0 => Err(invalid!("{what} must be at least 1")),
        _ if count > most => Err(invalid!("{what} must be at most {most}, not {count}")),
        _ => Ok(count),
    }
}

impl<T> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        let Self { start, stages, name, passes } = self;
        Self { start: start.clone(), stages: *stages, name: name.clone(), passes: passes.clone() }
    }
}

impl<T> fmt::Debug for Dataset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("name", &self.name).field("stages", &self.stages).finish()
    }
}

/// One pass over a [`Dataset`]: every element before a failure, then the error, then nothing.
///
/// Time spent in `next` counts as waiting for input. Dropping it stops its threads, and waits for
/// each to return from the function or read in hand.
pub struct Iter<T> {
    stage: Stage<T>,
    context: Context,
}

impl<T> Iterator for Iter<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let started = Instant::now();
        let item = self.stage.next();
        self.context.metrics().input_wait_nanos.increment_by(started.elapsed().as_nanos() as u64);
        item
    }
}

impl<T> fmt::Debug for Iter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}
