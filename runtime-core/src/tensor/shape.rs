//! Shapes, fully and partly known.

use std::fmt;

use smallvec::SmallVec;

use crate::Result;
use crate::error::invalid;

/// The length of each axis, outermost first. The default, with no axes, is a scalar's.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 4]>);

impl Shape {
    /// The most axes that a shape from a tensor or a file may have, as in TensorFlow.
    pub(crate) const MAX_RANK: usize = 254;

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

    /// The shape that both stretch to, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let stretch = |(a, b)| (a == b || b == 1).then_some(a).or((a == 1).then_some(b));
        let dims: Option<_> = aligned(&self.0, &other.0, 1).map(stretch).collect();
        dims.ok_or_else(|| invalid!("cannot broadcast {self} with {other}"))
    }

    /// These axes, followed by `inner`.
    pub(crate) fn concat(&self, inner: &[usize]) -> Self {
        self.0.iter().chain(inner).copied().collect()
    }
}

/// Pairs of lengths, with the shorter shape padded in front.
fn aligned<'a, D: Copy>(a: &'a [D], b: &'a [D], padding: D) -> impl Iterator<Item = (D, D)> {
    let rank = a.len().max(b.len());
    let padded =
        move |dims: &'a [D]| std::iter::repeat_n(padding, rank - dims.len()).chain(dims.iter().copied());
    padded(a).zip(padded(b))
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

    /// A scalar's shape.
    pub fn scalar() -> Self {
        Self::of_rank(0)
    }

    /// A shape of which only the rank is known.
    pub fn of_rank(rank: usize) -> Self {
        Self::new(vec![None; rank])
    }

    /// The length of an axis, if it exists and is known.
    pub fn dim(&self, axis: usize) -> Option<usize> {
        *self.dims()?.get(axis)?
    }

    /// The lengths of a shape that must have `rank` axes.
    pub fn with_rank(&self, rank: usize) -> Result<Vec<Option<usize>>> {
        let dims = self.dims().map_or_else(|| vec![None; rank], <[_]>::to_vec);
        if dims.len() == rank {
            Ok(dims)
        } else {
            Err(invalid!("expected rank {rank}, but the shape is {self}"))
        }
    }

    /// All that is known of a shape that is both of these.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        let (Some(a), Some(b)) = (self.dims(), other.dims()) else {
            return Ok(Self(self.0.clone().or_else(|| other.0.clone())));
        };
        if a.len() != b.len() || a.iter().zip(b).any(|(a, b)| a.zip(*b).is_some_and(|(a, b)| a != b)) {
            return Err(invalid!("shapes {self} and {other} differ"));
        }
        Ok(Self::new(a.iter().zip(b).map(|(a, b)| a.or(*b))))
    }

    /// As [`Shape::broadcast`].
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (Some(a), Some(b)) = (self.dims(), other.dims()) else { return Ok(Self::unknown()) };
        let stretch = |pair| match pair {
            (Some(1), dim) | (dim, Some(1)) | (None, dim) | (dim, None) => Ok(dim),
            (a, b) if a == b => Ok(a),
            _ => Err(invalid!("cannot broadcast {self} with {other}")),
        };
        Ok(Self(Some(aligned(a, b, Some(1)).map(stretch).collect::<Result<_>>()?)))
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
