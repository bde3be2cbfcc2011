//! The parts of a partitioned tensor. Each is a box: a range of every axis.

use std::iter;
use std::ops::Range;

use crate::error::{corrupt, invalid};
use crate::proto::TensorSlice;
use crate::tensor::{allocate, dispatch};
use crate::{DType, Element, Result, Shape, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slice(Vec<Range<usize>>);

impl Slice {
    pub(super) fn whole(shape: &Shape) -> Self {
        Self(shape.dims().iter().map(|&length| 0..length).collect())
    }

    /// Reads the likes of `10 4 5,5:-`: the whole tensor's shape, then for each axis `start,length` or `-`.
    pub(super) fn parse(text: &str, shape: &Shape) -> Result<Self> {
        let extent = |extent: &str| match extent.split_once(',') {
            Some((start, length)) => Some((start.parse().ok()?, Some(length.parse().ok()?))),
            None => (extent == "-").then_some((0, None)),
        };
        let parsed = text.rsplit_once(' ').and_then(|(dims, extents)| {
            let dims = dims.split(' ').map(|length| length.parse().ok()).collect::<Option<Vec<usize>>>()?;
            let extents = extents.split(':').map(extent).collect::<Option<Vec<_>>>()?;
            Self::within(shape, &extents).filter(|_| dims == shape.dims())
        });
        parsed.ok_or_else(|| invalid!("{text:?} is no slice of shape {shape}"))
    }

    pub(super) fn of_proto(proto: &TensorSlice, shape: &Shape) -> Result<Self> {
        let extents: Vec<_> = proto.extents.iter().map(|extent| (extent.start, extent.length)).collect();
        Self::within(shape, &extents).ok_or_else(|| corrupt!("a part lies outside its shape {shape}"))
    }

    /// Takes each axis's start and length. Without a length it is the whole axis.
    fn within(shape: &Shape, extents: &[(i64, Option<i64>)]) -> Option<Self> {
        let range = |(&(start, length), &all): (&(i64, Option<i64>), &usize)| {
            let Some(length) = length else { return Some(0..all) };
            let start = usize::try_from(start).ok()?;
            Some(start..start.checked_add(length.try_into().ok()?)?).filter(|range| range.end <= all)
        };
        let ranges = iter::zip(extents, shape.dims()).map(range).collect::<Option<_>>()?;
        (extents.len() == shape.rank()).then_some(Self(ranges))
    }

    pub(super) fn shape(&self) -> Shape {
        self.0.iter().map(Range::len).collect()
    }

    /// What the two have in common, if anything.
    pub(super) fn overlap(&self, other: &Self) -> Option<Self> {
        let common = iter::zip(&self.0, &other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        common.map(|range| (!range.is_empty()).then_some(range)).collect::<Option<_>>().map(Self)
    }

    /// Where each row of this slice, which is not empty, lies among the elements of `outer`.
    fn rows_in<'a>(&'a self, outer: &'a Self) -> impl Iterator<Item = Range<usize>> + 'a {
        let width = self.0.last().map_or(1, Range::len);
        let count: usize = self.0.iter().map(Range::len).product();
        (0..count).step_by(width).map(move |mut rest| {
            let (mut start, mut stride) = (0, 1);
            for (inner, outer) in iter::zip(&self.0, &outer.0).rev() {
                start += (inner.start - outer.start + rest % inner.len()) * stride;
                rest /= inner.len();
                stride *= outer.len();
            }
            start..start + width
        })
    }
}

/// The `wanted` slice of a tensor, from the `parts` that overlap it. `read` gives the part of that index, in
/// its own shape, so that only one is in memory at a time.
pub(super) fn assemble(
    dtype: DType,
    wanted: &Slice,
    parts: &[Slice],
    read: &dyn Fn(usize) -> Result<Tensor>,
) -> Result<Tensor> {
    dispatch!(any dtype, T => assemble_as::<T>(wanted, parts, read))
}

fn assemble_as<T: Element>(
    wanted: &Slice,
    parts: &[Slice],
    read: &dyn Fn(usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let shape = wanted.shape();
    let (mut out, mut is_set) = (allocate::<T>(&shape)?, allocate::<bool>(&shape)?);
    out.resize(shape.elements()?, T::default());
    is_set.resize(out.len(), false);
    for (index, part) in parts.iter().enumerate() {
        let Some(common) = part.overlap(wanted) else { continue };
        let value = read(index)?;
        let elements = value.as_slice::<T>()?;
        for (from, to) in iter::zip(common.rows_in(part), common.rows_in(wanted)) {
            if is_set[to.clone()].contains(&true) {
                return Err(corrupt!("two of its parts overlap"));
            }
            is_set[to.clone()].fill(true);
            out[to].clone_from_slice(&elements[from]);
        }
    }
    if is_set.contains(&false) {
        return Err(corrupt!("its parts leave a gap"));
    }
    Tensor::new(shape, out)
}

/// The key of a part in the index. It is in TensorFlow's "ordered code", which sorts as its values do.
pub(super) fn key(name: &str, slice: &TensorSlice) -> Vec<u8> {
    // The number zero, which no tensor's name starts with.
    let mut key = vec![0];
    for byte in name.bytes() {
        // The other byte that needs an escape, 0xff, does not occur in UTF-8.
        key.extend(iter::once(byte).chain((byte == 0).then_some(0xff)));
    }
    key.extend([0, 1]);
    let rank = slice.extents.len() as u64;
    let digits = &rank.to_be_bytes()[rank.leading_zeros() as usize / 8..];
    key.push(digits.len() as u8);
    key.extend(digits);
    for extent in &slice.extents {
        push_signed(extent.start, &mut key);
        push_signed(extent.length.unwrap_or(-1), &mut key);
    }
    key
}

/// Big-endian in as few bytes as hold seven bits each. As many leading bits as there are bytes are flipped.
fn push_signed(value: i64, key: &mut Vec<u8>) {
    let magnitude = if value < 0 { !value } else { value };
    let length = (i64::BITS - magnitude.leading_zeros()) as usize / 7 + 1;
    let header = ((1_i128 << length) - 1) << (7 * length);
    key.extend(&(i128::from(value) ^ header).to_be_bytes()[16 - length..]);
}
