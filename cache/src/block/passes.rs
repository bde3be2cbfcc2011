//! Telling one pass over a block from the next, however it is cut into pieces.

use std::ops::Range;

/// A piece that comes this many fetches after the one before belongs to another pass.
const MAX_PAUSE: u64 = 64;

/// What has been read of one block, in up to 64 equal parts.
#[derive(Debug, Clone)]
pub(crate) struct Passes {
    /// A part is `1 << shift` bytes.
    shift: u8,
    /// A bit for each part that any piece has touched.
    touched: u64,
    /// Where the first pass stopped. The rest of that part is still unread.
    frontier: usize,
    /// The parts that the latest pass has touched, where it stopped, and how many fetches had been made then.
    current: u64,
    end: usize,
    fetches: u64,
}

impl Passes {
    pub(crate) fn new(length: usize) -> Self {
        let shift = length.div_ceil(64).next_power_of_two().trailing_zeros() as u8;
        Self { shift, touched: 0, frontier: 0, current: 0, end: 0, fetches: 0 }
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.touched == 0
    }

    /// Whether a piece, which is not empty, begins a pass. It does not if its reader says that it `continues`
    /// one, if it follows the piece before, or if it comes soon after and is of other parts.
    pub(crate) fn begins(&mut self, piece: &Range<usize>, continues: bool, fetches: u64) -> bool {
        let parts = self.parts(piece);
        let is_apart = parts & self.current != 0 || fetches.wrapping_sub(self.fetches) > MAX_PAUSE;
        let begins = self.current == 0 || (!continues && piece.start != self.end && is_apart);
        self.current = if begins { parts } else { self.current | parts };
        (self.end, self.fetches) = (piece.end, fetches);
        begins
    }

    fn parts(&self, piece: &Range<usize>) -> u64 {
        (u64::MAX << (piece.start >> self.shift)) & (u64::MAX >> (63 - ((piece.end - 1) >> self.shift)))
    }

    /// Notes a piece, which is not empty, and returns how many of its bytes are read for the first time.
    pub(crate) fn read(&mut self, piece: Range<usize>) -> usize {
        let parts = self.parts(&piece);
        let overlap = |from: usize, part: usize| {
            piece.end.min((part + 1) << self.shift).saturating_sub(piece.start.max(from))
        };

        let (mut fresh, mut untouched) = (0, parts & !self.touched);
        let stopped_in = self.frontier >> self.shift;
        if stopped_in < 64
            && (parts & self.touched) >> stopped_in & 1 == 1
            && self.frontier > stopped_in << self.shift
        {
            fresh += overlap(self.frontier, stopped_in);
        }
        while untouched != 0 {
            let part = untouched.trailing_zeros() as usize;
            fresh += overlap(part << self.shift, part);
            untouched &= untouched - 1;
        }
        if fresh > 0 {
            self.frontier = piece.end;
        }
        self.touched |= parts;
        fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_of_sequential_passes_is_fresh_once() {
        for (length, step) in [(1, 1), (63, 5), (1000, 7), (65_536, 100), (65_536, 4096), (100_001, 100_001)]
        {
            let mut passes = Passes::new(length);
            let mut pass =
                || (0..length).step_by(step).map(|at| passes.read(at..length.min(at + step))).sum::<usize>();
            assert_eq!([pass(), pass()], [length, 0], "{length} bytes in pieces of {step}");
        }
    }

    #[test]
    fn the_pieces_of_one_pass_count_once() {
        let mut passes = Passes::new(65_536);
        let pieces = [(0..10, 0), (10..20, 900), (9000..9100, 901), (0..10, 902), (30_000..30_001, 999)];
        assert_eq!(
            pieces.map(|(piece, fetches)| passes.begins(&piece, false, fetches)),
            [true, false, false, true, true]
        );
    }

    #[test]
    fn a_reread_is_not_fresh_but_an_earlier_part_is() {
        let mut passes = Passes::new(65_536);
        assert_eq!([60_000..60_100, 60_000..60_100, 0..2048].map(|piece| passes.read(piece)), [100, 0, 2048]);
    }
}
