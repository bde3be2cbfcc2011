//! What a product or a convolution can do to its results while they are in cache.

use crate::Result;
use crate::error::invalid;
use crate::kernel::vectorized;
use crate::tensor::Real;

/// Adds a bias to each channel, and then clamps. Channels are the last axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epilogue<'a, T> {
    pub(crate) bias: Option<&'a [T]>,
    /// The least and the greatest result. NaN stays NaN.
    pub(crate) clamp: Option<[T; 2]>,
}

impl<T: Real> Epilogue<'_, T> {
    pub(crate) const NONE: Self = Self { bias: None, clamp: None };

    pub(crate) fn is_none(&self) -> bool {
        self.bias.is_none() && self.clamp.is_none()
    }

    pub(crate) fn check(&self, channels: usize) -> Result<()> {
        match self.bias.map(<[T]>::len) {
            Some(count) if count != channels => {
                Err(invalid!("{count} biases do not fit {channels} channels"))
            }
            _ => Ok(()),
        }
    }

    /// As [`apply`](Self::apply), for callers that are not [`vectorized`] themselves.
    pub(crate) fn run(&self, rows: &mut [T]) {
        vectorized(
            #[inline(always)]
            || self.apply(rows),
        );
    }

    /// `rows` are whole rows of as many channels as were [checked](Self::check).
    #[inline(always)]
    pub(crate) fn apply(&self, rows: &mut [T]) {
        let [low, high] = self.clamp.unwrap_or([T::LOWEST, T::HIGHEST]);
        match self.bias {
            Some(bias) => {
                for row in rows.chunks_exact_mut(bias.len().max(1)) {
                    for (y, &bias) in row.iter_mut().zip(bias) {
                        *y = clamp(*y + bias, low, high);
                    }
                }
            }
            None if self.clamp.is_some() => {
                for y in rows {
                    *y = clamp(*y, low, high);
                }
            }
            None => {}
        }
    }
}

#[inline(always)]
fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}
