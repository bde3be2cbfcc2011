//! Merges nodes that compute the same.

use foldhash::HashMap;

use super::sweep::Sweep;
use crate::op::AttrValue;

/// Larger constants are weights, which are slow to compare and seldom alike.
const MAX_CONSTANT_BYTES: usize = 256;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    let mut known = HashMap::default();
    sweep.each(|sweep, id| {
        let node = sweep.node(id);
        let op = sweep.pure_op(node)?;
        let mut attrs = node
            .attrs
            .iter()
            .map(|(name, value)| Some((name.to_owned(), spelled(value)?)))
            .collect::<Option<Vec<_>>>()?;
        attrs.sort();
        let mut inputs = node.inputs.clone();
        if matches!(op.name(), "AddV2" | "Mul") {
            inputs.sort();
        }
        let first =
            *known.entry((op.name(), inputs, node.control.clone(), node.device.clone(), attrs)).or_insert(id);
        if first != id {
            let count = op.output_types(&node.attrs).map_or(op.outputs().len(), |dtypes| dtypes.len());
            (0..count).for_each(|index| sweep.replace(id.output(index), first.output(index)));
        }
        Some(())
    });
}

/// Text that is the same only for values of the same bits. Equality would take -0.0 for 0.0.
fn spelled(value: &AttrValue) -> Option<String> {
    let AttrValue::Tensor(tensor) = value else { return Some(format!("{value:?}")) };
    let bytes = (tensor.nbytes() <= MAX_CONSTANT_BYTES).then(|| tensor.to_le_bytes().ok())??;
    Some(format!("{} {} {bytes:?}", tensor.dtype(), tensor.shape()))
}
