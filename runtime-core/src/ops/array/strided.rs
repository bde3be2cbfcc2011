//! The one copy routine behind transposing, slicing, tiling, padding and reversing.

use smallvec::SmallVec;

use crate::kernel::in_parallel;
use crate::tensor::{dispatch, filled};
use crate::{Element, Result, Shape, Tensor};

/// Where the elements of an array lie in a flat buffer. Every one of them must be within it.
#[derive(Clone, Debug)]
pub(in crate::ops) struct Layout {
    pub(in crate::ops) offset: usize,
    /// The length and stride of each axis, outermost first.
    pub(in crate::ops) axes: SmallVec<[(usize, isize); 6]>,
}

impl Layout {
    /// Row-major order. The product of `dims` must not overflow.
    pub(in crate::ops) fn of(dims: &[usize]) -> Self {
        let mut axes: SmallVec<_> = dims.iter().map(|&length| (length, 0)).collect();
        let mut next = 1;
        for (length, stride) in axes.iter_mut().rev() {
            *stride = next;
            next *= *length as isize;
        }
        Self { offset: 0, axes }
    }

    /// Keeps `length` positions of an axis, `step` apart from `start`.
    pub(in crate::ops) fn narrow(&mut self, axis: usize, start: usize, length: usize, step: isize) {
        let stride = self.axes[axis].1;
        if length > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * stride);
        }
        self.axes[axis] = (length, if length > 1 { stride * step } else { stride });
    }

    /// The same elements, at least one, under the fewest axes.
    fn merged(&self) -> Self {
        let mut axes = SmallVec::<[(usize, isize); 6]>::new();
        for &(length, stride) in self.axes.iter().filter(|axis| axis.0 != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * length as isize => *outer = (outer.0 * length, stride),
                _ => axes.push((length, stride)),
            }
        }
        Self { offset: self.offset, axes }
    }

    /// Takes off the innermost axis.
    fn pop(&mut self) -> (usize, isize) {
        self.axes.pop().unwrap_or((1, 1))
    }

    /// The offsets of the elements in row-major order, from element `first` and without end.
    fn offsets(&self, mut first: usize) -> impl Iterator<Item = usize> {
        let (mut next, mut index) = (self.offset, SmallVec::<[usize; 6]>::new());
        for &(length, stride) in self.axes.iter().rev() {
            index.push(first % length);
            next = next.wrapping_add_signed((first % length) as isize * stride);
            first /= length;
        }
        std::iter::repeat_with(move || {
            let current = next;
            for (position, &(length, stride)) in index.iter_mut().zip(self.axes.iter().rev()) {
                *position += 1;
                next = next.wrapping_add_signed(stride);
                if *position < length {
                    break;
                }
                *position = 0;
                next = next.wrapping_add_signed(-stride * length as isize);
            }
            current
        })
    }
}

/// The elements of `x` at `layout`, under a shape of that size. It is a view if they are adjacent.
pub(in crate::ops) fn read(x: &Tensor, layout: &Layout, shape: Shape) -> Result<Tensor> {
    let count = shape.elements()?;
    if count == 0 {
        return Tensor::zeros(x.dtype(), shape);
    }
    let layout = layout.merged();
    if let [] | [(_, 1)] = layout.axes[..] {
        return x.reshape([x.len()])?.slice(layout.offset..layout.offset + count)?.reshape(shape);
    }
    dispatch!(any x.dtype(), T => copy_out::<T>(x, layout, shape))
}

fn copy_out<T: Element>(x: &Tensor, mut layout: Layout, shape: Shape) -> Result<Tensor> {
    let (source, mut out) = (x.as_slice::<T>()?, filled(&shape, T::default())?);
    let (width, stride) = layout.pop();
    in_parallel(&mut out, width, 1, |offset, rows: &mut [T]| {
        copy_rows(source, &layout, (width, stride), offset / width, rows);
    });
    Tensor::new(shape, out)
}

fn copy_rows<T: Clone>(
    source: &[T],
    outer: &Layout,
    (width, stride): (usize, isize),
    first: usize,
    out: &mut [T],
) {
    /// Rows that are filled together, a few columns at a time, so that a transpose uses all of each cache line.
    const TILE: usize = 16;
    let mut starts = outer.offsets(first);
    if let 0 | 1 = stride {
        for (row, start) in out.chunks_exact_mut(width).zip(starts) {
            match stride {
                0 => row.fill(source[start].clone()),
                _ => row.clone_from_slice(&source[start..start + width]),
            }
        }
        return;
    }
    for rows in out.chunks_mut(width * TILE) {
        let starts: SmallVec<[usize; TILE]> = starts.by_ref().take(rows.len() / width).collect();
        for left in (0..width).step_by(TILE) {
            for (row, start) in rows.chunks_exact_mut(width).zip(&starts) {
                for (value, column) in row[left..].iter_mut().take(TILE).zip(left as isize..) {
                    value.clone_from(&source[start.wrapping_add_signed(column * stride)]);
                }
            }
        }
    }
}

/// Puts the elements of `x` at `layout`, which has as many, in `target`.
pub(in crate::ops) fn write(x: &Tensor, target: &mut Tensor, layout: &Layout) -> Result<()> {
    if !x.is_empty() {
        dispatch!(any x.dtype(), T => copy_in::<T>(x.as_slice()?, target.make_mut()?, layout.merged()));
    }
    Ok(())
}

fn copy_in<T: Clone>(source: &[T], target: &mut [T], mut layout: Layout) {
    let (width, stride) = layout.pop();
    for (row, start) in source.chunks_exact(width).zip(layout.offsets(0)) {
        if stride == 1 {
            target[start..start + width].clone_from_slice(row);
        } else {
            for (value, column) in row.iter().zip(0..) {
                target[start.wrapping_add_signed(column * stride)].clone_from(value);
            }
        }
    }
}
