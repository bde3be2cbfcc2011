//! Stages that choose, reorder and repeat elements.

use std::iter;
use std::sync::Arc;

use super::{Dataset, within};
use crate::error::invalid;
use crate::{Context, Result};

impl<T: Send + 'static> Dataset<T> {
    /// The first `count` elements.
    pub fn take(self, count: usize) -> Self {
        self.then("take", move |pass, input, _| Ok(input.start(pass).take(count)))
    }

    /// All but the first `count` elements. An error among those is still an error.
    pub fn skip(self, count: usize) -> Self {
        self.then("skip", move |pass, input, _| Ok(by_index(input.start(pass), move |at| at >= count)))
    }

    /// Every `count`th element, from the one at `index` on. Shard files, not their records, so that
    /// each worker reads only its share.
    pub fn shard(self, count: usize, index: usize) -> Self {
        self.then("shard", move |pass, input, _| {
            if index >= count {
                return Err(invalid!("the index, {index}, must be less than the number of shards, {count}"));
            }
            Ok(by_index(input.start(pass), move |at| at % count == index))
        })
    }

    /// The elements that `keep` accepts.
    pub fn filter(self, keep: impl Fn(&Context, &T) -> Result<bool> + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        self.then("filter", move |pass, input, _| {
            let (context, keep) = (pass.context.clone(), Arc::clone(&keep));
            Ok(input.start(pass).filter_map(move |item| {
                item.and_then(|item| Ok(keep(&context, &item)?.then_some(item))).transpose()
            }))
        })
    }

    /// Holds `buffer` elements and gives a random one of them each time. A buffer as large as the data
    /// makes every order equally likely.
    ///
    /// Each pass and each repetition has another order, and a seed always gives the same series of orders.
    pub fn shuffle(self, buffer: usize, seed: u64) -> Self {
        // Two shuffles with one seed must not make the same draws.
        let position = self.stages as u64;
        self.then("shuffle", move |pass, input, _| {
            let size = within("the size of the buffer", buffer, usize::MAX)?;
            let (mut input, mut random) = (input.start(pass), pass.part(position).random(seed));
            let (mut held, mut failure) = (Vec::new(), None);
            Ok(iter::from_fn(move || {
                while held.len() < size
                    && let Some(item) = input.next()
                {
                    match item {
                        Ok(item) => held.push(item),
                        Err(error) => failure = Some(error),
                    }
                }
                match held.len() as u64 {
                    0 => failure.take().map(Err),
                    length => Some(Ok(held.swap_remove(random.u64(..length) as usize))),
                }
            }))
        })
    }

    /// All elements, `count` times over. A repetition without elements is the last.
    pub fn repeat(self, count: usize) -> Self {
        self.repeat_up_to(count as u64)
    }

    /// As [`repeat`](Self::repeat), without a count.
    pub fn repeat_forever(self) -> Self {
        self.repeat_up_to(u64::MAX)
    }

    fn repeat_up_to(self, count: u64) -> Self {
        self.then("repeat", move |pass, input, _| {
            let (pass, input) = (pass.clone(), input.clone());
            let mut repetitions = (0..count).map(move |number| input.start(&pass.part(number)));
            let mut current = repetitions.next();
            let mut fresh = true;
            Ok(iter::from_fn(move || {
                loop {
                    let item = current.as_mut()?.next();
                    if std::mem::take(&mut fresh) || item.is_some() {
                        return item;
                    }
                    (current, fresh) = (repetitions.next(), true);
                }
            }))
        })
    }
}

/// The elements whose index is `wanted`, and any error.
fn by_index<T>(
    input: impl Iterator<Item = Result<T>>,
    wanted: impl Fn(usize) -> bool,
) -> impl Iterator<Item = Result<T>> {
    input.enumerate().filter_map(move |(index, item)| (item.is_err() || wanted(index)).then_some(item))
}
