//! Makes a bias and an activation part of a convolution or product.

use super::layer::Layer;
use super::sweep::Sweep;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    sweep.each(|sweep, id| {
        let layer = match (sweep.node(id).op(), sweep.node(id).inputs()) {
            ("BiasAdd" | "Add" | "AddV2", _) => {
                let (mut layer, _, bias) = Layer::beside_constant(sweep, id)?;
                layer.shift(bias);
                layer
            }
            (activation @ ("Relu" | "Relu6"), &[input]) => {
                let mut layer = Layer::before(sweep, id, input)?;
                layer.activation = Some(activation.to_owned());
                layer
            }
            _ => return None,
        };
        layer.replace(sweep, id)
    });
}
