//! Asking for blocks before their reader gets to them.
//!
//! Within a request, the rest of its range is certain to be wanted. Beyond it, blocks are asked for only
//! once the reader has shown itself to be sequential.

mod allowance;
mod streams;
mod window;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::allowance::{Allowance, Ticket};
pub(crate) use self::streams::Streams;
use self::window::{FIRST_WINDOW, Window};
use crate::CachedFile;
use crate::fetch::Run;

/// The read-ahead of one request. Each method is given what is left of that request.
#[derive(Debug)]
pub(crate) struct ReadAhead(Scope);

#[derive(Debug)]
enum Scope {
    Request(Window),
    /// Shared by the requests of one sequential reader, and reaching to the end of the file.
    Stream(Arc<Mutex<Window>>),
}

impl ReadAhead {
    pub(crate) fn new(file: &CachedFile, range: &Range<u64>) -> Self {
        let stream = file.engine.streams.follow(file, range);
        Self(stream.map_or_else(|| Scope::Request(Window::new(FIRST_WINDOW)), Scope::Stream))
    }

    /// Whether another request will probably go on where this one ends.
    pub(crate) fn is_sequential(&self) -> bool {
        matches!(self.0, Scope::Stream(_))
    }

    pub(crate) fn advance(&mut self, file: &CachedFile, rest: &Range<u64>) {
        self.with(file, rest, |window, rest| window.advance(file, rest));
    }

    pub(crate) fn waited(&mut self, file: &CachedFile, rest: &Range<u64>) {
        self.with(file, rest, |window, rest| window.waited(file, rest));
    }

    pub(crate) fn missed(&mut self, file: &CachedFile, rest: &Range<u64>, run: Run) {
        self.with(file, rest, |window, rest| window.missed(file, rest, run));
    }

    fn with(&mut self, file: &CachedFile, rest: &Range<u64>, act: impl FnOnce(&mut Window, Range<u64>)) {
        match &mut self.0 {
            Scope::Request(window) => act(window, rest.clone()),
            Scope::Stream(window) => act(&mut window.lock(), rest.start..file.size()),
        }
    }
}

/// Asks for the first window of a range that has no reader yet.
pub(crate) fn prefetch(file: &CachedFile, range: Range<u64>) {
    Window::new(FIRST_WINDOW).prefetch(file, range);
}
