//! Readers who wait for a block wait for whatever its fetch does.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Activity, Meter};

/// What the fetch of one block is held up by, and which readers with it.
#[derive(Debug, Clone)]
pub(crate) struct Stage(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    /// `None` once the fetch has ended, so that a reader who is slow to come back is not counted.
    wait: Option<Activity>,
    /// `None` in the place of one who has left.
    readers: SmallVec<[Option<Meter>; 1]>,
}

impl Stage {
    pub(crate) fn new(wait: Activity) -> Self {
        Self(Arc::new(Mutex::new(State { wait: Some(wait), readers: SmallVec::new() })))
    }

    pub(crate) fn set(&self, wait: Option<Activity>) {
        let mut state = self.0.lock();
        state.readers.iter().flatten().for_each(|reader| reader.shift(state.wait, wait));
        state.wait = wait;
    }

    pub(crate) fn join(self, reader: Meter) -> Waiter {
        let mut state = self.0.lock();
        reader.shift(None, state.wait);
        let place = state.readers.iter().position(Option::is_none).unwrap_or_else(|| {
            state.readers.push(None);
            state.readers.len() - 1
        });
        state.readers[place] = Some(reader);
        drop(state);
        Waiter(self, place)
    }
}

/// A reader who waits for a block.
#[derive(Debug)]
pub(crate) struct Waiter(Stage, usize);

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        if let Some(reader) = state.readers[self.1].take() {
            reader.shift(state.wait, None);
        }
    }
}
