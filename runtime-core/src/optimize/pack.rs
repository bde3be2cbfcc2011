//! Transposes a product's constant weights ahead of time, so that they lie as the fused kernel takes them.

use foldhash::HashMap;

use super::sweep::Sweep;
use crate::Tensor;
use crate::op::Attrs;

/// Larger weights are multiplied as they lie. A copy would cost more in memory than it saves in time.
const MAX_BYTES: usize = 16 << 20;

/// Makes a `Transpose` of large weights a flag of the product. This comes before constants are folded, which
/// would copy the weights.
pub(super) fn absorb_transposes(sweep: &mut Sweep<'_>) {
    sweep.each(|sweep, id| {
        let (flag, &[_, right]) = (
            match sweep.node(id).op() {
                "MatMul" => "transpose_b",
                "BatchMatMulV2" => "adj_y",
                _ => return None,
            },
            sweep.node(id).inputs(),
        ) else {
            return None;
        };
        let transpose = sweep.node(right.node);
        let ("Transpose", &[weights, order], []) = (transpose.op(), transpose.inputs(), transpose.control())
        else {
            return None;
        };
        // `adj_y` would also conjugate complex numbers.
        let is_large = sweep
            .constant(weights)
            .is_some_and(|weights| weights.nbytes() > MAX_BYTES && weights.dtype().is_float());
        if is_large && *sweep.constant(order)?.to_indices().ok()? == [1, 0] {
            let was_transposed = sweep.node(id).attrs.bool(flag).unwrap_or(false);
            sweep.node_mut(id).inputs[1] = weights;
            sweep.set(id, flag, !was_transposed);
        }
        Some(())
    });
}

pub(super) fn run(sweep: &mut Sweep<'_>) {
    // A variable that is read twice becomes two constants of one buffer.
    let address = |weights: &Tensor| weights.as_slice::<f32>().ok().map(<[_]>::as_ptr);
    let mut readers = HashMap::default();
    for (id, _) in sweep.item.graph.nodes() {
        if let Some(address) = sweep.constant(id.output(0)).and_then(address) {
            *readers.entry(address).or_insert(0) += sweep.facts(id).uses;
        }
    }
    sweep.each(|sweep, id| {
        let node = sweep.node(id);
        let ("MatMul", &[_, weights], Ok(true)) = (node.op(), node.inputs(), node.attrs.bool("transpose_b"))
        else {
            return None;
        };
        // Shared weights would be held twice.
        let weights = sweep
            .constant(weights)
            .filter(|value| address(value).is_some_and(|address| readers.get(&address) == Some(&1)))?;
        let weights = Some(weights).filter(|weights| weights.nbytes() <= MAX_BYTES)?;
        let (transpose, order) = (sweep.ops.get("Transpose").ok()?, Tensor::vector([1_i32, 0]));
        let attrs = transpose.bind(&[weights.dtype(), order.dtype()], Attrs::new()).ok()?;
        let packed = transpose.compute(&attrs, &[weights, &order]).ok()?.pop()?;
        sweep.node_mut(id).inputs[1] = sweep.add_constant(id, "packed", packed)?;
        sweep.set(id, "transpose_b", false);
        Some(())
    });
}
