//! Readers who wait for a block wait for whatever its fetch does.

use std::sync::Arc;

use parking_lot::Mutex;

use super::sheet::{Activity, Timesheet};

/// What the fetch of one block is held up by, and how many readers with it.
#[derive(Debug, Clone)]
pub(crate) struct Stage(Arc<(Timesheet, Mutex<State>)>);

#[derive(Debug)]
struct State {
    /// `None` once the fetch has ended, so that a reader who is slow to come back is not counted.
    wait: Option<Activity>,
    readers: u32,
}

impl Stage {
    pub(crate) fn new(sheet: &Timesheet, wait: Activity) -> Self {
        Self(Arc::new((sheet.clone(), Mutex::new(State { wait: Some(wait), readers: 0 }))))
    }

    pub(crate) fn set(&self, wait: Option<Activity>) {
        let (sheet, state) = &*self.0;
        let mut state = state.lock();
        if state.readers > 0 && state.wait != wait {
            sheet.shift(state.readers, state.wait, wait);
        }
        state.wait = wait;
    }

    pub(crate) fn join(self) -> Waiter {
        let (sheet, state) = &*self.0;
        let mut state = state.lock();
        state.readers += 1;
        sheet.shift(1, None, state.wait);
        drop(state);
        Waiter(self)
    }
}

/// A reader who waits for a block.
#[derive(Debug)]
pub(crate) struct Waiter(Stage);

impl Drop for Waiter {
    fn drop(&mut self) {
        let (sheet, state) = &*self.0.0;
        let mut state = state.lock();
        state.readers -= 1;
        if state.wait.is_some() {
            sheet.shift(1, state.wait, None);
        }
    }
}
