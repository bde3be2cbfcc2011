//! `Softmax` and `LogSoftmax`, along the last axis.

use tensorweir_kernels::math;

use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, OpDef, Outputs, same_shape};
use crate::tensor::{Primitive, Real, dispatch, overwritable};
use crate::{Axes, Context, DType, Handle, Result, Tensor};

pub(super) static SOFTMAX: OpDef = OpDef::new("Softmax", same_shape, |_, inputs| kernel(inputs, false))
    .with_inputs(&[Arg::typed("logits", "T")])
    .with_outputs(&[Arg::typed("softmax", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS)])
    .with_gradient(|cx, op| op.each(|_| backward(cx, &op.outputs[0], op.dy()?).map(Some)));

pub(super) static LOG_SOFTMAX: OpDef = OpDef::new("LogSoftmax", same_shape, |_, inputs| kernel(inputs, true))
    .with_inputs(&[Arg::typed("logits", "T")])
    .with_outputs(&[Arg::typed("logsoftmax", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS)])
    .with_gradient(|cx, op| {
        let (y, dy) = (&op.outputs[0], op.dy()?);
        op.each(|_| cx.sub(dy, cx.mul(cx.sum(dy, Axes::keep(-1))?, cx.exp(y)?)?).map(Some))
    });

/// The gradient of the logits, given their softmax and its gradient.
pub(super) fn backward(cx: &Context, softmax: &Handle, dy: &Handle) -> Result<Handle> {
    cx.mul(cx.sub(dy, cx.sum(cx.mul(dy, softmax)?, Axes::keep(-1))?)?, softmax)
}

fn kernel(inputs: &[&Tensor], log: bool) -> Result<Outputs<Tensor>> {
    through_f32(inputs, |inputs| {
        Ok([dispatch!(real inputs[0].dtype(), T => rows::<T>(inputs[0], log))?].into())
    })
}

fn rows<T: Real>(logits: &Tensor, log: bool) -> Result<Tensor> {
    let &classes = logits.shape().dims().last().ok_or_else(|| invalid!("the logits must not be a scalar"))?;
    let (values, mut out) = (logits.as_slice::<T>()?, overwritable(logits.shape())?);
    in_parallel(
        &mut out,
        classes,
        8,
        #[inline(always)]
        |offset, part| {
            for (y, x) in part.chunks_exact_mut(classes).zip(values[offset..].chunks_exact(classes)) {
                let normalizer = softmax(x, y);
                if log {
                    y.iter_mut().zip(x).for_each(|(y, &x)| *y = -normalizer.surprise(x));
                }
            }
        },
    );
    Tensor::new(logits.shape().clone(), out)
}

/// What a row's exponentials were divided by, in two parts so that large logits lose no digits.
#[derive(Clone, Copy)]
pub(super) struct Normalizer<T> {
    max: T,
    log_sum: T,
}

impl<T: Real> Normalizer<T> {
    /// Minus the logarithm of the probability of one of the row's logits.
    #[inline(always)]
    pub(super) fn surprise(self, logit: T) -> T {
        self.log_sum - (logit - self.max)
    }
}

/// Writes the softmax of one row.
#[inline(always)]
pub(super) fn softmax<T: Real>(logits: &[T], out: &mut [T]) -> Normalizer<T> {
    let max = fold(logits, T::LOWEST, |a, b| if b > a { b } else { a });
    for (y, &x) in out.iter_mut().zip(logits) {
        *y = if T::DTYPE == DType::F32 {
            math::exp_of_negative((x - max).cast()).cast()
        } else {
            (x - max).exp()
        };
    }
    let sum = fold(out, T::zero(), |a, b| a + b);
    let scale = sum.recip();
    out.iter_mut().for_each(|y| *y *= scale);
    Normalizer { max, log_sum: sum.ln() }
}

/// Folds in independent lanes, which the compiler may not do with floats by itself.
#[inline(always)]
fn fold<T: Real>(values: &[T], identity: T, combine: impl Fn(T, T) -> T + Copy) -> T {
    let (blocks, rest) = values.as_chunks::<16>();
    let tail = rest.iter().copied().fold(identity, combine);
    if blocks.is_empty() {
        return tail;
    }
    let mut lanes = [identity; 16];
    for block in blocks {
        lanes.iter_mut().zip(block).for_each(|(lane, &value)| *lane = combine(*lane, value));
    }
    lanes.into_iter().fold(tail, combine)
}
