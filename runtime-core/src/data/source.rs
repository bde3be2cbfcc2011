//! First stages that other crates write.

use super::meter::waiting;
use super::{Dataset, Pass};
use crate::{Context, Result};

/// What a [source](Dataset::from_source) knows of the pass that it feeds. Any thread may hold a clone.
#[derive(Clone)]
pub struct SourceContext(Pass);

impl SourceContext {
    /// The context that the pass runs in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether the pass has been dropped. Its owner is waiting for `next` to return, with anything, so a
    /// source that waits for long should ask now and then.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_stopped()
    }

    /// Runs `wait`, and counts its time as the stage's waiting, not as its work.
    pub fn waiting<R>(&self, wait: impl FnOnce() -> R) -> R {
        waiting(wait)
    }
}

impl std::fmt::Debug for SourceContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SourceContext").field("pipeline", &self.0.pipeline).finish_non_exhaustive()
    }
}

impl<T: Send + 'static> Dataset<T> {
    /// The elements of an iterator that `start` makes for each pass. Metrics call the stage `kind`.
    ///
    /// The iterator is dropped at its end, after its first error, or with the pass.
    ///
    /// ```
    /// use tensorweir_runtime_core::{Context, Dataset};
    ///
    /// let numbers = Dataset::from_source("numbers", |_| Ok((0..3).map(Ok)));
    /// assert_eq!(numbers.iter(&Context::new()?).collect::<Result<Vec<_>, _>>()?, [0, 1, 2]);
    /// # Ok::<(), tensorweir_runtime_core::Error>(())
    /// ```
    pub fn from_source<I>(
        kind: &'static str,
        start: impl Fn(&SourceContext) -> Result<I> + Send + Sync + 'static,
    ) -> Self
    where
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        Self::try_source(kind, move |pass| start(&SourceContext(pass.clone())))
    }
}
