//! `Cumsum` and `Cumprod`.

use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, Backward, KernelFn, OpDef, Outputs, same_shape};
use crate::tensor::{Number, Primitive, Wide, dispatch, filled};
use crate::{Context, DType, Handle, Result, Tensor};

pub(super) static CUMSUM: OpDef = cumulative("Cumsum", |attrs, inputs| kernel(attrs, inputs, false))
    .with_gradient(|cx, op| op.each(|_| sum_backwards(cx, op, op.dy()?).map(Some)));

/// As in TensorFlow, the gradient of an element that is zero is taken to be zero.
pub(super) static CUMPROD: OpDef = cumulative("Cumprod", |attrs, inputs| kernel(attrs, inputs, true))
    .with_gradient(|cx, op| {
        op.each(|_| {
            let sums = sum_backwards(cx, op, &cx.mul(&op.outputs[0], op.dy()?)?)?;
            cx.op("DivNoNan", &[&sums, &op.inputs[0]]).map(Some)
        })
    });

const fn cumulative(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("x", "T"), Arg::typed("axis", "Tidx")];
    const OUTPUTS: &[Arg] = &[Arg::typed("out", "T")];
    const ATTRS: &[AttrDef] = &[
        AttrDef::flag("exclusive"),
        AttrDef::flag("reverse"),
        AttrDef::dtype("T", DType::NUMBERS),
        AttrDef::index("Tidx"),
    ];
    OpDef::new(name, same_shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

fn sum_backwards(cx: &Context, op: &Backward<'_>, x: &Handle) -> Result<Handle> {
    let attrs = Attrs::new()
        .with("exclusive", op.attrs.bool("exclusive")?)
        .with("reverse", !op.attrs.bool("reverse")?);
    cx.execute_one("Cumsum", &[x, &op.inputs[1]], attrs)
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor], multiply: bool) -> Result<Outputs<Tensor>> {
    let axis = super::single_axis(inputs[1], inputs[0].shape().rank())?;
    Ok([dispatch!(number inputs[0].dtype(), T => scan::<T>(attrs, inputs[0], axis, multiply))?].into())
}

fn scan<T: Number>(attrs: &Attrs, input: &Tensor, axis: usize, multiply: bool) -> Result<Tensor> {
    let (exclusive, reverse) = (attrs.bool("exclusive")?, attrs.bool("reverse")?);
    let (x, dims) = (input.as_slice::<T>()?, input.shape().dims());
    let (length, width) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
    let identity = T::Wide::from_u64(multiply.into());
    let mut out = filled(input.shape(), T::default())?;
    in_parallel(&mut out, length * width, 2, |offset, out| {
        let mut totals = vec![identity; width];
        for (x, out) in x[offset..].chunks_exact(length * width).zip(out.chunks_exact_mut(length * width)) {
            totals.fill(identity);
            for step in 0..length {
                let start = width * if reverse { length - 1 - step } else { step };
                for ((total, x), out) in totals.iter_mut().zip(&x[start..]).zip(&mut out[start..]) {
                    let next = if multiply { total.times(x.cast()) } else { total.plus(x.cast()) };
                    *out = if exclusive { *total } else { next }.cast();
                    *total = next;
                }
            }
        }
    });
    Tensor::new(input.shape().clone(), out)
}
