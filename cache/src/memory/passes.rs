//! Telling the first pass over a block from later ones, however it is cut into pieces.

use std::ops::Range;

/// What has been read of one block, in up to 64 equal parts.
#[derive(Debug)]
pub(super) struct Passes {
    /// A part is `1 << shift` bytes.
    shift: u8,
    /// A bit for each part that any piece has touched.
    touched: u64,
    /// Where the first pass stopped. The rest of that part is still unread.
    frontier: usize,
}

impl Passes {
    pub(super) fn new(length: usize) -> Self {
        Self {
            shift: length.div_ceil(64).next_power_of_two().trailing_zeros() as u8,
            touched: 0,
            frontier: 0,
        }
    }

    /// Notes a piece, which is not empty, and returns how many of its bytes are read for the first time.
    pub(super) fn read(&mut self, piece: Range<usize>) -> usize {
        let (first, last) = (piece.start >> self.shift, (piece.end - 1) >> self.shift);
        let parts = (u64::MAX << first) & (u64::MAX >> (63 - last));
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
    fn a_reread_is_not_fresh_but_an_earlier_part_is() {
        let mut passes = Passes::new(65_536);
        assert_eq!([60_000..60_100, 60_000..60_100, 0..2048].map(|piece| passes.read(piece)), [100, 0, 2048]);
    }
}
