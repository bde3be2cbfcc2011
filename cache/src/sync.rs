//! The lock of the budget, the blocks and their map.
//!
//! In tests it also lets shuttle switch threads, so that `tests/schedules.rs` explores the product's own code.

#[cfg(not(test))]
pub(crate) use parking_lot::Mutex;
pub(crate) use parking_lot::MutexGuard;

#[cfg(test)]
pub(crate) use self::scheduled::{IS_SCHEDULED, Mutex};

#[cfg(test)]
mod scheduled {
    use std::cell::Cell;

    use parking_lot::MutexGuard;

    thread_local! {
        /// Set while shuttle runs, which keeps all of its threads on the one that called it.
        pub(crate) static IS_SCHEDULED: Cell<bool> = const { Cell::new(false) };
    }

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(parking_lot::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            if !is_scheduled() {
                return self.0.lock();
            }
            // A deadlock shows as a schedule that exceeds shuttle's limit on steps.
            loop {
                if let Some(guard) = self.try_lock() {
                    return guard;
                }
            }
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            if is_scheduled() {
                shuttle::thread::yield_now();
            }
            self.0.try_lock()
        }
    }

    fn is_scheduled() -> bool {
        IS_SCHEDULED.get() && !std::thread::panicking()
    }
}
