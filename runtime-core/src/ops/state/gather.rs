//! `ResourceGather`: `GatherV2` on a variable, along the first axis that is not a batch axis.

use std::sync::LazyLock;

use super::{Storage, declared_shape, resource};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, OpRegistry, Outputs, Spec};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static RESOURCE_GATHER: OpDef = OpDef::new("ResourceGather", shape, kernel)
    .with_inputs(&[resource("resource"), Arg::typed("indices", "Tindices")])
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[
        AttrDef::int("batch_dims").or(|| 0_i64.into()),
        AttrDef::flag("validate_indices").or(|| true.into()),
        AttrDef::dtype("dtype", DType::ALL),
        AttrDef::dtype("Tindices", DType::INDICES),
    ])
    .with_gradient(gradient)
    .stateful();

/// The `GatherV2` that does the work, with its bound attributes and its axis.
fn delegate(attrs: &Attrs) -> Result<(&'static OpDef, Attrs, Tensor)> {
    static GATHER: LazyLock<Result<&OpDef>> = LazyLock::new(|| OpRegistry::builtin().get("GatherV2"));
    let (op, batch_dims) = (GATHER.clone()?, attrs.int("batch_dims")?);
    if batch_dims < 0 {
        return Err(invalid!("`batch_dims` is {batch_dims}, but cannot be negative"));
    }
    let dtypes = [attrs.dtype("dtype")?, attrs.dtype("Tindices")?, DType::I64];
    Ok((op, op.bind(&dtypes, Attrs::new().with("batch_dims", batch_dims))?, Tensor::scalar(batch_dims)))
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let params = Spec::new(attrs.dtype("dtype")?, declared_shape(&inputs[0]));
    let (op, attrs, axis) = delegate(attrs)?;
    let outputs = op.infer(&[params, inputs[1].clone(), axis.into()], attrs)?;
    Ok(outputs.into_iter().map(|output| output.shape).collect())
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    // A snapshot would make an update that comes meanwhile copy the whole table; this makes it wait.
    let params = Storage::of(inputs[0])?.lock(attrs.dtype("dtype")?)?;
    let (op, attrs, axis) = delegate(attrs)?;
    op.compute(&attrs, &[&params, inputs[1], &axis])
}

fn gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (gather, attrs, axis) = delegate(op.attrs)?;
    let inputs =
        [cx.read_variable(&op.inputs[0], op.attrs.dtype("dtype")?)?, op.inputs[1].clone(), axis.into()];
    let gradient = gather.gradient().ok_or_else(|| invalid!("{} has no gradient", gather.name()))?;
    let mut gradients = gradient(cx, &Backward::new(&attrs, &inputs, op.outputs, op.gradients))?;
    gradients.truncate(op.inputs.len());
    Ok(gradients)
}
