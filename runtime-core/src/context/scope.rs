//! Settings that hold for one thread's use of one context, until a guard is dropped.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::Context;
use crate::device::DeviceName;
use crate::executor::Executor;
use crate::trace::Tracer;

pub(crate) enum Setting {
    /// `None` lifts the placement of outer scopes.
    Device(Option<Arc<DeviceName>>),
    Executor(Executor),
    /// `None` lifts the traces of outer scopes.
    Trace(Option<Rc<Tracer>>),
}

struct Entry {
    id: u64,
    context: u64,
    setting: Setting,
}

thread_local! {
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
    /// Whether there are any. It has no destructor, which makes it the cheaper one to read.
    static ANY: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn any() -> bool {
    ANY.get()
}

/// Keeps a setting, such as a placement or an executor, in force on this thread. Scopes nest, and may end in any order.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    id: u64,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        // An error means that the thread is ending, and its entries with it.
        let _ended = ENTRIES.try_with(|entries| {
            let mut entries = entries.borrow_mut();
            let entry = entries.iter().rposition(|entry| entry.id == self.id).map(|at| entries.remove(at));
            ANY.set(!entries.is_empty());
            entry
        });
    }
}

impl Context {
    pub(crate) fn enter(&self, setting: Setting) -> Scope {
        ANY.set(true);
        ENTRIES.with_borrow_mut(|entries| {
            let id = entries.last().map_or(0, |last| last.id + 1);
            entries.push(Entry { id, context: self.0.id, setting });
            Scope { id, _this_thread: PhantomData }
        })
    }

    /// The innermost of this thread's settings that `pick` accepts.
    pub(crate) fn setting<T>(&self, pick: impl Fn(&Setting) -> Option<T>) -> Option<T> {
        let innermost = |entries: &RefCell<Vec<Entry>>| {
            let entries = entries.borrow();
            entries
                .iter()
                .rev()
                .filter(|entry| entry.context == self.0.id)
                .find_map(|entry| pick(&entry.setting))
        };
        ENTRIES.try_with(innermost).ok().flatten()
    }
}
