//! A convolution or product with constant weights, which can take over the work of the node after it.

use super::sweep::Sweep;
use crate::Tensor;
use crate::graph::{NodeId, Output};
use crate::op::Attrs;

/// Each plain op, its fused form, and the rank of its result.
const KINDS: [(&str, &str, usize); 3] = [
    ("Conv2D", "_FusedConv2D", 4),
    ("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative", 4),
    ("MatMul", "_FusedMatMul", 2),
];

/// A copy of a node's parameters. Channels are the last axis of its result, and vary fastest in its weights.
pub(super) struct Layer {
    id: NodeId,
    fused_op: &'static str,
    pub(super) rank: usize,
    weights: Tensor,
    is_scaled: bool,
    bias: Vec<f32>,
    pub(super) activation: Option<String>,
}

impl Layer {
    /// The layer that makes `input` for `user` alone, if it has no activation yet.
    pub(super) fn before(sweep: &Sweep<'_>, user: NodeId, input: Output) -> Option<Self> {
        let (node, user) = (sweep.node(input.node), sweep.node(user));
        let &(plain_op, fused_op, rank) = KINDS.iter().find(|kind| node.op == kind.0 || node.op == kind.1)?;
        let is_private = input.index == 0 && sweep.facts(input.node).uses == 1 && user.control.is_empty();
        let is_first = |attrs: &Attrs| attrs.string("data_format").is_ok_and(|format| format != "NHWC");
        let is_transposed = node.attrs.bool("transpose_b").unwrap_or(false);
        if !is_private || is_transposed || is_first(&node.attrs) || is_first(&user.attrs) {
            return None;
        }
        let weights = sweep.constant(*node.inputs.get(1)?)?.clone();
        weights
            .as_slice::<f32>()
            .ok()
            .filter(|values| !values.is_empty() && weights.shape().rank() == rank)?;
        let channel_axes = if plain_op == "DepthwiseConv2dNative" { 2 } else { 1 };
        let channels = weights.shape().dims()[rank - channel_axes..].iter().product();
        let bias = match (node.op == plain_op, node.inputs(), node.attrs.strings("fused_ops")) {
            // Adding this zero changes nothing, not even the sign of another.
            (true, [_, _], _) => vec![-0.0; channels],
            (false, &[_, _, bias], Ok([only])) if only == "BiasAdd" => {
                sweep.constant(bias)?.as_slice().ok()?.to_vec()
            }
            _ => return None,
        };
        let layer =
            Self { id: input.node, fused_op, rank, weights, is_scaled: false, bias, activation: None };
        (layer.bias.len() == channels).then_some(layer)
    }

    /// The layer that makes one input of a binary op, that input's position, and the other's value by channel.
    pub(super) fn beside_constant(sweep: &Sweep<'_>, user: NodeId) -> Option<(Self, usize, Vec<f32>)> {
        let inputs = <[Output; 2]>::try_from(sweep.node(user).inputs()).ok()?;
        let side = usize::from(sweep.constant(inputs[0]).is_some());
        let (constant, layer) = (sweep.constant(inputs[1 - side])?, Self::before(sweep, user, inputs[side])?);
        let (dims, values) = (constant.shape().dims(), constant.as_slice::<f32>().ok()?);
        if sweep.node(user).op == "BiasAdd" && (side != 0 || dims != [layer.channels()])
            || dims.len() > layer.rank
        {
            return None;
        }
        let values = match *values {
            [value] => vec![value; layer.channels()],
            _ if values.len() == layer.channels() && dims.last() == Some(&values.len()) => values.to_vec(),
            _ => return None,
        };
        Some((layer, side, values))
    }

    pub(super) fn channels(&self) -> usize {
        self.bias.len()
    }

    /// Multiplies each channel, unless that leaves a weight that is not finite.
    pub(super) fn scale(&mut self, factors: &[f32]) -> Option<()> {
        let weights = self.weights.make_mut::<f32>().ok()?;
        for row in weights.chunks_exact_mut(factors.len()).chain([&mut self.bias[..]]) {
            row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
        self.is_scaled = true;
        weights.iter().fold(true, |all, weight| all & weight.is_finite()).then_some(())
    }

    pub(super) fn shift(&mut self, terms: impl IntoIterator<Item = f32>) {
        self.bias.iter_mut().zip(terms).for_each(|(bias, term)| *bias += term);
    }

    /// Writes the layer back as a fused node, which takes the place of `user`.
    pub(super) fn replace(self, sweep: &mut Sweep<'_>, user: NodeId) -> Option<()> {
        let (id, op) = (self.id, sweep.ops.get(self.fused_op).ok()?);
        let bias = sweep.add_constant(id, "bias", Tensor::vector(self.bias))?;
        if self.is_scaled {
            sweep.node_mut(id).inputs[1] = sweep.add_constant(id, "weights", self.weights)?;
        }
        let node = sweep.node_mut(id);
        let steps: Vec<_> = ["BiasAdd".to_owned()].into_iter().chain(self.activation).collect();
        let kept = node.attrs.iter().filter_map(|(name, value)| {
            op.attrs().iter().find(|def| def.name == name).map(|def| (def.name, value.clone()))
        });
        let attrs = kept.fold(Attrs::new(), |attrs, (name, value)| attrs.with(name, value));
        node.attrs = attrs.with("num_args", 1_i64).with("fused_ops", steps);
        node.op = self.fused_op.to_owned();
        node.inputs = vec![node.inputs[0], node.inputs[1], bias];
        sweep.absorb(user, id);
        Some(())
    }
}
