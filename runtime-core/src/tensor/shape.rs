//! Shapes, fully and partly known.

use std::fmt;

use smallvec::SmallVec;

use crate::Result;
use crate::error::invalid;

/// The length of each axis, outermost first. The default, with no axes, is a scalar's.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 4]>);

impl Shape {
    /// The lengths.
    pub fn dims(&self) -> &[usize] {
        &self.0
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements, or an error if it overflows.
    ///
    /// An axis of length 0 does not excuse the others, so no product of a tensor's axes overflows.
    pub fn elements(&self) -> Result<usize> {
        let product = self.0.iter().try_fold(1_usize, |product, &dim| product.checked_mul(dim.max(1)));
        match product.filter(|&product| isize::try_from(product).is_ok()) {
            None => Err(invalid!("shape {self} has too many elements")),
            Some(_) if self.0.contains(&0) => Ok(0),
            Some(product) => Ok(product),
        }
    }

    /// These axes, followed by `inner`.
    pub(crate) fn concat(&self, inner: &[usize]) -> Self {
        self.0.iter().chain(inner).copied().collect()
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self(SmallVec::from_slice(dims))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        dims.as_slice().into()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A shape of which some lengths, or even the rank, may be unknown. It displays as `[?, 28]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PartialShape(Option<SmallVec<[Option<usize>; 4]>>);

impl PartialShape {
    /// A shape of unknown rank.
    pub fn unknown() -> Self {
        Self(None)
    }

    /// A shape of known rank, with `None` for each unknown length.
    pub fn new(dims: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self(Some(dims.into_iter().collect()))
    }

    /// The lengths, if the rank is known.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        self.0.as_deref()
    }

    /// The number of axes, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[_]>::len)
    }

    /// The shape, if all of it is known.
    pub fn to_shape(&self) -> Option<Shape> {
        self.dims()?.iter().copied().collect()
    }

    /// Whether `shape` agrees with all that is known.
    pub fn admits(&self, shape: &Shape) -> bool {
        self.dims().is_none_or(|dims| {
            dims.len() == shape.rank()
                && dims.iter().zip(shape.dims()).all(|(known, &dim)| known.is_none_or(|known| known == dim))
        })
    }

    /// These axes, followed by those of `inner`.
    pub(crate) fn concat(&self, inner: &Self) -> Self {
        Self(self.dims().zip(inner.dims()).map(|(outer, inner)| outer.iter().chain(inner).copied().collect()))
    }
}

impl From<&Shape> for PartialShape {
    fn from(shape: &Shape) -> Self {
        Self::new(shape.dims().iter().copied().map(Some))
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("<unknown>") };
        let dims: Vec<_> = dims.iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
        write!(f, "[{}]", dims.join(", "))
    }
}

impl fmt::Debug for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
