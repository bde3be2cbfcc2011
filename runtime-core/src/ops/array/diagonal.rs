//! Between matrices and their diagonals.

use super::known::{ANY, Dim, planned, scalar, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const K: Arg = Arg::fixed("k", DType::I32);
const PADDING: Arg = Arg::typed("padding_value", "T");
const ATTRS: &[AttrDef] = &[
    ANY,
    AttrDef::choice("align", &["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"])
        .or(|| "RIGHT_LEFT".into()),
];

pub(super) static DIAG: OpDef = OpDef::new("MatrixDiagV3", matrix_shape, to_matrices)
    .with_inputs(&[
        Arg::typed("diagonal", "T"),
        K,
        Arg::fixed("num_rows", DType::I32),
        Arg::fixed("num_cols", DType::I32),
        PADDING,
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(ATTRS);

pub(super) static DIAG_PART: OpDef = OpDef::new("MatrixDiagPartV3", part_shape, to_diagonals)
    .with_inputs(&[Arg::typed("input", "T"), K, PADDING])
    .with_outputs(&[Arg::typed("diagonal", "T")])
    .with_attrs(ATTRS);

pub(super) static SET_DIAG: OpDef = OpDef::new("MatrixSetDiagV3", set_shape, set_diagonals)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("diagonal", "T"), K])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(ATTRS);

/// The diagonals from `low` to `high`. The main one is 0, and those above it are positive.
#[derive(Clone, Copy)]
struct Band {
    low: i64,
    high: i64,
}

impl Band {
    fn of(k: &Tensor) -> Result<Self> {
        match k.to_indices()?[..] {
            [only] => Ok(Self { low: only, high: only }),
            [low, high] if low <= high => Ok(Self { low, high }),
            _ => Err(invalid!("`k` must be one diagonal, or a lower and an upper one, not {k:?}")),
        }
    }

    /// The axis that numbers the diagonals, which a single one lacks.
    fn axis(self) -> Option<Dim> {
        (self.low < self.high).then_some(Some((self.high - self.low + 1) as usize))
    }

    /// The rows and columns that the longest diagonal misses.
    fn margins(self) -> [usize; 2] {
        [self.high.min(0), self.low.max(0)].map(|margin| margin.unsigned_abs() as usize)
    }

    fn longest(self, [rows, columns]: [usize; 2]) -> usize {
        let [top, left] = self.margins();
        rows.saturating_sub(top).min(columns.saturating_sub(left))
    }

    /// Each element's position among one matrix's packed diagonals, and in the matrix.
    fn places(self, align: &str, [rows, columns]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
        let longest = self.longest([rows, columns]);
        (self.low..=self.high).rev().enumerate().flat_map(move |(number, k)| {
            let one = Self { low: k, high: k };
            let ([top, left], length) = (one.margins(), one.longest([rows, columns]));
            let is_left = (k >= 0 && align.starts_with("LEFT")) || (k <= 0 && align.ends_with("LEFT"));
            let start = number * longest + if is_left { 0 } else { longest - length };
            (0..length).map(move |at| [start + at, (top + at) * columns + left + at])
        })
    }
}

fn matrix_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[4], "padding_value")?;
    let (Some(dims), Some(k)) = (inputs[0].shape.dims(), &inputs[1].value) else { return unranked() };
    let band = Band::of(k)?;
    let (batch, length) = match (dims, band.axis()) {
        ([batch @ .., length], None) => (batch, *length),
        ([batch @ .., count, length], Some(wanted)) if count.is_none() || *count == wanted => {
            (batch, *length)
        }
        _ => return Err(invalid!("shape {} does not hold the diagonals {k:?}", inputs[0].shape)),
    };
    let (Some(length), Some(rows), Some(columns)) = (length, &inputs[2].value, &inputs[3].value) else {
        return Ok(vec![PartialShape::new([batch, &[None; 2]].concat())]);
    };
    let least = band.margins().map(|margin| length.saturating_add(margin));
    let size = match [rows.to_index()?, columns.to_index()?].map(|given| usize::try_from(given).ok()) {
        [None, None] => [least[0].max(least[1]); 2],
        [rows, columns] => [rows.unwrap_or(least[0]), columns.unwrap_or(least[1])],
    };
    if size[0] < least[0] || size[1] < least[1] || band.longest(size) != length {
        return Err(invalid!("diagonals {k:?} of length {length} do not fit a matrix of {size:?}"));
    }
    Ok(vec![PartialShape::new([batch, &size.map(Some)].concat())])
}

fn part_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[2], "padding_value")?;
    Ok(vec![packed_shape(&inputs[0].shape, &inputs[1])?])
}

fn set_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (wanted, given) = (packed_shape(&inputs[0].shape, &inputs[2])?, &inputs[1].shape);
    wanted.merge(given).map_err(|_| invalid!("`diagonal` must have shape {wanted}, not {given}"))?;
    Ok(vec![inputs[0].shape.clone()])
}

/// The shape of the diagonals `k` of matrices of `shape`.
fn packed_shape(shape: &PartialShape, k: &Spec) -> Result<PartialShape> {
    let (Some(dims), Some(k)) = (shape.dims(), &k.value) else { return Ok(PartialShape::unknown()) };
    let band = Band::of(k)?;
    let &[ref batch @ .., rows, columns] = dims else {
        return Err(invalid!("shape {shape} is not that of a matrix"));
    };
    let is_past = |k: i64, length: Dim| k > 0 && length.is_some_and(|length| k as usize >= length);
    if is_past(-band.low, rows) || is_past(band.high, columns) {
        return Err(invalid!("the diagonals {k:?} are outside {shape}"));
    }
    let length = rows.zip(columns).map(|(rows, columns)| band.longest([rows, columns]));
    Ok(PartialShape::new(batch.iter().copied().chain(band.axis()).chain([length])))
}

fn padding(value: &Tensor, shape: &Shape) -> Result<Tensor> {
    dispatch!(any value.dtype(), T => Tensor::new(shape.clone(), filled(shape, value.to_scalar::<T>()?)?))
}

/// Copies the band that input 1 names, of each matrix of input 0, into `output`.
fn copy(attrs: &Attrs, inputs: &[&Tensor], mut output: Tensor, unpacks: bool) -> Result<Outputs<Tensor>> {
    let (x, band, align) = (inputs[0], Band::of(inputs[1])?, attrs.string("align")?);
    let matrices = if unpacks { &output } else { x }.shape().clone();
    let (batch, size) = matrices.dims().split_at(matrices.rank() - 2);
    let count = if x.is_empty() { 0 } else { batch.iter().product() };
    dispatch!(any x.dtype(), T => {
        let out = output.make_mut::<T>()?;
        let (values, width) = (x.as_slice::<T>()?, out.len());
        for matrix in 0..count {
            let (source, target) = (&values[x.len() / count * matrix..], &mut out[width / count * matrix..]);
            for place in band.places(align, [size[0], size[1]]) {
                target[place[usize::from(unpacks)]].clone_from(&source[place[usize::from(!unpacks)]]);
            }
        }
        Ok([output].into())
    })
}

fn to_matrices(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    copy(attrs, inputs, padding(inputs[4], &planned(matrix_shape, attrs, inputs)?)?, true)
}

fn to_diagonals(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    copy(attrs, inputs, padding(inputs[2], &planned(part_shape, attrs, inputs)?)?, false)
}

fn set_diagonals(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    planned(set_shape, attrs, inputs)?;
    copy(attrs, &inputs[1..], inputs[0].clone(), true)
}
