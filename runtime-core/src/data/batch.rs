//! Groups elements.

use std::iter;

use super::Dataset;
use crate::error::invalid;
use crate::tfrecord::{Location, Record};
use crate::{Bytes, Result, Tensor};

/// An element that can be joined with others of its kind.
pub trait Batch: Sized + Send + 'static {
    /// Several of them.
    type Batched: Send + 'static;

    /// Joins `items`, of which there is at least one.
    fn join(items: Vec<Self>) -> Result<Self::Batched>;
}

/// Tensors of one type and shape gain a leading axis.
impl Batch for Tensor {
    type Batched = Self;

    fn join(items: Vec<Self>) -> Result<Self> {
        Self::stack(&items)
    }
}

/// Strings become a vector, without being copied.
impl Batch for Bytes {
    type Batched = Tensor;

    fn join(items: Vec<Self>) -> Result<Tensor> {
        Ok(Tensor::vector(items))
    }
}

/// Each component is joined on its own.
impl<A: Batch, B: Batch> Batch for (A, B) {
    type Batched = (A::Batched, B::Batched);

    fn join(items: Vec<Self>) -> Result<Self::Batched> {
        let (first, second) = items.into_iter().unzip();
        let first = A::join(first).map_err(|error| error.context("component 0"))?;
        Ok((first, B::join(second).map_err(|error| error.context("component 1"))?))
    }
}

/// Records, ready for a parsing op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordBatch {
    /// The payloads, as a vector of strings.
    pub payloads: Tensor,
    /// Where each came from.
    pub locations: Vec<Location>,
}

impl Batch for Record {
    type Batched = RecordBatch;

    fn join(items: Vec<Self>) -> Result<RecordBatch> {
        let (payloads, locations): (Vec<_>, _) =
            items.into_iter().map(|item| (item.payload, item.location)).unzip();
        Ok(RecordBatch { payloads: Tensor::vector(payloads), locations })
    }
}

impl<T: Batch> Dataset<T> {
    /// Joins each `size` elements. The last batch, or the one before an error, may be shorter.
    pub fn batch(self, size: usize) -> Dataset<T::Batched> {
        self.batch_by_weight(size, |_| 1)
    }

    /// Ends each batch as soon as its elements weigh `limit`, which bounds the memory of a batch
    /// whose elements vary in size. An element weighs at least 1.
    pub fn batch_by_weight(self, limit: usize, weigh: fn(&T) -> usize) -> Dataset<T::Batched> {
        self.then(move |_, mut input| {
            if limit == 0 {
                return Err(invalid!("the size of a batch must be at least 1"));
            }
            let (mut failure, mut last_length) = (None, 0);
            Ok(iter::from_fn(move || {
                let (mut items, mut weight) = (Vec::with_capacity(last_length), 0);
                while failure.is_none() && weight < limit {
                    match input.next() {
                        Some(Ok(item)) => {
                            weight = weigh(&item).max(1).saturating_add(weight);
                            items.push(item);
                        }
                        Some(Err(error)) => failure = Some(error),
                        None => break,
                    }
                }
                last_length = items.len();
                if items.is_empty() { failure.take().map(Err) } else { Some(T::join(items)) }
            }))
        })
    }
}
