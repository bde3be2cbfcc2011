//! Memory that starts on a cache line: for packed weights, and for what a part needs while it runs.

use std::cell::RefCell;

const LINE: usize = 16;

/// A larger buffer goes back to the allocator, so that one huge op does not cost a thread its memory for good.
const MAX_KEPT: usize = 1 << 20;

/// A vector that straddles two lines takes twice as long to load.
#[derive(Debug, Default)]
pub(crate) struct Aligned(Vec<f32>);

impl Aligned {
    pub(crate) fn zeros(length: usize) -> Self {
        Self(vec![0.0; length + LINE])
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.0[self.start()..]
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        let start = self.start();
        &mut self.0[start..]
    }

    fn start(&self) -> usize {
        (self.0.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE
    }
}

thread_local! {
    /// A stack, so each level of nesting gets the same buffer every time.
    static IDLE: RefCell<Vec<Aligned>> = const { RefCell::new(Vec::new()) };
}

/// Lends `length` values, which are whatever was left there.
#[inline(always)]
pub(crate) fn with_scratch<R>(length: usize, work: impl FnOnce(&mut [f32]) -> R) -> R {
    let mut buffer = take(length);
    let result = work(&mut buffer.values_mut()[..length]);
    if buffer.0.len() <= MAX_KEPT {
        IDLE.with_borrow_mut(|idle| idle.push(buffer));
    }
    result
}

fn take(length: usize) -> Aligned {
    let idle = IDLE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.0.len() >= length + LINE);
    idle.unwrap_or_else(|| Aligned::zeros(length))
}
