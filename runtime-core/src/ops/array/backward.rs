//! What the gradients of these ops share. It all works on shapes that are only known at run time.

use crate::op::Backward;
use crate::{Context, DType, Handle, Result, Tensor};

/// The gradient of an op that is differentiable in its first input only.
pub(super) fn first(
    op: &Backward<'_>,
    dx: impl Fn(&Handle) -> Result<Handle>,
) -> Result<Vec<Option<Handle>>> {
    op.each(|input| (input == 0).then(|| dx(op.dy()?)).transpose())
}

/// An `int64` scalar.
pub(super) fn whole(value: i64) -> Handle {
    Tensor::scalar(value).into()
}

/// The rank, as an `int64` scalar.
pub(super) fn rank_of(cx: &Context, x: &Handle) -> Result<Handle> {
    match x.shape().rank() {
        Some(rank) => Ok(whole(rank as i64)),
        None => cx.cast(&cx.op("Rank", &[x])?, DType::I64),
    }
}

/// The shape of `x`, in the type of `indices`.
pub(super) fn like(cx: &Context, x: &Handle, indices: &Handle) -> Result<Handle> {
    cx.cast(&cx.shape(x)?, indices.dtype())
}

/// The gradient of an op that picks slices of `x`, whose leading axes are `dims`.
///
/// Running `pick` on the slices' own numbers tells which of them each part of `dy` belongs to.
pub(super) fn sum_into(
    cx: &Context,
    x: &Handle,
    dims: &Handle,
    dy: &Handle,
    pick: impl Fn(&Handle) -> Result<Handle>,
) -> Result<Handle> {
    let count = cx.op("Prod", &[dims, &whole(0)])?;
    let numbers = cx.op("Range", &[&whole(0), &count, &whole(1)])?;
    let picked = pick(&cx.op("Reshape", &[&numbers, dims])?)?;
    cx.reshape_like(&cx.op("UnsortedSegmentSum", &[dy, &picked, &count])?, x)
}
