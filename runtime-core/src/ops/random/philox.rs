//! Philox 4x32-10, the counter-based generator of Salmon and others (2011), seeded as TensorFlow seeds it.

/// How far TensorFlow moves a generator on for each value that it draws, which is ample for redraws.
pub(super) const BLOCKS_PER_VALUE: u64 = 256;

/// A stream of blocks of 128 random bits, which can be read in any order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Philox {
    pub(super) key: u64,
    pub(super) counter: u128,
}

/// The low and the high half.
pub(super) fn halves(counter: u128) -> [u64; 2] {
    [counter as u64, (counter >> 64) as u64]
}

impl Philox {
    pub(super) fn new(key: u64, [low, high]: [u64; 2]) -> Self {
        Self { key, counter: u128::from(low) | u128::from(high) << 64 }
    }

    /// The seed is scrambled first, so that it does not matter which half of it varies.
    pub(super) fn scrambled(seed: [u64; 2]) -> Self {
        let [a, b, c, d] = Self::new(0x0246_1e29_3ec8_f720, seed).block(0).map(u64::from);
        Self::new(a | b << 32, [0, c | d << 32])
    }

    #[inline(always)]
    pub(super) fn skip(self, blocks: u64) -> Self {
        Self { counter: self.counter.wrapping_add(blocks.into()), ..self }
    }

    pub(super) fn blocks(self) -> impl Iterator<Item = [u32; 4]> {
        (0..).map(move |index| self.block(index))
    }

    #[inline(always)]
    pub(super) fn block(&self, index: u64) -> [u32; 4] {
        let counter = self.skip(index).counter;
        let mut words =
            [counter as u32, (counter >> 32) as u32, (counter >> 64) as u32, (counter >> 96) as u32];
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let (first, second) = (u64::from(words[0]) * 0xd251_1f53, u64::from(words[2]) * 0xcd9e_8d57);
            words = [
                (second >> 32) as u32 ^ words[1] ^ key[0],
                second as u32,
                (first >> 32) as u32 ^ words[3] ^ key[1],
                first as u32,
            ];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_vector() {
        assert_eq!(
            Philox { key: 0, counter: 0 }.block(0),
            [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]
        );
    }
}
