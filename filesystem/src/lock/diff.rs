//! What differs between two locks.

use std::cmp::Ordering;

use super::Lock;

/// What has become of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Only the later lock has it.
    Added,
    /// Its size or its ETag differs. A new version id alone is of the same bytes.
    Changed,
    /// Only the earlier lock has it.
    Removed,
}

impl Lock {
    /// The URLs of the files that differ in `later`, sorted.
    pub fn changes<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (Change, String)> {
        let (mut before, mut after) = (self.files().peekable(), later.files().peekable());
        std::iter::from_fn(move || {
            loop {
                let order = match (before.peek(), after.peek()) {
                    (Some(old), Some(new)) => old.url.cmp(&new.url),
                    (Some(_), None) => Ordering::Less,
                    (None, _) => Ordering::Greater,
                };
                match order {
                    Ordering::Less => return Some((Change::Removed, before.next()?.url)),
                    Ordering::Greater => return Some((Change::Added, after.next()?.url)),
                    Ordering::Equal => {
                        let (old, new) = (before.next()?, after.next()?);
                        if old.metadata.contradicts(&new.metadata) {
                            return Some((Change::Changed, new.url));
                        }
                    }
                }
            }
        })
    }
}
