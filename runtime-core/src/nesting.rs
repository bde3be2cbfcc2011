//! The limit on nesting, and the stack for whatever recurses up to it.

use crate::Result;
use crate::error::invalid;

/// Also how many levels one thread's stack is trusted with.
const DEFAULT_LIMIT: usize = 100;
/// Plans of nested loops are dropped recursively, on whichever thread holds them last.
const MAX_LIMIT: usize = 1000;
/// As much as a main thread has, since kernels run on it too.
const STACK_BYTES: usize = 8 << 20;

/// How deep a recursion is, and how deep it may go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depth {
    level: usize,
    limit: usize,
}

impl Default for Depth {
    fn default() -> Self {
        Self { level: 0, limit: DEFAULT_LIMIT }
    }
}

impl Depth {
    /// The outermost level.
    pub(crate) fn up_to(limit: usize) -> Result<Self> {
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(invalid!("the limit on nesting must be from 1 to {MAX_LIMIT}, not {limit}"));
        }
        Ok(Self { level: 0, limit })
    }

    pub(crate) fn level(self) -> usize {
        self.level
    }

    /// The next level. `what` names the things that nest, in the plural.
    pub(crate) fn deeper(self, what: &str) -> Result<Self> {
        let Self { level, limit } = self;
        if level == limit {
            let advice = if limit < MAX_LIMIT { " (--max-nesting raises it)" } else { "" };
            return Err(invalid!("{what} are nested more than {limit} deep{advice}"));
        }
        Ok(Self { level: level + 1, limit })
    }

    /// Does this level's work. Past each hundred levels it moves to a new stack, so a raised limit
    /// asks no more of the caller's stack than the default does.
    pub(crate) fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        if self.level > DEFAULT_LIMIT && self.level % DEFAULT_LIMIT == 1 {
            stacker::grow(STACK_BYTES, work)
        } else {
            work()
        }
    }
}
