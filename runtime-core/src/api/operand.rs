//! What typed methods accept for a tensor, and for a shape.

use std::borrow::Cow;

use crate::error::invalid;
use crate::tensor::{Primitive, dispatch};
use crate::{Context, DType, Handle, Result, Shape, Tensor};

/// An op's input: a handle, a tensor, a variable, or a plain number, which takes the type of the other operand.
pub trait Operand {
    /// The type of the elements, unless this is a plain number.
    fn own_dtype(&self) -> Option<DType>;

    /// The value. A plain number is given the type `like`, if there is one.
    fn to_handle(&self, cx: &Context, like: Option<DType>) -> Result<Cow<'_, Handle>>;
}

impl<T: Operand + ?Sized> Operand for &T {
    fn own_dtype(&self) -> Option<DType> {
        T::own_dtype(self)
    }

    fn to_handle(&self, cx: &Context, like: Option<DType>) -> Result<Cow<'_, Handle>> {
        T::to_handle(self, cx, like)
    }
}

impl Operand for Handle {
    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype())
    }

    fn to_handle(&self, _: &Context, _: Option<DType>) -> Result<Cow<'_, Handle>> {
        Ok(Cow::Borrowed(self))
    }
}

impl Operand for Tensor {
    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype())
    }

    fn to_handle(&self, _: &Context, _: Option<DType>) -> Result<Cow<'_, Handle>> {
        Ok(Cow::Owned(self.clone().into()))
    }
}

macro_rules! numbers {
    ($($number:ty => $alone:ident),*) => {$(
        impl Operand for $number {
            fn own_dtype(&self) -> Option<DType> {
                None
            }

            fn to_handle(&self, _: &Context, like: Option<DType>) -> Result<Cow<'_, Handle>> {
                scalar(*self, like.unwrap_or(DType::$alone)).map(|tensor| Cow::Owned(tensor.into()))
            }
        }
    )*};
}

numbers!(f32 => F32, f64 => F32, i32 => I32, i64 => I64);

/// A float may be rounded, but an integer type must hold the number exactly.
fn scalar<N: Primitive>(number: N, dtype: DType) -> Result<Tensor> {
    if dtype.is_complex() {
        return dispatch!(complex dtype, T => Ok(Tensor::scalar(crate::Complex::from(number.cast::<T>()))));
    }
    dispatch!(primitive dtype, T => {
        let value = number.cast::<T>();
        if !dtype.is_float() && value.cast::<f64>() != number.cast::<f64>() {
            return Err(invalid!("{number:?} is not a value of {dtype}"));
        }
        Ok(Tensor::scalar(value))
    })
}

/// A vector of lengths, positions or axes: an array or slice of integers, a shape, or a handle.
pub trait Dims {
    /// The vector.
    fn to_vector(&self) -> Handle;
}

impl<T: Dims + ?Sized> Dims for &T {
    fn to_vector(&self) -> Handle {
        T::to_vector(self)
    }
}

impl Dims for Handle {
    fn to_vector(&self) -> Handle {
        self.clone()
    }
}

impl Dims for Shape {
    fn to_vector(&self) -> Handle {
        self.dims().to_vector()
    }
}

impl<I: TryInto<i64> + Copy> Dims for [I] {
    fn to_vector(&self) -> Handle {
        Tensor::indices(self.iter().copied()).into()
    }
}

impl<I: TryInto<i64> + Copy, const N: usize> Dims for [I; N] {
    fn to_vector(&self) -> Handle {
        self.as_slice().to_vector()
    }
}

impl<I: TryInto<i64> + Copy> Dims for Vec<I> {
    fn to_vector(&self) -> Handle {
        self.as_slice().to_vector()
    }
}
