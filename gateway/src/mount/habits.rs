//! Guessing whether a lookup is the start of an open.
//!
//! The kernel looks a name up in the same way for `stat` and for `open`. If a HEAD answers that, a cold small file
//! takes two round trips. If a GET does, `ls -l` downloads a tree. So a lookup downloads only for a thread that
//! opened the last file that it looked up, and each wrong guess needs an open to come before it.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

const THREADS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// How many new threads in a row may be taken for readers.
const NEWCOMERS: u32 = 16;

pub(super) struct Habits(Mutex<State>);

struct State {
    threads: LruCache<u32, Habit>,
    /// How many threads have lately begun with an open, as with `xargs -n1 cat`, less the guesses made from that.
    newcomers: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// It has opened no file yet.
    New {
        is_trusted: bool,
    },
    /// It opened the last file that it looked up, which was small.
    Reads,
    Other,
}

impl Habits {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { threads: LruCache::new(THREADS), newcomers: 0 }))
    }

    /// Whether `thread` is likely to read all of the next file that it looks up.
    pub(super) fn will_read(&self, thread: u32) -> bool {
        let State { threads, newcomers } = &mut *self.0.lock();
        let habit = threads.get_or_insert(thread, || {
            let is_trusted = *newcomers > 0;
            *newcomers -= u32::from(is_trusted);
            Habit::New { is_trusted }
        });
        matches!(habit, Habit::Reads | Habit::New { is_trusted: true })
    }

    pub(super) fn looked_up_file(&self, thread: u32) {
        if let Some(habit) = self.0.lock().threads.peek_mut(&thread) {
            *habit =
                if let Habit::New { .. } = habit { Habit::New { is_trusted: false } } else { Habit::Other };
        }
    }

    pub(super) fn opened(&self, thread: u32, is_small: bool) {
        let mut state = self.0.lock();
        let before = state.threads.put(thread, if is_small { Habit::Reads } else { Habit::Other });
        if is_small && matches!(before, Some(Habit::New { .. })) {
            state.newcomers = NEWCOMERS.min(state.newcomers + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a thread that looks a file up, and may open it. Gives the guesses.
    fn guesses(steps: &[(u32, bool)]) -> Vec<bool> {
        let habits = Habits::new();
        let step = |&(thread, opens): &(u32, bool)| {
            let guess = habits.will_read(thread);
            habits.looked_up_file(thread);
            if opens {
                habits.opened(thread, true);
            }
            guess
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_reader_is_known_from_its_second_file_and_a_lister_beside_it_downloads_one_at_most() {
        let steps = [(1, true), (2, false), (1, true), (2, false), (1, true), (3, false), (2, false)];
        assert_eq!(guesses(&steps), [false, true, true, false, true, false, false]);
    }

    #[test]
    fn a_process_for_each_file_is_a_reader_too() {
        assert_eq!(
            guesses(&[(1, true), (2, true), (3, true), (4, false), (5, false)]),
            [false, true, true, true, false]
        );
    }
}
