//! The cross entropy of a softmax. The second output is the gradient of each row's loss by its logits.

use super::softmax::{backward, softmax};
use crate::error::invalid;
use crate::kernel::{through_f32, vectorized};
use crate::op::{Arg, AttrDef, Backward, OpDef, Outputs};
use crate::tensor::{Real, allocate, dispatch, filled};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

const OUTPUTS: &[Arg] = &[Arg::typed("loss", "T"), Arg::typed("backprop", "T")];

pub(super) static CROSS_ENTROPY: OpDef = OpDef::new(
    "SoftmaxCrossEntropyWithLogits",
    |_, inputs| shapes(&inputs[0].shape.broadcast(&inputs[1].shape)?),
    |_, inputs| {
        through_f32(inputs, |inputs| dispatch!(real inputs[0].dtype(), T => dense::<T>(inputs[0], inputs[1])))
    },
)
.with_inputs(&[Arg::typed("features", "T"), Arg::typed("labels", "T")])
.with_outputs(OUTPUTS)
.with_attrs(&[AttrDef::dtype("T", DType::FLOATS)])
.with_gradient(dense_gradient);

pub(super) static SPARSE_CROSS_ENTROPY: OpDef = OpDef::new(
    "SparseSoftmaxCrossEntropyWithLogits",
    |_, inputs| sparse_shapes(&inputs[0].shape, &inputs[1].shape),
    |_, inputs| {
        through_f32(
            inputs,
            |inputs| dispatch!(real inputs[0].dtype(), T => sparse::<T>(inputs[0], inputs[1])),
        )
    },
)
.with_inputs(&[Arg::typed("features", "T"), Arg::typed("labels", "Tlabels")])
.with_outputs(OUTPUTS)
.with_attrs(&[
    AttrDef::dtype("T", DType::FLOATS),
    AttrDef::dtype("Tlabels", DType::INDICES).or(|| DType::I64.into()),
])
.with_gradient(|cx, op| op.each(|_| logits_gradient(cx, op)));

fn shapes(logits: &PartialShape) -> Result<Vec<PartialShape>> {
    let dims = logits.with_rank(2)?;
    Ok(vec![PartialShape::new([dims[0]]), PartialShape::new(dims)])
}

fn sparse_shapes(logits: &PartialShape, labels: &PartialShape) -> Result<Vec<PartialShape>> {
    let mut shapes = shapes(logits)?;
    let misfit = |_| invalid!("labels of shape {labels} do not fit logits of shape {logits}");
    shapes[0] = shapes[0].merge(labels).map_err(misfit)?;
    Ok(shapes)
}

/// The values of `x`, stretched to the matrix `shape`.
fn stretched<T: Real>(x: &Tensor, shape: &Shape) -> Result<Tensor> {
    if x.shape() == shape {
        return Ok(x.clone());
    }
    let (values, mut out) = (x.as_slice::<T>()?, allocate::<T>(shape)?);
    let (own, classes) = (x.shape().dims().last().copied().unwrap_or(1), shape.dims()[1]);
    out.extend((0..shape.elements()?).map(|at| values[(at / classes * own + at % own) % values.len()]));
    Tensor::new(shape.clone(), out)
}

fn dense<T: Real>(logits: &Tensor, labels: &Tensor) -> Result<Outputs<Tensor>> {
    let shape = logits.shape().broadcast(labels.shape())?;
    shapes(&(&shape).into())?;
    let (logits, labels) = (stretched::<T>(logits, &shape)?, stretched::<T>(labels, &shape)?);
    let labels = labels.as_slice::<T>()?;
    by_row(&logits, |row, logits: &[T], backprop| {
        let (normalizer, mut loss) = (softmax(logits, backprop), T::zero());
        for ((slope, &logit), &label) in backprop.iter_mut().zip(logits).zip(&labels[row * logits.len()..]) {
            *slope -= label;
            loss += label * normalizer.surprise(logit);
        }
        loss
    })
}

fn sparse<T: Real>(logits: &Tensor, labels: &Tensor) -> Result<Outputs<Tensor>> {
    sparse_shapes(&logits.shape().into(), &labels.shape().into())?;
    let (labels, classes) = (labels.to_indices()?, logits.shape().dims()[1]);
    if classes == 0 {
        return Err(invalid!("logits of shape {} have no classes", logits.shape()));
    }
    if let Some(row) =
        labels.iter().position(|&label| !usize::try_from(label).is_ok_and(|label| label < classes))
    {
        return Err(invalid!("label {} of row {row} is not in [0, {classes})", labels[row]));
    }
    by_row(
        logits,
        #[inline(always)]
        |row, logits: &[T], backprop| {
            let (normalizer, label) = (softmax(logits, backprop), labels[row] as usize);
            backprop[label] -= T::one();
            normalizer.surprise(logits[label])
        },
    )
}

/// `loss` is given a row's index and logits, and writes their gradient.
fn by_row<T: Real>(logits: &Tensor, loss: impl Fn(usize, &[T], &mut [T]) -> T) -> Result<Outputs<Tensor>> {
    let (shape, values) = (logits.shape(), logits.as_slice::<T>()?);
    let (batch, classes) = (Shape::from([shape.dims()[0]]), shape.dims()[1].max(1));
    let (mut losses, mut backprop) = (filled(&batch, T::zero())?, filled(shape, T::zero())?);
    vectorized(
        #[inline(always)]
        || {
            for (row, (logits, out)) in values.chunks(classes).zip(backprop.chunks_mut(classes)).enumerate() {
                losses[row] = loss(row, logits, out);
            }
        },
    );
    Ok([Tensor::new(batch, losses)?, Tensor::new(shape.clone(), backprop)?].into_iter().collect())
}

/// The second output has a gradient when a gradient is itself differentiated.
fn logits_gradient(cx: &Context, op: &Backward<'_>) -> Result<Option<Handle>> {
    let first =
        op.gradients[0].as_ref().map(|dy| cx.mul(cx.expand_dims(dy, -1)?, &op.outputs[1])).transpose()?;
    let Some(dy) = &op.gradients[1] else { return Ok(first) };
    let second = backward(cx, &cx.softmax(&op.inputs[0])?, dy)?;
    first.map_or(Ok(second.clone()), |first| cx.add(first, second)).map(Some)
}

fn dense_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    op.each(|input| {
        let gradient = match (input, &op.gradients[0]) {
            (0, _) => logits_gradient(cx, op)?,
            (_, Some(dy)) => Some(cx.mul(cx.expand_dims(cx.neg(dy)?, -1)?, cx.log_softmax(&op.inputs[0])?)?),
            (_, None) => None,
        };
        gradient.map(|gradient| cx.sum_to(gradient, &op.inputs[input])).transpose()
    })
}
