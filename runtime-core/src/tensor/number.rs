//! What kernels need from element types, so that each is written once.

use half::{bf16, f16};

use super::Element;

/// A number or a bool. Conversions pass through the 64-bit type of the source's family, which is
/// exact and which the compiler folds away.
pub(crate) trait Primitive: Element + Copy {
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn from_u64(value: u64) -> Self;
    fn cast<U: Primitive>(self) -> U;
    /// Appends the values that `bytes` hold end to end, ignoring any remainder.
    fn decode(bytes: &[u8], little_endian: bool, out: &mut Vec<Self>);
    /// Appends the values' little-endian bytes.
    fn encode(values: &[Self], out: &mut Vec<u8>);
}

pub(crate) trait Number: Primitive + PartialOrd {
    /// The type that sums are kept in.
    type Wide: Wide;
    const LOWEST: Self;
    const HIGHEST: Self;
}

/// The types that floating-point kernels are written for.
pub(crate) trait Real: Number + num_traits::Float + num_traits::NumAssign + std::iter::Sum {}

impl Real for f32 {}
impl Real for f64 {}

pub(crate) trait Wide: Primitive {
    /// Integers wrap, as in TensorFlow.
    fn plus(self, other: Self) -> Self;
    /// Integers wrap, which gives the same bits whether or not they are signed.
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        if Self::DTYPE.is_float() {
            Self::from_f64(self.cast::<f64>() * other.cast::<f64>())
        } else {
            Self::from_u64(self.cast::<u64>().wrapping_mul(other.cast()))
        }
    }
    /// Integers round towards zero; a mean of nothing is NaN or 0.
    fn divide(self, count: usize) -> Self;
}

macro_rules! numbers {
    ($wide:ty, $from_wide:ident, $lowest:ident..$highest:ident, $($T:ty: |$value:ident| $convert:expr),*) => {$(
        #[allow(clippy::unnecessary_cast)] // One of the three sources may be the type itself.
        impl Primitive for $T {
            #[inline(always)]
            fn from_f64($value: f64) -> Self {
                $convert
            }

            #[inline(always)]
            fn from_i64($value: i64) -> Self {
                $convert
            }

            #[inline(always)]
            fn from_u64($value: u64) -> Self {
                $convert
            }

            #[inline(always)]
            fn cast<U: Primitive>(self) -> U {
                U::$from_wide(<$wide>::from(self))
            }

            fn decode(bytes: &[u8], little_endian: bool, out: &mut Vec<Self>) {
                let words = bytes.as_chunks().0.iter().copied();
                if little_endian {
                    out.extend(words.map(Self::from_le_bytes));
                } else {
                    out.extend(words.map(Self::from_be_bytes));
                }
            }

            fn encode(values: &[Self], out: &mut Vec<u8>) {
                out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }
        }

        impl Number for $T {
            type Wide = $wide;
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;
        }
    )*};
}

numbers!(f64, from_f64, NEG_INFINITY..INFINITY, f32: |x| x as f32, f64: |x| x as f64);
// TensorFlow reaches both half types by way of f32, and rounds accordingly.
numbers!(f64, from_f64, NEG_INFINITY..INFINITY, f16: |x| f16::from_f32(x as f32), bf16: |x| bf16::from_f32(x as f32));
numbers!(i64, from_i64, MIN..MAX, i8: |x| x as i8, i16: |x| x as i16, i32: |x| x as i32, i64: |x| x as i64);
numbers!(u64, from_u64, MIN..MAX, u8: |x| x as u8, u16: |x| x as u16, u32: |x| x as u32, u64: |x| x as u64);

impl Primitive for bool {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value != 0.0
    }

    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        value != 0
    }

    #[inline(always)]
    fn from_u64(value: u64) -> Self {
        value != 0
    }

    #[inline(always)]
    fn cast<U: Primitive>(self) -> U {
        U::from_u64(self.into())
    }

    fn decode(bytes: &[u8], _: bool, out: &mut Vec<Self>) {
        out.extend(bytes.iter().map(|&byte| byte != 0));
    }

    fn encode(values: &[Self], out: &mut Vec<u8>) {
        out.extend(values.iter().map(|&value| u8::from(value)));
    }
}

impl Wide for f64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn divide(self, count: usize) -> Self {
        self / count as f64
    }
}

impl Wide for i64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn divide(self, count: usize) -> Self {
        self.checked_div(count as i64).unwrap_or(0)
    }
}

impl Wide for u64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn divide(self, count: usize) -> Self {
        self.checked_div(count as u64).unwrap_or(0)
    }
}
