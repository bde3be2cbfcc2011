//! Per-thread copies of a contended cell.
//!
//! A cell starts as one shared value, written with atomic read-modify-write instructions. When two
//! threads collide on it, it grows a stripe for each thread *slot*. A slot has one owner at a time, so
//! stripes are written with plain loads and stores. Stripes belong to the cell and not to the thread:
//! when a thread ends, its counts stay, and the slot's next owner adds to them.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;

/// The most memory that the stripes of all cells take together. Further cells stay unstriped.
const MAX_BYTES: usize = 16 << 20;

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Threads beyond this many use the shared value.
static SLOTS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, usize::from).saturating_mul(2).clamp(32, 512)
});

/// Handing a slot over through this lock makes the old owner's stores visible to the new one.
static FREE_SLOTS: LazyLock<Mutex<Vec<usize>>> = LazyLock::new(|| Mutex::new((0..*SLOTS).rev().collect()));

const UNASKED: usize = usize::MAX;
const NO_SLOT: usize = usize::MAX - 1;

thread_local! {
    // Apart from `OWNER` because a thread-local without a destructor is read with one instruction.
    static SLOT: Cell<usize> = const { Cell::new(UNASKED) };
    static OWNER: Owner = const { Owner };
}

/// Returns the thread's slot when the thread ends.
struct Owner;

impl Drop for Owner {
    fn drop(&mut self) {
        let slot = SLOT.replace(NO_SLOT);
        if slot < NO_SLOT {
            FREE_SLOTS.lock().push(slot);
        }
    }
}

#[cold]
fn take_slot() {
    let slot = OWNER.try_with(|_| FREE_SLOTS.lock().pop());
    SLOT.set(slot.ok().flatten().unwrap_or(NO_SLOT));
}

/// Keeps neighbours off each other's cache lines, which are prefetched in pairs.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Padded<T>(pub(super) T);

#[derive(Debug)]
pub(super) struct Stripes<T> {
    grown: OnceLock<(Box<[Padded<T>]>, Allowance)>,
}

impl<T> Stripes<T> {
    pub(super) const fn new() -> Self {
        Self { grown: OnceLock::new() }
    }

    /// The stripe that only this thread writes, if there is one.
    #[inline]
    pub(super) fn mine(&self) -> Option<&T> {
        let (stripes, _) = self.grown.get()?;
        let stripe = stripes.get(SLOT.get());
        if stripe.is_none() && SLOT.get() == UNASKED {
            take_slot();
        }
        stripe.map(|padded| &padded.0)
    }

    /// Adds the stripes if memory allows. Each of them owns `heap_bytes` beyond its own size.
    #[cold]
    pub(super) fn grow(&self, heap_bytes: usize, stripe: impl Fn() -> T) {
        if self.grown.get().is_none()
            && let Some(allowance) = Allowance::take(*SLOTS * (size_of::<Padded<T>>() + heap_bytes))
        {
            // Losing a race to grow drops these stripes before anyone has written to them.
            let _ = self.grown.set(((0..*SLOTS).map(|_| Padded(stripe())).collect(), allowance));
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.grown.get().into_iter().flat_map(|(stripes, _)| stripes).map(|padded| &padded.0)
    }
}

/// A share of [`MAX_BYTES`].
#[derive(Debug)]
struct Allowance(usize);

impl Allowance {
    fn take(bytes: usize) -> Option<Self> {
        let fits = |used: usize| used.checked_add(bytes).filter(|&total| total <= MAX_BYTES);
        BYTES.fetch_update(Relaxed, Relaxed, fits).ok().map(|_| Self(bytes))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        BYTES.fetch_sub(self.0, Relaxed);
    }
}
