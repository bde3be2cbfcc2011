//! Complex tensors as pairs of floats, so that code for floats can serve them too.

use num_complex::Complex;

use super::{DType, Shape, Tensor, allocate, dispatch};
use crate::Result;

impl DType {
    /// Whether this is `complex64` or `complex128`.
    pub fn is_complex(self) -> bool {
        self.part().is_some()
    }

    /// The type of the real and imaginary parts of a complex type.
    pub(crate) fn part(self) -> Option<Self> {
        match self {
            Self::C64 => Some(Self::F32),
            Self::C128 => Some(Self::F64),
            _ => None,
        }
    }
}

impl Tensor {
    /// The floats of a complex tensor, with a new last axis for the real and the imaginary part.
    pub(crate) fn to_pairs(&self) -> Result<Self> {
        let shape = self.shape().concat(&[2]);
        dispatch!(complex self.dtype(), T => {
            let mut parts = allocate::<T>(&shape)?;
            parts.extend(self.as_slice::<Complex<T>>()?.iter().flat_map(|z| [z.re, z.im]));
            Self::new(shape, parts)
        })
    }

    /// The reverse of [`to_pairs`](Self::to_pairs).
    pub(crate) fn to_complex(&self) -> Result<Self> {
        let shape: Shape = self.shape().dims().split_last().map_or(&[][..], |(_, outer)| outer).into();
        dispatch!(real self.dtype(), T => {
            let mut values = allocate::<Complex<T>>(&shape)?;
            values.extend(self.as_slice::<T>()?.as_chunks().0.iter().map(|&[re, im]| Complex::new(re, im)));
            Self::new(shape, values)
        })
    }
}
