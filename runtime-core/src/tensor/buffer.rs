//! The memory behind tensors, and the limit on it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use tensorweir_monitoring::container_memory;

use super::{Element, Shape, spares};
use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

/// Elements that clones and slices share.
#[derive(Clone, Debug)]
pub struct Buffer<T: 'static>(Repr<T>);

#[derive(Clone, Debug)]
enum Repr<T: 'static> {
    /// Scalars are too common to pay two allocations each.
    One(T),
    Shared(Arc<Counted<T>>, Range<usize>),
}

/// Elements that count in [`live_bytes`].
#[derive(Debug)]
struct Counted<T: 'static>(Vec<T>);

static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);

/// The bytes of all tensors of the process, apart from scalars.
pub(crate) fn live_bytes() -> u64 {
    LIVE_BYTES.load(Ordering::Relaxed)
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(size_of_val(self.0.as_slice()) as u64, Ordering::Relaxed);
        spares::offer(&mut self.0);
    }
}

impl<T: Element> Buffer<T> {
    pub(super) fn one(value: T) -> Self {
        Self(Repr::One(value))
    }

    pub(super) fn new(values: Vec<T>) -> Self {
        let all = 0..values.len();
        LIVE_BYTES.fetch_add(size_of_val(values.as_slice()) as u64, Ordering::Relaxed);
        Self(Repr::Shared(Arc::new(Counted(values)), all))
    }

    pub(super) fn as_slice(&self) -> &[T] {
        match &self.0 {
            Repr::One(value) => std::slice::from_ref(value),
            Repr::Shared(values, range) => &values.0[range.clone()],
        }
    }

    pub(super) fn make_mut(&mut self) -> Result<&mut [T]> {
        if matches!(&self.0, Repr::Shared(values, _) if Arc::strong_count(values) > 1) {
            let mut copy = allocate(&[self.as_slice().len()].into())?;
            copy.extend_from_slice(self.as_slice());
            *self = Self::new(copy);
        }
        match &mut self.0 {
            Repr::One(value) => Ok(std::slice::from_mut(value)),
            Repr::Shared(values, range) => {
                let values = Arc::get_mut(values).ok_or_else(|| invalid!("the tensor is shared"))?;
                Ok(&mut values.0[range.clone()])
            }
        }
    }

    /// The caller has checked that `range` lies within the buffer.
    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        match &self.0 {
            Repr::One(_) if range.is_empty() => Self::new(Vec::new()),
            Repr::One(_) => self.clone(),
            Repr::Shared(values, outer) => {
                Self(Repr::Shared(Arc::clone(values), outer.start + range.start..outer.start + range.end))
            }
        }
    }
}

static LIMIT: LazyLock<AtomicU64> = LazyLock::new(|| {
    const IF_UNKNOWN: u64 = 8 << 30;
    AtomicU64::new(container_memory().unwrap_or(IF_UNKNOWN) / 2)
});

/// The most bytes that are allocated for one tensor; by default, half of the container's or machine's memory.
pub fn tensor_size_limit() -> u64 {
    LIMIT.load(Ordering::Relaxed)
}

/// Changes [`tensor_size_limit`] for the whole process, whose memory it guards.
pub fn set_tensor_size_limit(bytes: u64) {
    LIMIT.store(bytes, Ordering::Relaxed);
}

/// An empty vector with room for a tensor of `shape`. Every size that input can choose goes through here.
pub(crate) fn allocate<T: Element>(shape: &Shape) -> Result<Vec<T>> {
    let mut values = reserve(shape)?;
    values.clear();
    Ok(values)
}

/// The elements of a tensor of `shape`, for a caller that overwrites them all. A reused buffer keeps its old
/// values, which saves a pass over it.
pub(crate) fn overwritable<T: Element>(shape: &Shape) -> Result<Vec<T>> {
    let mut values = reserve(shape)?;
    values.resize(shape.elements()?, T::default());
    Ok(values)
}

/// A vector of any length with room for a tensor of `shape`.
fn reserve<T: Element>(shape: &Shape) -> Result<Vec<T>> {
    let (count, limit, dtype) = (shape.elements()?, tensor_size_limit(), T::DTYPE);
    let bytes = count as u128 * size_of::<T>() as u128;
    if bytes > u128::from(limit) {
        return Err(invalid!(
            "{dtype} {shape} needs {bytes} bytes, over the tensor size limit of {limit} (--max-tensor-size raises it)"
        ));
    }
    if let Some(spare) = spares::take(count) {
        return Ok(spare);
    }
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| {
        Error::new(ErrorKind::Unavailable, format!("no memory for the {bytes} bytes of {dtype} {shape}"))
    })?;
    Ok(values)
}

/// As [`allocate`], with every element set to `value`.
pub(crate) fn filled<T: Element>(shape: &Shape, value: T) -> Result<Vec<T>> {
    let mut values = allocate(shape)?;
    values.resize(shape.elements()?, value);
    Ok(values)
}
