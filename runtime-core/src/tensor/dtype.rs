//! Element types, at run time and at compile time.

use std::fmt;

use bytes::Bytes;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::buffer::Buffer;
use super::{Resource, Variant};

/// A Rust type that a [`Tensor`](crate::Tensor) can hold. There is one for each [`DType`].
pub trait Element: Stored + Clone + Default + PartialEq + fmt::Debug + Send + Sync + 'static {
    /// The type's run-time name.
    const DTYPE: DType;
}

/// Moves typed buffers in and out of [`Data`]. It is not exported, which seals [`Element`].
pub trait Stored: Sized + 'static {
    fn erase(buffer: Buffer<Self>) -> Data;
    fn buffer(data: &Data) -> Option<&Buffer<Self>>;
    fn buffer_mut(data: &mut Data) -> Option<&mut Buffer<Self>>;
}

macro_rules! dtypes {
    ($($variant:ident($element:ty) $name:literal,)*) => {
        /// The type of a tensor's elements. It displays as TensorFlow's name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`, held as `", stringify!($element), "`.")] $variant,)*
        }

        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// TensorFlow's name for the type, such as `float32`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        /// A buffer of any element type.
        #[derive(Clone, Debug)]
        pub enum Data { $($variant(Buffer<$element>),)* }

        impl Data {
            pub(super) fn dtype(&self) -> DType {
                match self { $(Self::$variant(_) => DType::$variant,)* }
            }

            pub(super) fn slice(&self, range: std::ops::Range<usize>) -> Self {
                match self { $(Self::$variant(buffer) => Self::$variant(buffer.slice(range)),)* }
            }
        }

        $(impl Element for $element {
            const DTYPE: DType = DType::$variant;
        }

        impl Stored for $element {
            fn erase(buffer: Buffer<Self>) -> Data {
                Data::$variant(buffer)
            }

            fn buffer(data: &Data) -> Option<&Buffer<Self>> {
                if let Data::$variant(buffer) = data { Some(buffer) } else { None }
            }

            fn buffer_mut(data: &mut Data) -> Option<&mut Buffer<Self>> {
                if let Data::$variant(buffer) = data { Some(buffer) } else { None }
            }
        })*
    };
}

// The order makes each family below a range.
dtypes! {
    C64(Complex32) "complex64",
    C128(Complex64) "complex128",
    F16(f16) "float16",
    BF16(bf16) "bfloat16",
    F32(f32) "float32",
    F64(f64) "float64",
    I8(i8) "int8",
    I16(i16) "int16",
    I32(i32) "int32",
    I64(i64) "int64",
    U8(u8) "uint8",
    U16(u16) "uint16",
    U32(u32) "uint32",
    U64(u64) "uint64",
    Bool(bool) "bool",
    String(Bytes) "string",
    Resource(Resource) "resource",
    Variant(Variant) "variant",
}

impl DType {
    pub(crate) const NUMBERS: &[Self] = Self::range(Self::F16, Self::U64);
    pub(crate) const PRIMITIVES: &[Self] = Self::range(Self::F16, Self::Bool);
    pub(crate) const PRIMITIVES_OR_STRING: &[Self] = Self::range(Self::F16, Self::String);
    pub(crate) const FLOATS: &[Self] = Self::range(Self::F16, Self::F64);
    pub(crate) const INTEGERS: &[Self] = Self::range(Self::I8, Self::U64);
    pub(crate) const SIGNED: &[Self] = Self::range(Self::F16, Self::I64);
    pub(crate) const COMPLEX: &[Self] = Self::range(Self::C64, Self::C128);
    pub(crate) const FLOATS_OR_COMPLEX: &[Self] = Self::range(Self::C64, Self::F64);
    pub(crate) const SIGNED_OR_COMPLEX: &[Self] = Self::range(Self::C64, Self::I64);
    pub(crate) const NUMBERS_OR_COMPLEX: &[Self] = Self::range(Self::C64, Self::U64);
    pub(crate) const PRIMITIVES_OR_COMPLEX: &[Self] = Self::range(Self::C64, Self::Bool);
    pub(crate) const INDICES: &[Self] = &[Self::I32, Self::I64];

    const fn range(first: Self, last: Self) -> &'static [Self] {
        Self::ALL.split_at(last as usize + 1).0.split_at(first as usize).1
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.mantissa_digits().is_some()
    }

    /// The bytes of one number or bool.
    pub fn size(self) -> Option<usize> {
        Self::PRIMITIVES_OR_COMPLEX
            .contains(&self)
            .then(|| crate::tensor::dispatch!(any self, T => size_of::<T>()))
    }

    pub(crate) fn mantissa_digits(self) -> Option<u32> {
        match self {
            Self::F16 => Some(f16::MANTISSA_DIGITS),
            Self::BF16 => Some(bf16::MANTISSA_DIGITS),
            Self::F32 => Some(f32::MANTISSA_DIGITS),
            Self::F64 => Some(f64::MANTISSA_DIGITS),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
///
/// `any` covers every type, `primitive` real numbers and bools, and `real` f32 and f64. `complex` names the type
/// of the parts. For a type that a family leaves out, this evaluates to an error.
macro_rules! dispatch {
    (any $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@numbers $dtype, $T => $body, [C64 $crate::Complex<f32>, C128 $crate::Complex<f64>, Bool bool, String $crate::Bytes, Resource $crate::Resource, Variant $crate::Variant,])
    };
    (primitive $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@numbers $dtype, $T => $body, [Bool bool,] other)
    };
    (number $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@numbers $dtype, $T => $body, [] other)
    };
    (integer $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@match $dtype, $T => $body, [
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
        ] other)
    };
    (float $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@match $dtype, $T => $body, [
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64,
        ] other)
    };
    (real $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@match $dtype, $T => $body, [F32 f32, F64 f64,] other)
    };
    (complex $dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::dispatch!(@match $dtype, $T => $body, [C64 f32, C128 f64,] other)
    };
    (@numbers $dtype:expr, $T:ident => $body:expr, [$($more:tt)*] $($other:ident)?) => {
        $crate::tensor::dispatch!(@match $dtype, $T => $body, [
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, $($more)*
        ] $($other)?)
    };
    (@match $dtype:expr, $T:ident => $body:expr, [$($variant:ident $element:ty,)*] $($other:ident)?) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $element;
                $body
            })*
            $($other => Err($crate::error::invalid!("{} is not supported", $other)),)?
        }
    };
}
pub(crate) use dispatch;
