//! Philox 4x32-10, the counter-based generator of Salmon and others (2011), seeded as TensorFlow seeds it.

/// A stream of blocks of 128 random bits, which can be read in any order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Philox {
    key: [u32; 2],
    counter: u128,
}

impl Philox {
    /// The seed is scrambled first, so that it does not matter which half of it varies.
    pub(super) fn new([low, high]: [i64; 2]) -> Self {
        let counter = u128::from(low as u64) | u128::from(high as u64) << 64;
        let [a, b, c, d] = Self { key: [0x3ec8_f720, 0x0246_1e29], counter }.block(0);
        Self { key: [a, b], counter: u128::from(c) << 64 | u128::from(d) << 96 }
    }

    #[inline(always)]
    pub(super) fn block(&self, index: u64) -> [u32; 4] {
        let counter = self.counter.wrapping_add(index.into());
        let (mut words, mut key) = (
            [counter as u32, (counter >> 32) as u32, (counter >> 64) as u32, (counter >> 96) as u32],
            self.key,
        );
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
            Philox { key: [0, 0], counter: 0 }.block(0),
            [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]
        );
    }
}
