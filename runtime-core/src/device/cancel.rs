//! Tells running kernels that their result is no longer wanted.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static CURRENT: RefCell<Option<Cancellation>> = const { RefCell::new(None) };
}

/// Whether the op that this thread runs has failed on another component of a parallel device.
///
/// A kernel that waits or runs for long should ask now and then, and give up with any error.
pub fn is_cancelled() -> bool {
    CURRENT.with_borrow(|current| current.as_ref().is_some_and(|flag| flag.0.load(Ordering::Acquire)))
}

#[derive(Clone, Default)]
pub(crate) struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub(crate) fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `body` with [`is_cancelled`] following `cancellation`.
    pub(crate) fn within<T>(cancellation: Option<Self>, body: impl FnOnce() -> T) -> T {
        struct Restore(Option<Cancellation>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(cancellation));
        body()
    }

    /// Says whether this call was the first.
    pub(super) fn cancel(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
}
