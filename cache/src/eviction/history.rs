//! When blocks that were not admitted have been read.

const WAYS: usize = 8;
const MIN_SETS: usize = 64;
/// 16 MiB.
const MAX_SETS: usize = 1 << 17;

/// A table with four to eight entries for each block of the tier, which forgets when it is full.
#[derive(Debug, Clone, Default)]
pub(super) struct History {
    sets: Vec<[Entry; WAYS]>,
}

/// Times are cut to 32 bits and compared by their ages.
#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    tag: u16,
    /// How many reads there were from `first` on; 0 in a free entry.
    count: u8,
    first: u32,
    previous: u32,
    last: u32,
}

impl History {
    /// Notes a read at `now`, and says whether it makes `needed` since `oldest`. Time may have any unit.
    pub(super) fn admits(
        &mut self,
        fingerprint: u64,
        needed: u8,
        now: u64,
        oldest: u64,
        blocks: usize,
    ) -> bool {
        if needed <= 1 {
            return true;
        }
        let sets = (blocks / 2).clamp(MIN_SETS, MAX_SETS).next_power_of_two();
        if sets > self.sets.len() {
            self.sets = vec![Default::default(); sets];
        }
        let horizon = now.saturating_sub(oldest).min(u64::from(u32::MAX / 2)) as u32;
        let now = now as u32;
        let counts = |time: u32| now.wrapping_sub(time) < horizon;

        // The top bits are those that sampling fixes.
        let (index, tag) = (fingerprint as usize % self.sets.len(), (fingerprint >> 24) as u16);
        let set = &mut self.sets[index];
        let is_free = |entry: &Entry| entry.count == 0 || !counts(entry.last);
        let known = set.iter().position(|entry| entry.tag == tag && !is_free(entry));
        let (count, first, previous) = match known.map(|way| set[way]) {
            None => (1, now, now),
            Some(old) if counts(old.first) => (old.count.saturating_add(1), old.first, old.last),
            // Only the last two times are known exactly, which is all that a K of 3 needs.
            Some(old) if counts(old.previous) => (3, old.previous, old.last),
            Some(old) => (2, old.last, old.last),
        };
        let way =
            known.or_else(|| set.iter().position(is_free)).unwrap_or_else(|| skewed_way(fingerprint, now));
        let admitted = count >= needed;
        set[way] = Entry { tag, count: if admitted { 0 } else { count }, first, previous, last: now };
        admitted
    }
}

/// Each way is overwritten half as often as the one before. So the last ways remember some blocks across
/// the epochs of a dataset that is a hundred times the tier, and it can still replace an abandoned one.
fn skewed_way(fingerprint: u64, now: u32) -> usize {
    let random = (fingerprint ^ u64::from(now)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (random.leading_zeros() as usize).min(WAYS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_since_the_oldest_count() {
        for start in [0, u64::from(u32::MAX) - 15] {
            let mut history = History::default();
            let mut read = |now, oldest| history.admits(7, 3, start + now, start + oldest, 10);
            assert_eq!(
                [read(10, 0), read(20, 15), read(30, 25), read(40, 25), read(50, 25)],
                [false, false, false, false, true]
            );
            assert!(!read(60, 25), "an admitted block starts afresh");
        }
    }
}
