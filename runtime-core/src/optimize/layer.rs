//! A convolution or product with constant weights, which can take over the work of the node after it.

use super::sweep::{Readers, Sweep};
use crate::Tensor;
use crate::graph::{Node, NodeId, Output};
use crate::op::Attrs;

pub(super) const CONV: &str = "_FusedConv2D";
pub(super) const DEPTHWISE: &str = "_FusedDepthwiseConv2dNative";
pub(super) const DENSE: &str = "_FusedMatMul";

/// A copy of a node's parameters. Channels are the last axes of its result, and vary fastest in its weights.
pub(super) struct Layer {
    id: NodeId,
    form: Form,
    weights: Tensor,
    is_scaled: bool,
    bias: Vec<f32>,
}

/// Which fused op a node can be.
#[derive(Clone, Copy)]
enum Form {
    Conv,
    Depthwise,
    /// The last `axes` axes of an input of that `rank` are summed over. A rank of 0 is any from 2 on.
    Dense {
        axes: usize,
        rank: usize,
    },
}

impl Form {
    fn of(node: &Node, weights: &Tensor) -> Option<Self> {
        let is_set = |flag| node.attrs.bool(flag).unwrap_or(false);
        let number = |name| usize::try_from(node.attrs.int(name).ok()?).ok();
        let form = match (node.op(), weights.shape().rank()) {
            ("Conv2D" | CONV, 4) => Self::Conv,
            ("DepthwiseConv2dNative" | DEPTHWISE, 4) => Self::Depthwise,
            ("MatMul", 2) if !is_set("transpose_a") && !is_set("transpose_b") => {
                Self::Dense { axes: 1, rank: 2 }
            }
            ("BatchMatMulV2", 2) if !is_set("adj_x") && !is_set("adj_y") => Self::Dense { axes: 1, rank: 0 },
            ("Einsum", rank) => Self::of_equation(node.attrs.string("equation").ok()?, rank)?,
            (DENSE, all) => Self::Dense {
                axes: number("axes").filter(|&axes| axes < all)?,
                rank: number("rank").filter(|&rank| rank <= 32)?,
            },
            _ => return None,
        };
        has_channels_last(node).then_some(form)
    }

    /// An equation such as `abc,cde->abde`, whose weights have that rank.
    fn of_equation(equation: &str, weights_rank: usize) -> Option<Self> {
        let (operands, result) = equation.split_once("->")?;
        let (input, weights) =
            operands.split_once(',').filter(|(_, weights)| weights.len() == weights_rank)?;
        let axes = weights.chars().take_while(|&label| input.contains(label)).count();
        let (summed, channels) = weights.split_at_checked(axes)?;
        let outer =
            input.strip_suffix(summed).filter(|&outer| result.strip_suffix(channels) == Some(outer))?;
        let labels = [outer, weights].concat();
        let is_plain = labels
            .char_indices()
            .all(|(at, label)| label.is_ascii_alphabetic() && !labels[..at].contains(label));
        (is_plain && axes > 0 && !channels.is_empty()).then_some(Self::Dense { axes, rank: input.len() })
    }
}

pub(super) fn has_channels_last(node: &Node) -> bool {
    node.attrs.string("data_format").map_or(true, |format| format == "NHWC")
}

impl Layer {
    /// The node as a layer, if it does no more than add a bias to its sums.
    pub(super) fn of(sweep: &Sweep<'_>, id: NodeId) -> Option<Self> {
        let node = sweep.node(id);
        let weights = sweep.constant(*node.inputs.get(1)?)?;
        weights.as_slice::<f32>().ok().filter(|values| !values.is_empty())?;
        let mut layer = Self {
            id,
            form: Form::of(node, weights)?,
            weights: weights.clone(),
            is_scaled: false,
            bias: Vec::new(),
        };
        let channels = layer.channel_dims().iter().product();
        let is_activated = node.attrs.strings("activation").is_ok_and(|steps| !steps.is_empty());
        layer.bias = match (node.inputs(), node.attrs.strings("fused_ops")) {
            // Adding this zero changes nothing, not even the sign of another.
            ([_, _], Err(_)) => vec![-0.0; channels],
            (&[_, _, bias], Ok([only])) if only == "BiasAdd" && !is_activated => {
                sweep.constant(bias)?.as_slice().ok()?.to_vec()
            }
            _ => return None,
        };
        (layer.bias.len() == channels).then_some(layer)
    }

    /// The layer that makes `input` for `user` alone.
    pub(super) fn before(sweep: &Sweep<'_>, user: NodeId, input: Output) -> Option<Self> {
        let can_absorb = sweep.is_private(input, user) && has_channels_last(sweep.node(user));
        can_absorb.then(|| Self::of(sweep, input.node))?
    }

    pub(super) fn is_convolution(&self) -> bool {
        !matches!(self.form, Form::Dense { .. })
    }

    fn channel_dims(&self) -> Vec<usize> {
        let dims = self.weights.shape().dims();
        match self.form {
            Form::Conv => vec![dims[3]],
            Form::Depthwise => vec![dims[2] * dims[3]],
            Form::Dense { axes, .. } => dims[axes..].to_vec(),
        }
    }

    /// The least rank that its result can have.
    fn rank(&self) -> usize {
        match self.form {
            Form::Dense { rank: 0, .. } => 2,
            Form::Dense { axes, rank } => rank.saturating_sub(axes) + self.weights.shape().rank() - axes,
            _ => 4,
        }
    }

    /// The layer that makes one input of a binary op, that input's position, and the other's value by channel.
    pub(super) fn beside_constant(sweep: &Sweep<'_>, user: NodeId) -> Option<(Self, usize, Vec<f32>)> {
        let inputs = <[Output; 2]>::try_from(sweep.node(user).inputs()).ok()?;
        let side = usize::from(sweep.constant(inputs[0]).is_some());
        let (constant, layer) = (sweep.constant(inputs[1 - side])?, Self::before(sweep, user, inputs[side])?);
        let (dims, values) = (constant.shape().dims(), constant.as_slice::<f32>().ok()?);
        let channels = layer.channel_dims();
        if sweep.node(user).op == "BiasAdd" && (side != 0 || dims != channels) || dims.len() > layer.rank() {
            return None;
        }
        let values = match *values {
            [value] => vec![value; layer.channels()],
            _ if values.len() == layer.channels() && dims.ends_with(&channels) => values.to_vec(),
            _ => return None,
        };
        Some((layer, side, values))
    }

    pub(super) fn channels(&self) -> usize {
        self.bias.len()
    }

    /// Multiplies each channel, unless the weights are shared, or that leaves one that is not finite.
    pub(super) fn scale(&mut self, factors: &[f32], readers: &Readers) -> Option<()> {
        if readers.share(&self.weights) {
            return None;
        }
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
        let id = self.id;
        self.write(sweep)?;
        sweep.absorb(user, id);
        Some(())
    }

    /// Makes the node a fused one.
    pub(super) fn write(self, sweep: &mut Sweep<'_>) -> Option<()> {
        let (fused_op, attrs) = match self.form {
            Form::Conv => (CONV, Attrs::new()),
            Form::Depthwise => (DEPTHWISE, Attrs::new()),
            Form::Dense { axes, rank } => {
                (DENSE, Attrs::new().with("axes", axes as i64).with("rank", rank as i64))
            }
        };
        let (id, op) = (self.id, sweep.ops.get(fused_op).ok()?);
        let bias = sweep.add_constant(id, "bias", Tensor::vector(self.bias))?;
        if self.is_scaled {
            sweep.node_mut(id).inputs[1] = sweep.add_constant(id, "weights", self.weights)?;
        }
        let node = sweep.node_mut(id);
        let kept = node.attrs.iter().filter_map(|(name, value)| {
            op.attrs().iter().find(|def| def.name == name).map(|def| (def.name, value.clone()))
        });
        let attrs = kept.fold(attrs, |attrs, (name, value)| attrs.with(name, value));
        node.attrs = attrs.with("num_args", 1_i64).with("fused_ops", vec!["BiasAdd".to_owned()]);
        node.op = fused_op.to_owned();
        node.inputs = vec![node.inputs[0], node.inputs[1], bias];
        Some(())
    }
}
