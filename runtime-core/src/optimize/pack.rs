//! Transposes a product's constant weights ahead of time, so that they lie as the fused kernel takes them.

use super::sweep::{Readers, Sweep};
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
    let readers = Readers::count(sweep);
    sweep.each(|sweep, id| {
        let node = sweep.node(id);
        let ("MatMul", &[_, weights], Ok(true)) = (node.op(), node.inputs(), node.attrs.bool("transpose_b"))
        else {
            return None;
        };
        let weights =
            sweep.constant(weights).filter(|value| !readers.share(value) && value.nbytes() <= MAX_BYTES)?;
        weights.as_slice::<f32>().ok()?;
        let (transpose, order) = (sweep.ops.get("Transpose").ok()?, Tensor::vector([1_i32, 0]));
        let attrs = transpose.bind(&[weights.dtype(), order.dtype()], Attrs::new()).ok()?;
        let packed = transpose.compute(&attrs, &[weights, &order]).ok()?.pop()?;
        sweep.node_mut(id).inputs[1] = sweep.add_constant(id, "packed", packed)?;
        sweep.set(id, "transpose_b", false);
        Some(())
    });
}
