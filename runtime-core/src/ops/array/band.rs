//! `MatrixBandPart`: zeroes all but some diagonals of each matrix.

use super::backward::first;
use super::known::{ANY, planned, scalar};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::dispatch;
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static MATRIX_BAND_PART: OpDef = OpDef::new("MatrixBandPart", shape, kernel)
    .with_inputs(&[
        Arg::typed("input", "T"),
        Arg::typed("num_lower", "Tindex"),
        Arg::typed("num_upper", "Tindex"),
    ])
    .with_outputs(&[Arg::typed("band", "T")])
    .with_attrs(&[ANY, AttrDef::dtype("Tindex", DType::INDICES).or(|| DType::I64.into())])
    .with_gradient(gradient);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "num_lower")?;
    scalar(&inputs[2], "num_upper")?;
    match &inputs[0].shape {
        shape if shape.rank().is_some_and(|rank| rank < 2) => {
            Err(invalid!("shape {shape} holds no matrices"))
        }
        shape => Ok(vec![shape.clone()]),
    }
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    let [rows, columns] = [2, 1].map(|back| shape.dims()[shape.rank() - back]);
    let (lower, upper) = (inputs[1].to_index()?, inputs[2].to_index()?);
    if lower > rows as i64 || upper > columns as i64 {
        return Err(invalid!("{lower} lower and {upper} upper diagonals are too many for {shape}"));
    }
    // A negative count keeps the whole triangle.
    let (lower, upper) = (lower.try_into().unwrap_or(rows), upper.try_into().unwrap_or(columns));
    let mut out = inputs[0].clone();
    dispatch!(any out.dtype(), T => {
        for (values, row) in out.make_mut::<T>()?.chunks_exact_mut(columns.max(1)).zip((0..rows).cycle()) {
            values[..row.saturating_sub(lower).min(columns)].fill(T::default());
            values[(row + upper + 1).min(columns)..].fill(T::default());
        }
    });
    Ok([out].into())
}

fn gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| cx.op("MatrixBandPart", &[dy, &op.inputs[1], &op.inputs[2]]))
}
