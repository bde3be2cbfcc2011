//! Groups elements.

use std::iter;

use super::workers::{Release, Workers};
use super::{Dataset, Stage, within};
use crate::tfrecord::{Location, Record};
use crate::{Bytes, Context, Handle, Parsed, Result, Schema, Tensor};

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

/// As tensors. The batch is a new value, through which no gradient flows.
impl Batch for Handle {
    type Batched = Self;

    fn join(items: Vec<Self>) -> Result<Self> {
        let tensors = items.iter().map(|item| item.tensor().cloned()).collect::<Result<_>>()?;
        Tensor::join(tensors).map(Self::from)
    }
}

/// Strings become a vector, without being copied.
impl Batch for Bytes {
    type Batched = Tensor;

    fn join(items: Vec<Self>) -> Result<Tensor> {
        Ok(Tensor::vector(items))
    }
}

macro_rules! batch_tuple {
    ($($part:ident $index:tt),*) => {
        /// Each component is joined on its own.
        impl<$($part: Batch),*> Batch for ($($part,)*) {
            type Batched = ($($part::Batched,)*);

            fn join(items: Vec<Self>) -> Result<Self::Batched> {
                let columns: ($(Vec<$part>,)*) = items.into_iter().collect();
                Ok(($(
                    $part::join(columns.$index).map_err(|error| error.context(concat!("component ", $index)))?,
                )*))
            }
        }
    };
}
batch_tuple!(A 0, B 1);
batch_tuple!(A 0, B 1, C 2);
batch_tuple!(A 0, B 1, C 2, D 3);

/// Records, ready for a parsing op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordBatch {
    /// The payloads, as a vector of strings.
    pub payloads: Tensor,
    /// Where each came from.
    pub locations: Vec<Location>,
}

impl RecordBatch {
    /// As [`Context::parse_example`], but an error gives the file and offset of the record at fault.
    pub fn parse(&self, context: &Context, schema: &Schema) -> Result<Parsed> {
        let parse = |payloads: Tensor| context.parse_example(&payloads.into(), schema);
        parse(self.payloads.clone()).map_err(|error| {
            let alone = self.locations.iter().enumerate().find_map(|(index, location)| {
                let error = self.payloads.slice(index..index + 1).and_then(parse).err()?;
                Some(error.context(location.to_string()))
            });
            alone.unwrap_or(error)
        })
    }
}

impl Batch for Record {
    type Batched = RecordBatch;

    fn join(items: Vec<Self>) -> Result<RecordBatch> {
        let (payloads, locations): (Vec<_>, _) =
            items.into_iter().map(|item| (item.payload, item.location)).unzip();
        Ok(RecordBatch { payloads: Tensor::vector(payloads), locations })
    }
}

/// The arguments of [`Dataset::batch_with`], under TensorFlow's names.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Batching {
    size: usize,
    drop_remainder: bool,
    num_parallel_calls: Option<usize>,
    deterministic: Option<bool>,
}

impl Batching {
    /// Batches of `size` elements, joined on the thread that asks for them.
    pub fn new(size: usize) -> Self {
        Self { size, drop_remainder: false, num_parallel_calls: None, deterministic: None }
    }

    /// Whether to leave out a last batch that is short.
    pub fn drop_remainder(self, drop_remainder: bool) -> Self {
        Self { drop_remainder, ..self }
    }

    /// Joins batches on from 1 to 1,024 threads. The input is still read in order, and no more batches
    /// than this are being made or waiting.
    pub fn num_parallel_calls(self, calls: usize) -> Self {
        Self { num_parallel_calls: Some(calls), ..self }
    }

    /// If false, parallel calls release whichever batch is ready first. Each batch has the same
    /// elements either way, and a short one stays last.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic: Some(deterministic), ..self }
    }
}

impl<T: Batch> Dataset<T> {
    /// Joins each `size` elements. The last batch, or the one before an error, may be shorter.
    pub fn batch(self, size: usize) -> Dataset<T::Batched> {
        self.batch_with(Batching::new(size))
    }

    /// As [`batch`](Self::batch), with options.
    pub fn batch_with(self, options: Batching) -> Dataset<T::Batched> {
        let Batching { size, drop_remainder, num_parallel_calls, deterministic } = options;
        let groups = move |input| -> Stage<Vec<T>> {
            let is_short = move |group: &Result<Vec<T>>| group.as_ref().is_ok_and(|items| items.len() < size);
            Box::new(group(input, size, |_| 1).filter(move |group| !(drop_remainder && is_short(group))))
        };
        let Some(calls) = num_parallel_calls else {
            if deterministic.is_some() {
                tracing::warn!("`deterministic` has no effect on a batch without `num_parallel_calls`");
            }
            return self.then("batch", move |pass, input, _| {
                check(size)?;
                Ok(groups(input.start(pass)).map(|items| T::join(items?)))
            });
        };
        self.then("batch", move |pass, input, meter| {
            check(size)?;
            let join = move |_: &Context, items: Vec<T>| {
                let overtakes = deterministic == Some(false) && items.len() == size;
                Ok((T::join(items)?, if overtakes { Release::WhenReady } else { Release::InTurn }))
            };
            Workers::start(pass, meter, calls, calls, |pass| groups(input.start(pass)), join)
        })
    }

    /// Ends each batch as soon as its elements weigh `limit`, which bounds the memory of a batch
    /// whose elements vary in size. An element weighs at least 1.
    pub fn batch_by_weight(self, limit: usize, weigh: fn(&T) -> usize) -> Dataset<T::Batched> {
        self.then("batch", move |pass, input, _| {
            check(limit)?;
            Ok(group(input.start(pass), limit, weigh).map(|items| T::join(items?)))
        })
    }
}

fn check(size: usize) -> Result<usize> {
    within("the size of a batch", size, usize::MAX)
}

fn group<T>(
    mut input: Stage<T>,
    limit: usize,
    weigh: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let (mut failure, mut last_length) = (None, 0);
    iter::from_fn(move || {
        let (mut items, mut weight) = (Vec::with_capacity(last_length), 0);
        while weight < limit
            && let Some(item) = input.next()
        {
            match item {
                Ok(item) => {
                    weight = weigh(&item).max(1).saturating_add(weight);
                    items.push(item);
                }
                Err(error) => failure = Some(error),
            }
        }
        last_length = items.len();
        if items.is_empty() { failure.take().map(Err) } else { Some(Ok(items)) }
    })
}
