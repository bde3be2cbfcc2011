//! Guessing keys that lie further on in a listing, by taking names for numbers.

use std::ops::{Range, RangeInclusive};

/// How many places before the first that differs may still change, and how many from there on are told apart.
const CARRIED_PLACES: usize = 6;
const TOLD_PLACES: usize = 8;

/// Keys after `from`, each further on by `step` times the distance between the ends of `span`. `sample` shows
/// which characters each place of a name has.
pub(super) fn later_keys(
    sample: &[String],
    span: Range<&String>,
    from: &str,
    step: f64,
) -> impl Iterator<Item = String> + use<> {
    let same = |other: &str| span.start.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let (varying, fixed) = (same(span.end), same(span.end).min(same(from)).saturating_sub(CARRIED_PLACES));
    let head = from[..from.floor_char_boundary(fixed)].to_owned();
    let numerals = Numerals::new(sample, head.len()..(varying + TOLD_PLACES).min(head.len() + 18));

    let stride = (numerals.value(span.end).saturating_sub(numerals.value(span.start)) as f64 * step) as u128;
    let values = std::iter::successors(Some(numerals.value(from)), move |value| value.checked_add(stride));
    values
        .skip(1)
        .take_while(move |_| stride > 0)
        .map_while(move |value| Some(head.clone() + &numerals.spell(value)?))
}

/// A way to write numbers, in which each place has digits of its own. All are ASCII, so 18 places fit a `u128`.
struct Numerals {
    start: usize,
    digits: Vec<Vec<u8>>,
}

impl Numerals {
    fn new(sample: &[String], places: Range<usize>) -> Self {
        let mut digits: Vec<Vec<u8>> = Vec::new();
        for place in places.clone().rev() {
            let own = digits_at(sample, place);
            // One page shows few values of a hash's first places. They have the digits of the places after them.
            let is_alike = |next: &&Vec<u8>| {
                next.len() > 10
                    && next.iter().all(u8::is_ascii_alphanumeric)
                    && own.iter().all(|digit| next.contains(digit))
            };
            digits.push(digits.last().filter(is_alike).filter(|_| own.len() > 1).cloned().unwrap_or(own));
        }
        digits.reverse();
        digits.truncate(digits.iter().take_while(|digits| !digits.is_empty()).count());
        Self { start: places.start, digits }
    }

    /// A character that is no digit of its place counts as the one below it.
    fn value(&self, key: &str) -> u128 {
        self.digits.iter().enumerate().fold(0, |value, (place, digits)| {
            let byte = key.as_bytes().get(self.start + place).copied().unwrap_or(0);
            value * digits.len() as u128
                + digits.partition_point(|&digit| digit <= byte).saturating_sub(1) as u128
        })
    }

    /// `None` if the places are too few.
    fn spell(&self, mut value: u128) -> Option<String> {
        let mut reversed = Vec::new();
        for digits in self.digits.iter().rev() {
            reversed.push(char::from(digits[(value % digits.len() as u128) as usize]));
            value /= digits.len() as u128;
        }
        (value == 0).then(|| reversed.iter().rev().collect())
    }
}

/// The printable characters that keys probably have at `place`, in order. One of a kind stands for all of it.
fn digits_at(sample: &[String], place: usize) -> Vec<u8> {
    let mut is_seen = [false; 256];
    for &byte in sample.iter().filter_map(|key| key.as_bytes().get(place)) {
        is_seen[usize::from(byte)] = true;
    }
    let has = |kind: &RangeInclusive<u8>| kind.clone().any(|byte| is_seen[usize::from(byte)]);
    // Letters that go no further than `f` are probably hexadecimal.
    let lower = if has(&(b'g'..=b'z')) { b'a'..=b'z' } else { b'a'..=b'f' };
    let kinds: Vec<_> = [b'0'..=b'9', b'A'..=b'Z', lower].into_iter().filter(has).collect();
    let is_digit = |byte: &u8| is_seen[usize::from(*byte)] || kinds.iter().any(|kind| kind.contains(byte));
    (b' '..=b'~').filter(is_digit).collect()
}
