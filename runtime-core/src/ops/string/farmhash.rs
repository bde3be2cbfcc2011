//! FarmHash's `Fingerprint64`. The `farmhash` crate gets it wrong for 128, 192, 256... bytes.
//!
//! The single letters are those of the published algorithm, and mean nothing more.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xC3A5_C85C_97CB_3127);
const K1: Word = Wrapping(0xB492_B66F_BE98_F273);
const K2: Word = Wrapping(0x9AE1_6A3B_2F90_404F);
const BLOCK: usize = 64;

pub(in crate::ops) fn fingerprint(bytes: &[u8]) -> u64 {
    let hash = if bytes.len() <= BLOCK { short(bytes) } else { long(bytes) };
    hash.0
}

/// The `N` bytes at `at`, little-endian.
fn read<const N: usize>(bytes: &[u8], at: usize) -> Word {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes[at..at + N]);
    Wrapping(u64::from_le_bytes(word))
}

fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn mix(word: Word) -> Word {
    word ^ (word >> 47)
}

fn combine(u: Word, v: Word, multiplier: Word) -> Word {
    mix((v ^ mix((u ^ v) * multiplier)) * multiplier) * multiplier
}

fn short(bytes: &[u8]) -> Word {
    let (end, length) = (bytes.len(), Wrapping(bytes.len() as u64));
    let (multiplier, word) = (K2 + (length << 1), |at| read::<8>(bytes, at));
    match end {
        0 => K2,
        1..4 => {
            let y = read::<1>(bytes, 0) + (read::<1>(bytes, end / 2) << 8);
            let z = length + (read::<1>(bytes, end - 1) << 2);
            mix((y * K2) ^ (z * K0)) * K2
        }
        4..8 => combine(length + (read::<4>(bytes, 0) << 3), read::<4>(bytes, end - 4), multiplier),
        8..=16 => {
            let (a, b) = (word(0) + K2, word(end - 8));
            combine(rotate(b, 37) * multiplier + a, (rotate(a, 25) + b) * multiplier, multiplier)
        }
        _ => {
            let (a, b) = (word(0) * if end <= 32 { K1 } else { K2 }, word(8));
            let (c, d) = (word(end - 8) * multiplier, word(end - 16) * K2);
            let y = rotate(a + b, 43) + rotate(c, 30) + d;
            let z = combine(y, a + rotate(b + K2, 18) + c, multiplier);
            if end <= 32 {
                return z;
            }
            let (e, f) = (word(16) * multiplier, word(24));
            let (g, h) = ((y + word(end - 32)) * multiplier, (z + word(end - 24)) * multiplier);
            combine(rotate(e + f, 43) + rotate(g, 30) + h, e + rotate(f + a, 18) + g, multiplier)
        }
    }
}

#[derive(Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

impl State {
    fn absorb(&mut self, block: &[u8], multiplier: Word, weight: Word) {
        let (Self { x, y, z, v, w }, word) = (&*self, |at| read::<8>(block, at));
        let half = |at: usize, a: Word, b: Word| {
            let (a, last) = (a + word(at), word(at + 24));
            let sum = a + word(at + 8) + word(at + 16);
            [sum + last, rotate(b + a + last, 21) + rotate(sum, 44) + a]
        };
        let x = (rotate(x + y + v[0] + word(8), 37) * multiplier) ^ (w[1] * weight);
        let y = rotate(y + v[1] + word(48), 42) * multiplier + v[0] * weight + word(40);
        let z = rotate(z + w[0], 33) * multiplier;
        *self = Self {
            x: z,
            y,
            z: x,
            v: half(0, v[1] * multiplier, x + w[0]),
            w: half(32, z + w[1], y + word(16)),
        };
    }
}

fn long(bytes: &[u8]) -> Word {
    let (seed, offset, last) = (Wrapping(81), Wrapping(113), bytes.len() - 1);
    let y = seed * K1 + offset;
    let mut state =
        State { x: seed * K2 + read::<8>(bytes, 0), y, z: mix(y * K2 + offset) * K2, ..State::default() };
    // The last round takes the last 64 bytes, so a whole block at the end is left to it.
    for block in bytes[..last].as_chunks::<BLOCK>().0 {
        state.absorb(block, K1, Wrapping(1));
    }
    let multiplier = K1 + ((state.z & Wrapping(0xFF)) << 1);
    state.w[0] += (last % BLOCK) as u64;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    state.absorb(&bytes[bytes.len() - BLOCK..], multiplier, Wrapping(9));
    let State { x, y, z, v, w } = state;
    combine(
        combine(v[0], w[0], multiplier) + mix(y) * K0 + z,
        combine(v[1], w[1], multiplier) + x,
        multiplier,
    )
}
