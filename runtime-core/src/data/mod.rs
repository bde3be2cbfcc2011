//! The input pipeline.
//!
//! A [`Dataset`] is a recipe, and each [`iter`](Dataset::iter) is one pass over it. Stages run on the
//! thread that pulls from them, up to a [`prefetch`](Dataset::prefetch), which has a thread of its own.

mod batch;
mod files;
mod prefetch;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use batch::{Batch, RecordBatch};

use crate::{Context, Result};

type Stage<T> = Box<dyn Iterator<Item = Result<T>> + Send>;
type Start<T> = dyn Fn(&Context) -> Result<Stage<T>> + Send + Sync;

/// A sequence of elements that can be read any number of times. Nothing happens until it is.
#[must_use]
pub struct Dataset<T>(Arc<Start<T>>);

impl<T: Send + 'static> Dataset<T> {
    fn new<I>(start: impl Fn(&Context) -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        Self(Arc::new(move |context| Ok(Box::new(start(context)?))))
    }

    /// Adds a stage, which `start` makes from this one for each pass.
    fn then<U: Send + 'static, I>(
        self,
        start: impl Fn(&Context, Stage<T>) -> Result<I> + Send + Sync + 'static,
    ) -> Dataset<U>
    where
        I: Iterator<Item = Result<U>> + Send + 'static,
    {
        Dataset::new(move |context| start(context, (self.0)(context)?))
    }

    /// These elements, held in memory.
    pub fn from_items(items: impl IntoIterator<Item = T>) -> Self
    where
        T: Clone + Sync,
    {
        let items: Arc<[T]> = items.into_iter().collect();
        Self::new(move |_| {
            let items = Arc::clone(&items);
            Ok((0..items.len()).map(move |index| Ok(items[index].clone())))
        })
    }

    /// Applies `function` to each element.
    pub fn map<U: Send + 'static>(
        self,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let function = Arc::new(function);
        self.then(move |context, input| {
            let (context, function) = (context.clone(), Arc::clone(&function));
            Ok(input.map(move |item| function(&context, item?)))
        })
    }

    /// Starts one pass.
    pub fn iter(&self, context: &Context) -> Iter<T> {
        let stage = (self.0)(context).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        Iter { stage: Some(stage), context: context.clone() }
    }
}

impl<T> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Dataset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").finish_non_exhaustive()
    }
}

/// One pass over a [`Dataset`]: every element before a failure, then the error, then nothing.
///
/// Time spent in `next` counts as waiting for input. Dropping it stops its threads, and waits for
/// each to finish the element in hand.
pub struct Iter<T> {
    stage: Option<Stage<T>>,
    context: Context,
}

impl<T> Iterator for Iter<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let started = Instant::now();
        let item = self.stage.as_mut()?.next();
        self.context.metrics().input_wait_nanos.increment_by(started.elapsed().as_nanos() as u64);
        if !matches!(item, Some(Ok(_))) {
            self.stage = None;
        }
        item
    }
}

impl<T> fmt::Debug for Iter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").field("ended", &self.stage.is_none()).finish_non_exhaustive()
    }
}
