//! `ExtractImagePatches`.

use super::window::{PADDING, STRIDES, Sliding, spatial};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::tensor::{Element, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static PATCHES: OpDef = OpDef::new("ExtractImagePatches", shape, kernel)
    .with_inputs(&[Arg::typed("images", "T")])
    .with_outputs(&[Arg::typed("patches", "T")])
    .with_attrs(&[
        AttrDef::ints("ksizes"),
        STRIDES,
        AttrDef::ints("rates"),
        AttrDef::dtype("T", DType::PRIMITIVES),
        PADDING,
    ]);

fn window(attrs: &Attrs) -> Result<(Sliding, [usize; 2])> {
    let attrs = attrs.clone().with("data_format", "NHWC").with("dilations", attrs.ints("rates")?.to_vec());
    Ok((Sliding::of(&attrs)?, spatial(&attrs, "ksizes")?))
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let ((sliding, size), images) = (window(attrs)?, &inputs[0].shape);
    let depth = sliding.dims(images)?[3].map(|channels| Shape::from([size[0], size[1], channels]).elements());
    Ok(vec![sliding.output(images, size.map(Some), depth.transpose()?)?])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    Ok([dispatch!(primitive inputs[0].dtype(), T => extract::<T>(attrs, inputs[0], shape))?].into())
}

fn extract<T: Element + Copy>(attrs: &Attrs, images: &Tensor, shape: Shape) -> Result<Tensor> {
    let (sliding, size) = window(attrs)?;
    let (geometry, values) = (sliding.over(images.shape(), size)?, images.as_slice::<T>()?);
    let (mut out, channels) = (filled(&shape, T::default())?, geometry.channels);
    for (row, patch) in out.chunks_exact_mut(shape.dims()[3].max(1)).zip(geometry.patches(0)) {
        geometry.taps(&patch, |tap, pixel| {
            row[tap * channels..][..channels].copy_from_slice(&values[pixel * channels..][..channels]);
        });
    }
    Tensor::new(shape, out)
}
