//! Moves a scale and shift of each channel into the weights and bias of the layer before.

use foldhash::HashSet;

use super::layer::Layer;
use super::sweep::{Readers, Sweep};
use crate::graph::NodeId;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    let inputs = sweep.item.graph.nodes.iter().flat_map(|node| &node.inputs);
    let later_outputs = inputs.chain(&sweep.item.fetches).filter(|output| output.index > 0);
    let gives_moments: HashSet<_> = later_outputs.map(|output| output.node).collect();
    let readers = Readers::count(sweep);
    sweep.each(|sweep, id| {
        let layer = match sweep.node(id).op() {
            "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" if !gives_moments.contains(&id) => {
                whole(sweep, id, &readers)
            }
            "Mul" | "RealDiv" | "Sub" | "Add" | "AddV2" | "BiasAdd" => step(sweep, id, &readers),
            _ => None,
        };
        layer?.replace(sweep, id)
    });
}

fn whole(sweep: &Sweep<'_>, id: NodeId, readers: &Readers) -> Option<Layer> {
    let node = sweep.node(id);
    let (&[x, scale, offset, mean, variance], Ok(false)) = (node.inputs(), node.attrs.bool("is_training"))
    else {
        return None;
    };
    let mut layer = Layer::before(sweep, id, x).filter(Layer::is_convolution)?;
    let dims = [layer.channels()];
    let vector =
        |input| sweep.constant(input).filter(|value| value.shape().dims() == dims)?.as_slice::<f32>().ok();
    let epsilon = node.attrs.float("epsilon").unwrap_or(1e-4);
    let factor = |(scale, variance): (&f32, &f32)| scale / (variance + epsilon).sqrt();
    layer.shift(vector(mean)?.iter().map(|mean| -mean));
    layer.scale(&vector(scale)?.iter().zip(vector(variance)?).map(factor).collect::<Vec<_>>(), readers)?;
    layer.shift(vector(offset)?.iter().copied());
    Some(layer)
}

/// One op of a batch norm that is spelled out in arithmetic.
fn step(sweep: &Sweep<'_>, id: NodeId, readers: &Readers) -> Option<Layer> {
    let (mut layer, side, values) = Layer::beside_constant(sweep, id)?;
    match (sweep.node(id).op(), side) {
        ("Mul", _) => layer.scale(&values, readers)?,
        ("RealDiv", 0) => {
            layer.scale(&values.iter().map(|value| value.recip()).collect::<Vec<_>>(), readers)?
        }
        ("Sub", 0) => layer.shift(values.iter().map(|value| -value)),
        ("Add" | "AddV2" | "BiasAdd", _) => layer.shift(values),
        _ => return None,
    }
    Some(layer)
}
