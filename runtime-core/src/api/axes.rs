//! The axes of a reduction.

use std::ops::RangeFull;

/// The axes to reduce: `..` for all, one such as `-1`, or several such as `[0, 2]`.
#[derive(Clone, Debug)]
pub struct Axes {
    pub(super) listed: Option<Vec<i32>>,
    pub(super) keep_dims: bool,
}

impl Axes {
    /// Keeps each reduced axis, with length 1.
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { keep_dims: true, ..axes.into() }
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { listed: None, keep_dims: false }
    }
}

impl From<&[i32]> for Axes {
    fn from(axes: &[i32]) -> Self {
        Self { listed: Some(axes.to_vec()), keep_dims: false }
    }
}

impl<const N: usize> From<[i32; N]> for Axes {
    fn from(axes: [i32; N]) -> Self {
        axes.as_slice().into()
    }
}

impl From<i32> for Axes {
    fn from(axis: i32) -> Self {
        [axis].into()
    }
}
