//! The fast inverse DCT of Arai, Agui and Nakajima, in 16 bits as TensorFlow runs it on x86-64.
//!
//! libjpeg's portable version has wider arithmetic. The two agree until 16 bits overflow, which they do at
//! sharp black and white edges, as in text. Overflowing alike gives a model the pixels that it was trained on.

use std::array::from_fn;
use std::num::Wrapping;

pub(super) type Value = Wrapping<i16>;
pub(super) type Block<T> = [[T; 8]; 8];

/// `coefficients` are dequantized, and scaled by libjpeg for this method.
pub(super) extern "C" fn inverse_dct(coefficients: &Block<Value>, samples: &mut Block<u8>) {
    let block = transpose(columns(transpose(columns(*coefficients))));
    for (sample, value) in samples.as_flattened_mut().iter_mut().zip(block.as_flattened()) {
        // The values are 32 times too large, and centred on zero.
        *sample = ((value.0 >> 5) + 128).clamp(0, 255) as u8;
    }
}

/// Transforms each column. The compiler makes one vector of the eight.
#[inline(always)]
fn columns(mut block: Block<Value>) -> Block<Value> {
    for column in 0..8 {
        let values = transform(from_fn(|row| block[row][column]));
        for (row, value) in block.iter_mut().zip(values) {
            row[column] = value;
        }
    }
    block
}

#[inline(always)]
fn transform(x: [Value; 8]) -> [Value; 8] {
    let (sum04, difference04, sum26) = (x[0] + x[4], x[0] - x[4], x[2] + x[6]);
    let rotated = times(x[2] - x[6], 362) - sum26;
    let even = [sum04 + sum26, difference04 + rotated, difference04 - rotated, sum04 - sum26];

    let (sum53, difference53, sum17, difference17) = (x[5] + x[3], x[5] - x[3], x[1] + x[7], x[1] - x[7]);
    let shared = times(difference53 + difference17, 473);
    let odd0 = sum17 + sum53;
    // The factor is -669, which does not fit, so one whole is taken out of it.
    let odd1 = times(difference53, -413) - difference53 + shared - odd0;
    let odd2 = times(sum17 - sum53, 362) - odd1;
    let odd3 = shared - times(difference17, 277) - odd2;
    let odd = [odd0, odd1, odd2, odd3];

    from_fn(|i| if i < 4 { even[i] + odd[i] } else { even[7 - i] - odd[7 - i] })
}

/// Multiplies by `factor / 256`. SSE2 keeps the high half of a product, so both sides are shifted up first,
/// and that is where large values overflow.
#[inline(always)]
fn times(value: Value, factor: i16) -> Value {
    Wrapping(((i32::from((value << 2).0) * i32::from(factor << 6)) >> 16) as i16)
}

#[inline(always)]
fn transpose(block: Block<Value>) -> Block<Value> {
    from_fn(|row| from_fn(|column| block[column][row]))
}
