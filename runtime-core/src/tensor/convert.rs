//! Tensors as indices, shapes and bytes.

use smallvec::SmallVec;

use super::{DType, Primitive, Shape, Tensor, allocate, dispatch};
use crate::Result;
use crate::error::invalid;

impl Tensor {
    /// An `int64` vector.
    pub(crate) fn indices<I: TryInto<i64>>(values: impl IntoIterator<Item = I>) -> Self {
        Self::vector(values.into_iter().map(|value| value.try_into().unwrap_or(i64::MAX)))
    }

    /// The elements of a tensor of any integer type.
    pub(crate) fn to_indices(&self) -> Result<SmallVec<[i64; 8]>> {
        dispatch!(integer self.dtype(), T => {
            Ok(self.as_slice::<T>()?.iter().map(|&value| i128::from(value).try_into().unwrap_or(i64::MAX)).collect())
        })
    }

    /// The only element of a tensor of any integer type.
    pub(crate) fn to_index(&self) -> Result<i64> {
        match self.len() {
            1 => Ok(self.to_indices()?[0]),
            _ => Err(invalid!("expected one integer, but the tensor has shape {}", self.shape())),
        }
    }

    /// The shape that a vector of lengths describes.
    pub(crate) fn to_shape(&self) -> Result<Shape> {
        if self.shape().rank() > 1 || self.len() > Shape::MAX_RANK {
            return Err(invalid!(
                "a shape is a vector of up to {} lengths, not {}",
                Shape::MAX_RANK,
                self.shape()
            ));
        }
        let dims = self.to_indices()?;
        let shape: Option<Shape> = dims.iter().map(|&dim| dim.try_into().ok()).collect();
        let shape = shape.ok_or_else(|| invalid!("shape {dims:?} has a negative length"))?;
        shape.elements().map(|_| shape)
    }

    /// Numbers or bools from their little-endian bytes, which must fill `shape` exactly.
    pub fn from_le_bytes(dtype: DType, shape: impl Into<Shape>, bytes: &[u8]) -> Result<Self> {
        Self::from_bytes(dtype, shape.into(), bytes, true)
    }

    /// As [`from_le_bytes`](Self::from_le_bytes), in either byte order.
    pub(crate) fn from_bytes(dtype: DType, shape: Shape, bytes: &[u8], little_endian: bool) -> Result<Self> {
        let size = dtype.size().ok_or_else(|| invalid!("{dtype} is not supported"))?;
        if shape.elements()?.checked_mul(size) != Some(bytes.len()) {
            return Err(invalid!("{} bytes do not fill {dtype} {shape}", bytes.len()));
        }
        if let Some(part) = dtype.part() {
            return Self::from_bytes(part, shape.concat(&[2]), bytes, little_endian)?.to_complex();
        }
        dispatch!(primitive dtype, T => {
            let mut values = allocate::<T>(&shape)?;
            T::decode(bytes, little_endian, &mut values);
            Self::new(shape, values)
        })
    }

    /// The little-endian bytes of numbers or bools.
    pub fn to_le_bytes(&self) -> Result<Vec<u8>> {
        if self.dtype().is_complex() {
            return self.to_pairs()?.to_le_bytes();
        }
        let mut bytes = allocate(&[self.nbytes()].into())?;
        dispatch!(primitive self.dtype(), T => self.as_slice::<T>().map(|values| T::encode(values, &mut bytes)))?;
        Ok(bytes)
    }
}

/// The position of `axis` among `rank` axes. A negative one counts from the end.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis.saturating_add(rank as i64) } else { axis }).ok();
    position
        .filter(|&position| position < rank)
        .ok_or_else(|| invalid!("axis {axis} is out of range for rank {rank}"))
}
