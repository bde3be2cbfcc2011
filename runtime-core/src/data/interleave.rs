//! Reads several datasets in turns.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use super::workers::MAX_THREADS;
use super::{Dataset, Stage, within};
use crate::{Context, Result};

/// How [`Dataset::interleave`] takes turns.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Interleave {
    cycle_length: usize,
    block_length: usize,
    depth: Option<usize>,
}

impl Interleave {
    /// Keeps `cycle_length` datasets open, from 1 to 1,024, and takes one element of each in turn.
    pub fn new(cycle_length: usize) -> Self {
        Self { cycle_length, block_length: 1, depth: None }
    }

    /// Takes this many elements in each turn.
    pub fn block_length(self, block_length: usize) -> Self {
        Self { block_length, ..self }
    }

    /// Reads each open dataset on a thread of its own, up to `depth` elements ahead. The order is the same.
    pub fn parallel(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }
}

impl<T: Send + 'static> Dataset<T> {
    /// Turns each element into a dataset and mixes their elements, in TensorFlow's order. When one
    /// dataset ends, the next takes its place in the cycle.
    pub fn interleave<U: Send + 'static>(
        self,
        options: Interleave,
        open: impl Fn(&Context, T) -> Result<Dataset<U>> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let (open, position) = (Arc::new(open), self.stages);
        self.then("interleave", move |pass, input, _| {
            let cycle_length = within("the cycle length", options.cycle_length, MAX_THREADS)?;
            let block_length = within("the block length", options.block_length, usize::MAX)?;
            let (open, mut inner) = (Arc::clone(&open), pass.clone());
            inner.pipeline = format!("{}/{position}", pass.pipeline).into();
            inner.copies = pass.copies.saturating_mul(options.depth.map_or(1, |_| cycle_length));

            let mut datasets = input.start(pass).zip(0..).map(move |(item, number)| -> Stage<U> {
                match (item.and_then(|item| open(&inner.context, item)), options.depth) {
                    (Ok(dataset), Some(depth)) => dataset.prefetch(depth).start(&inner.part(number)),
                    (Ok(dataset), None) => dataset.start(&inner.part(number)),
                    // It waits for its turn, like the elements that it stands for.
                    (Err(error), _) => Box::new(iter::once(Err(error))),
                }
            });
            let (mut cycle, mut taken) = (VecDeque::new(), 0);
            Ok(iter::from_fn(move || {
                loop {
                    while cycle.len() < cycle_length
                        && let Some(dataset) = datasets.next()
                    {
                        cycle.push_back(dataset);
                    }
                    let Some(item) = cycle.front_mut()?.next() else {
                        cycle.pop_front();
                        taken = 0;
                        continue;
                    };
                    taken += 1;
                    if taken == block_length {
                        cycle.rotate_left(1);
                        taken = 0;
                    }
                    return Some(item);
                }
            }))
        })
    }
}
