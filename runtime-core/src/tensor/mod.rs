//! Dense arrays in host memory.

mod buffer;
mod complex;
mod convert;
mod dtype;
mod number;
mod resource;
mod shape;
mod spares;

use std::fmt;
use std::ops::Range;

use buffer::Buffer;
pub(crate) use buffer::{allocate, filled, live_bytes, overwritable};
pub use buffer::{set_tensor_size_limit, tensor_size_limit};
pub(crate) use convert::axis;
use dtype::Data;
pub(crate) use dtype::dispatch;
pub use dtype::{DType, Element};
pub(crate) use number::{Number, Primitive, Real, Wide};
pub use resource::{Resource, Variant};
pub use shape::{PartialShape, Shape};
pub(crate) use spares::Spares;

use crate::Result;
use crate::error::invalid;

/// A row-major array in host memory.
///
/// Clones, reshapes and slices of the leading axis share one buffer. Ops take a
/// [`Handle`](crate::Handle), which a tensor converts into.
#[derive(Clone)]
pub struct Tensor {
    /// Always has as many elements as `data`.
    shape: Shape,
    data: Data,
}

impl Tensor {
    /// Takes `values` without copying. Fails unless they fill `shape` exactly.
    pub fn new<T: Element>(shape: impl Into<Shape>, values: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        if shape.elements()? != values.len() {
            return Err(invalid!("{} values do not fill shape {shape}", values.len()));
        }
        Ok(Self { shape, data: T::erase(Buffer::new(values)) })
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Shape::default(), data: T::erase(Buffer::one(value)) }
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        Self { shape: [values.len()].into(), data: T::erase(Buffer::new(values)) }
    }

    /// Zeros, `false` or empty strings. Fails if the size is over [`tensor_size_limit`].
    pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        dispatch!(any dtype, T => Self::new(shape.clone(), filled(&shape, T::default())?))
    }

    /// Joins tensors of one type and shape along a new leading axis.
    pub(crate) fn stack(parts: &[Self]) -> Result<Self> {
        let first = parts.first().ok_or_else(|| invalid!("there are no tensors to stack"))?;
        let dtype = first.dtype();
        if let Some(odd) = parts.iter().find(|part| part.dtype() != dtype || part.shape != first.shape) {
            return Err(invalid!("cannot stack {dtype} {} with {} {}", first.shape, odd.dtype(), odd.shape));
        }
        let shape = Shape::from([parts.len()]).concat(first.shape.dims());
        dispatch!(any dtype, T => {
            let mut values = allocate::<T>(&shape)?;
            for part in parts {
                values.extend_from_slice(part.as_slice()?);
            }
            Self::new(shape, values)
        })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.data.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.dims().iter().product()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements in row-major order. Fails if they are of another type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        T::buffer(&self.data)
            .map(Buffer::as_slice)
            .ok_or_else(|| invalid!("expected {}, but the tensor holds {}", T::DTYPE, self.dtype()))
    }

    /// The elements, to be changed. They are copied first if another tensor shares them.
    pub fn make_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        let dtype = self.dtype();
        let buffer = T::buffer_mut(&mut self.data);
        buffer.ok_or_else(|| invalid!("expected {}, but the tensor holds {dtype}", T::DTYPE))?.make_mut()
    }

    /// The size of the elements in bytes, not counting what strings and resources refer to.
    pub fn nbytes(&self) -> usize {
        self.len() * dispatch!(any self.dtype(), T => size_of::<T>())
    }

    /// The only element. Fails if it is of another type, or if there is not exactly one.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        match self.as_slice::<T>()? {
            [value] => Ok(value.clone()),
            _ => Err(invalid!("expected one element, but the tensor has shape {}", self.shape)),
        }
    }

    /// A view of the same elements under a shape of the same size.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        if shape.elements()? != self.len() {
            return Err(invalid!("cannot reshape {} to {shape}", self.shape));
        }
        Ok(Self { shape, data: self.data.clone() })
    }

    /// A view of a range of the leading axis.
    pub fn slice(&self, rows: Range<usize>) -> Result<Self> {
        match self.shape.dims() {
            [length, inner @ ..] if rows.start <= rows.end && rows.end <= *length => {
                let stride: usize = inner.iter().product();
                let data = self.data.slice(rows.start * stride..rows.end * stride);
                Ok(Self { shape: Shape::from([rows.len()]).concat(inner), data })
            }
            _ => Err(invalid!("cannot take rows {rows:?} of shape {}", self.shape)),
        }
    }
}

/// Equal in type, shape and every element; so a tensor that holds NaN equals nothing.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && dispatch!(any self.dtype(), T => self.as_slice::<T>().ok() == other.as_slice::<T>().ok())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{} {} ", self.dtype(), self.shape)?;
        let mut list = f.debug_list();
        dispatch!(any self.dtype(), T => list.entries(self.as_slice::<T>().unwrap_or_default().iter().take(SHOWN)));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_share_the_buffer() {
        let whole = Tensor::vector(0..12).reshape([4, 3]).unwrap();
        let view = whole.slice(1..4).unwrap().slice(1..2).unwrap();
        assert_eq!(view, Tensor::new([1, 3], vec![6, 7, 8]).unwrap());
        assert!(std::ptr::eq(view.as_slice::<i32>().unwrap(), &whole.as_slice().unwrap()[6..9]));
        let none = Tensor::scalar(true).reshape([1]).unwrap().slice(1..1).unwrap();
        assert!(none.as_slice::<bool>().unwrap().is_empty());
    }

    #[test]
    fn misuse_names_the_values() {
        let matrix = Tensor::zeros(DType::F32, [2, 3]).unwrap();
        for (error, expected) in [
            (matrix.reshape([5]).unwrap_err(), "[2, 3] to [5]"),
            (matrix.slice(1..3).unwrap_err(), "rows 1..3 of shape [2, 3]"),
            (matrix.as_slice::<i64>().unwrap_err(), "expected int64, but the tensor holds float32"),
            (Tensor::new([2], vec![1]).unwrap_err(), "1 values do not fill shape [2]"),
            (Tensor::zeros(DType::U8, [usize::MAX, 2, 0]).unwrap_err(), "too many elements"),
            (Tensor::zeros(DType::F64, [1 << 31, 1 << 31]).unwrap_err(), "over the tensor size limit"),
        ] {
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
