//! Makes zero padding part of the convolution or the pool that follows.

use super::sweep::Sweep;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    sweep.each(|sweep, id| {
        let node = sweep.node(id);
        let (&[padded, ref others @ ..], Ok("VALID")) = (node.inputs(), node.attrs.string("padding")) else {
            return None;
        };
        let pad = sweep.node(padded.node);
        let ("Pad", &[images, amounts], []) = (pad.op(), pad.inputs(), pad.control()) else { return None };
        let amounts = sweep.constant(amounts).filter(|amounts| amounts.shape().dims() == [4, 2])?;
        let amounts = amounts.to_indices().ok()?.to_vec();
        let channels = if matches!(node.attrs.string("data_format"), Ok("NCHW")) { 2 } else { 6 };
        let is_spatial = [0, 1, channels, channels + 1].iter().all(|&at| amounts[at] == 0);
        let is_valid = amounts.iter().all(|amount| (0..=i32::MAX.into()).contains(amount));
        // A kernel may skip its own padding, so the zeros must make no difference.
        let ignores_zeros = match (node.op(), others) {
            // Zero times infinity would have made NaN.
            ("Conv2D" | "DepthwiseConv2dNative", &[filter]) => {
                sweep.constant(filter)?.as_slice::<f32>().ok()?.iter().all(|weight| weight.is_finite())
            }
            // No value is below zero, and every window has one, even if the image is empty.
            ("MaxPool", []) => {
                let window = <[i64; 4]>::try_from(node.attrs.ints("ksize").ok()?).ok()?;
                let overlaps =
                    amounts.chunks(2).zip(window).all(|(pair, size)| pair[0].saturating_add(pair[1]) < size);
                overlaps
                    && window[channels / 2] == 1
                    && matches!(sweep.node(images.node).op(), "Relu" | "Relu6")
            }
            _ => false,
        };
        if is_spatial && is_valid && ignores_zeros {
            sweep.node_mut(id).inputs[0] = images;
            sweep.set(id, "padding", "EXPLICIT");
            sweep.set(id, "explicit_paddings", amounts);
        }
        Some(())
    });
}
