//! The ops that a parallel device carries out itself. No CPU device can, so they are in no registry.

use super::{all_reduce, pack, unpack};
use crate::device::Device;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec, same_shape};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) const PACK: &str = "TPUReplicatedInput";
pub(super) const UNPACK: &str = "TPUReplicatedOutput";
pub(super) const ALL_REDUCE: &str = "AllReduce";

static OPS: [OpDef; 3] = [
    OpDef::new(PACK, |_, _| Ok(vec![PartialShape::unknown()]), refuse)
        .with_inputs(&[Arg::several("inputs", "N", "T")])
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs(&[AttrDef::int("N"), AttrDef::dtype("T", DType::ALL)])
        .with_gradient(pack_gradient),
    OpDef::new(UNPACK, unpacked_shapes, refuse)
        .with_inputs(&[Arg::typed("input", "T")])
        .with_outputs(&[Arg::several("outputs", "num_replicas", "T")])
        .with_attrs(&[AttrDef::int("num_replicas"), AttrDef::dtype("T", DType::ALL)])
        .with_gradient(unpack_gradient),
    OpDef::new(ALL_REDUCE, same_shape, refuse)
        .with_inputs(&[Arg::typed("input", "T")])
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs(&[AttrDef::dtype("T", DType::NUMBERS)])
        .with_gradient(|cx, run| Ok(vec![Some(all_reduce(cx, device(run.outputs)?, run.dy()?)?)])),
];

pub(crate) fn op(name: &str) -> Option<&'static OpDef> {
    OPS.iter().find(|op| op.name() == name)
}

fn refuse(_: &Attrs, _: &[&Tensor]) -> Result<Outputs<Tensor>> {
    Err(invalid!("it runs only on a parallel device"))
}

fn unpacked_shapes(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(OPS[1].output_types(attrs)?.iter().map(|_| inputs[0].shape.clone()).collect())
}

fn device(values: &[Handle]) -> Result<&Device> {
    values.first().and_then(Handle::custom_device).ok_or_else(|| invalid!("the op ran on no parallel device"))
}

fn pack_gradient(cx: &Context, run: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (dy, count) = (run.dy()?, run.inputs.len());
    let parts = match dy.custom_device() {
        Some(device) => unpack(cx, device, dy, count)?,
        None => vec![dy.clone(); count],
    };
    Ok(parts.into_iter().map(Some).collect())
}

fn unpack_gradient(cx: &Context, run: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (device, _unplaced) = (device(run.inputs)?, cx.unplaced());
    let part = |index: usize| match &run.gradients[index] {
        // Inside the device's scope, even the gradients of plain values were computed on every device.
        Some(dy) if dy.custom_device() == Some(device) => {
            Ok(unpack(cx, device, dy, run.outputs.len())?.swap_remove(index))
        }
        Some(dy) => Ok(dy.clone()),
        None => cx.zeros_like(&run.outputs[index]),
    };
    let parts: Vec<_> = (0..run.outputs.len()).map(part).collect::<Result<_>>()?;
    Ok(vec![Some(pack(cx, device, &parts.iter().collect::<Vec<_>>())?)])
}
