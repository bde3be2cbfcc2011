//! Stages that turn each element into another.

use std::sync::Arc;

use super::workers::{Release, Workers};
use super::{Dataset, RecordBatch, within};
use crate::{Context, Parsed, Result, Schema, Tensor};

const MAX_DEPTH: usize = 1 << 16;

impl<T: Send + 'static> Dataset<T> {
    /// Applies `function` to each element.
    pub fn map<U: Send + 'static>(
        self,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.map_as("map", function)
    }

    /// As [`map`](Self::map), on from 1 to 1,024 threads. The order is kept, and at most twice as many
    /// elements as threads are in hand.
    pub fn parallel_map<U: Send + 'static>(
        self,
        threads: usize,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.map_on(threads, Release::InTurn, function)
    }

    /// As [`parallel_map`](Self::parallel_map), but a slow element does not hold up those behind it.
    pub fn parallel_map_unordered<U: Send + 'static>(
        self,
        threads: usize,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.map_on(threads, Release::WhenReady, function)
    }

    /// Runs the stages so far on a thread of their own, which keeps up to `depth` elements ready, from
    /// 1 to 65,536, while the consumer works.
    pub fn prefetch(self, depth: usize) -> Self {
        self.then("prefetch", move |pass, input, meter| {
            let depth = within("the depth", depth, MAX_DEPTH)?;
            let keep = |_: &Context, item| Ok((item, Release::InTurn));
            Workers::start(pass, meter, 1, depth, |pass| input.start(pass), keep)
        })
    }

    fn map_as<U: Send + 'static>(
        self,
        kind: &'static str,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let function = Arc::new(function);
        self.then(kind, move |pass, input, _| {
            let (context, function) = (pass.context.clone(), Arc::clone(&function));
            Ok(input.start(pass).map(move |item| function(&context, item?)))
        })
    }

    fn map_on<U: Send + 'static>(
        self,
        threads: usize,
        release: Release,
        function: impl Fn(&Context, T) -> Result<U> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let function = Arc::new(function);
        self.then("parallel_map", move |pass, input, meter| {
            let function = Arc::clone(&function);
            let work = move |context: &Context, item| Ok((function(context, item)?, release));
            Workers::start(pass, meter, threads, threads.saturating_mul(2), |pass| input.start(pass), work)
        })
    }
}

impl Dataset<RecordBatch> {
    /// Parses each batch of `Example` records; see [`RecordBatch::parse`].
    pub fn parse(self, schema: Schema) -> Dataset<Parsed> {
        self.map_as("parse", move |context, batch| batch.parse(context, &schema))
    }
}

impl Dataset<Tensor> {
    /// Parses each vector of serialized `Example`s.
    pub fn parse(self, schema: Schema) -> Dataset<Parsed> {
        self.map_as("parse", move |context, batch| context.parse_example(&batch.into(), &schema))
    }
}
