//! `ArgMax` and `ArgMin`. The first of equal elements wins, and NaN never does.

use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::ops::cast::cast;
use crate::tensor::{Number, axis, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static ARG_MAX: OpDef = search("ArgMax", |attrs, inputs| kernel(attrs, inputs, true));
pub(super) static ARG_MIN: OpDef = search("ArgMin", |attrs, inputs| kernel(attrs, inputs, false));

const fn search(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("input", "T"), Arg::typed("dimension", "Tidx")];
    const OUTPUTS: &[Arg] = &[Arg::typed("output", "output_type")];
    const ATTRS: &[AttrDef] = &[
        AttrDef::dtype("T", DType::PRIMITIVES),
        AttrDef::index("Tidx"),
        AttrDef::index("output_type").or(|| DType::I64.into()),
    ];
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

fn without<D: Copy>(dims: &[D], axis: usize) -> impl Iterator<Item = D> {
    dims[..axis].iter().chain(&dims[axis + 1..]).copied()
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![match (inputs[0].shape.dims(), &inputs[1].value) {
        (Some(dims), Some(index)) => PartialShape::new(without(dims, super::single_axis(index, dims.len())?)),
        (Some(dims), None) => PartialShape::of_rank(axis(-1, dims.len())?),
        (None, _) => PartialShape::unknown(),
    }])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor], greatest: bool) -> Result<Outputs<Tensor>> {
    let x = if inputs[0].dtype() == DType::Bool { &cast(inputs[0], DType::U8)? } else { inputs[0] };
    let dims = x.shape().dims();
    let axis = super::single_axis(inputs[1], dims.len())?;
    if dims[axis] == 0 {
        return Err(invalid!("axis {axis} of shape {} is empty", x.shape()));
    }
    let shape: Shape = without(dims, axis).collect();
    let (mut out, stride) = (filled(&shape, 0_i64)?, dims[axis + 1..].iter().product());
    dispatch!(number x.dtype(), T => x.as_slice::<T>().map(|x| find(x, dims[axis], stride, greatest, &mut out)))?;
    Ok([cast(&Tensor::new(shape, out)?, attrs.dtype("output_type")?)?].into())
}

fn find<T: Number>(x: &[T], length: usize, stride: usize, greatest: bool, out: &mut [i64]) {
    in_parallel(out, 1, length, |offset, out| {
        for (at, out) in (offset..).zip(out) {
            let line = x[at / stride * length * stride + at % stride..].iter().step_by(stride).take(length);
            let mut best = if greatest { T::LOWEST } else { T::HIGHEST };
            for (index, &value) in (0..).zip(line) {
                let wins = if greatest { value > best } else { value < best };
                if wins {
                    (best, *out) = (value, index);
                }
            }
        }
    });
}
