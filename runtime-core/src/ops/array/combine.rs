//! Folding rows into chosen rows of a tensor, which scatters, segments and bins all do.

use crate::kernel::through_f32;
use crate::op::Outputs;
use crate::tensor::{Element, Number, Primitive, Wide, dispatch};
use crate::{DType, Result, Tensor};

/// The position of a row that is left out.
pub(super) const DROPPED: usize = usize::MAX;

/// What a row does to the one that it lands on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Combine {
    Replace,
    /// For bools, this is "or".
    Add,
    Subtract,
    Multiply,
    Max,
    Min,
}

impl Combine {
    /// Folds each row of `rows` into the row of `out` at its checked position.
    pub(super) fn rows(self, out: Tensor, rows: &Tensor, positions: &[usize]) -> Result<Outputs<Tensor>> {
        Ok([match (self, out.dtype()) {
            (Self::Replace, dtype) => {
                dispatch!(any dtype, T => fold::<T>(out, rows, positions, T::clone_from))?
            }
            (Self::Add, DType::Bool) => fold::<bool>(out, rows, positions, |held, value| *held |= value)?,
            (Self::Add | Self::Subtract, DType::C64 | DType::C128) => {
                self.rows(out.to_pairs()?, &rows.to_pairs()?, positions)?[0].to_complex()?
            }
            // Half precision is rounded once, at the end.
            (_, DType::F16 | DType::BF16) => {
                return through_f32(&[&out, rows], |wide| self.rows(wide[0].clone(), wide[1], positions));
            }
            (_, DType::F32 | DType::F64) => {
                dispatch!(real out.dtype(), T => self.numbers::<T>(out, rows, positions))?
            }
            (_, dtype) => dispatch!(integer dtype, T => self.numbers::<T>(out, rows, positions))?,
        }]
        .into())
    }

    fn numbers<T: Number>(self, out: Tensor, rows: &Tensor, positions: &[usize]) -> Result<Tensor> {
        // Sums are the common case, and get a loop of their own that can be vectorized.
        if self == Self::Add {
            return fold::<T>(out, rows, positions, |sum, value| {
                *sum = sum.cast::<T::Wide>().plus(value.cast()).cast()
            });
        }
        fold::<T>(out, rows, positions, |held, &value| {
            let (a, b) = (held.cast::<T::Wide>(), value.cast::<T::Wide>());
            *held = match self {
                Self::Subtract => a.plus(b.times(T::Wide::from_i64(-1))).cast(),
                Self::Multiply => a.times(b).cast(),
                Self::Max if value > *held => value,
                Self::Min if value < *held => value,
                _ => *held,
            };
        })
    }
}

fn fold<T: Element>(
    mut out: Tensor,
    rows: &Tensor,
    positions: &[usize],
    step: impl Fn(&mut T, &T),
) -> Result<Tensor> {
    let (width, values) = ((rows.len() / positions.len().max(1)).max(1), out.make_mut::<T>()?);
    for (row, &at) in rows.as_slice::<T>()?.chunks_exact(width).zip(positions).filter(|row| *row.1 != DROPPED)
    {
        values[at * width..].iter_mut().zip(row).for_each(|(old, new)| step(old, new));
    }
    Ok(out)
}
