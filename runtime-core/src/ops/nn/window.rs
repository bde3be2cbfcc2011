//! How a filter or a pool slides over images.

pub(super) use tensorweir_kernels::{Axis, Geometry, Patch};

use super::layout::Layout;
use crate::error::invalid;
use crate::op::{AttrDef, Attrs};
use crate::{Error, ErrorKind, PartialShape, Result, Shape};

pub(super) const STRIDES: AttrDef = AttrDef::ints("strides");
pub(super) const PADDING: AttrDef = AttrDef::choice("padding", &["SAME", "VALID"]);
pub(super) const ANY_PADDING: AttrDef = AttrDef::choice("padding", &["SAME", "VALID", "EXPLICIT"]);
pub(super) const EXPLICIT_PADDINGS: AttrDef =
    AttrDef::ints("explicit_paddings").or(|| Vec::<i64>::new().into());

/// The greatest size, stride, dilation or padding. No product of two overflows.
const LIMIT: i64 = i32::MAX as i64;

/// The attributes of a sliding window. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    pub(super) layout: Layout,
    strides: [usize; 2],
    dilations: [usize; 2],
    /// Before and after each axis, or `None` for `SAME`.
    padding: Option<[[usize; 2]; 2]>,
}

impl Sliding {
    pub(crate) fn of(attrs: &Attrs) -> Result<Self> {
        let explicit =
            attrs.get("explicit_paddings").map_or(Ok(&[][..]), |_| attrs.ints("explicit_paddings"))?;
        let layout = Layout::of(attrs)?;
        let padding = match attrs.string("padding")? {
            "EXPLICIT" => Some(explicit_padding(explicit, layout)?),
            other if !explicit.is_empty() => {
                return Err(invalid!("`explicit_paddings` is {explicit:?}, but `padding` is {other}"));
            }
            "VALID" => Some([[0; 2]; 2]),
            _ => None,
        };
        let dilations = attrs.get("dilations").map_or(Ok([1; 2]), |_| spatial(attrs, "dilations"))?;
        Ok(Self { layout, strides: spatial(attrs, "strides")?, dilations, padding })
    }

    /// The lengths of images' axes, with the channels last.
    pub(super) fn dims(&self, images: &PartialShape) -> Result<[Option<usize>; 4]> {
        Ok(self.layout.to_last(four(images)?))
    }

    /// The shape of the output, in this layout.
    pub(super) fn output(
        &self,
        images: &PartialShape,
        size: [Option<usize>; 2],
        channels: Option<usize>,
    ) -> Result<PartialShape> {
        let dims = self.dims(images)?;
        let length = |axis: usize| {
            dims[axis + 1].zip(size[axis]).map(|(input, size)| Ok(self.axis(axis, input, size)?.output))
        };
        let [height, width]: [Result<_>; 2] = [length(0).transpose(), length(1).transpose()];
        Ok(PartialShape::new(self.layout.restore([dims[0], height?, width?, channels])))
    }

    pub(super) fn over(&self, images: &Shape, size: [usize; 2]) -> Result<Geometry> {
        let &[a, b, c, d] = images.dims() else {
            return Err(invalid!("expected rank 4, but the shape is {images}"));
        };
        let [batch, height, width, channels] = self.layout.to_last([a, b, c, d]);
        Ok(Geometry {
            batch,
            channels,
            down: self.axis(0, height, size[0])?,
            across: self.axis(1, width, size[1])?,
        })
    }

    fn axis(&self, axis: usize, input: usize, size: usize) -> Result<Axis> {
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        if !(1..=LIMIT as usize).contains(&size) || input > usize::MAX / 4 {
            return Err(invalid!("a window of {size} cannot slide over a length of {input}"));
        }
        let span = (size - 1) * dilation + 1;
        let (output, before) = match self.padding {
            None => {
                let output = input.div_ceil(stride);
                (output, (output.saturating_sub(1) * stride + span).saturating_sub(input) / 2)
            }
            Some(padding) => {
                let [before, after] = padding[axis];
                let padded = input + before + after;
                // As in TensorFlow, a window that is too long by less than two strides gives an empty output.
                if span >= padded + 2 * stride {
                    return Err(invalid!(
                        "a window that spans {span} does not fit a padded length of {padded}"
                    ));
                }
                ((padded + stride).saturating_sub(span) / stride, before)
            }
        };
        Ok(Axis { input, output, size, stride, dilation, before })
    }
}

pub(super) fn four(shape: &PartialShape) -> Result<[Option<usize>; 4]> {
    let dims = shape.with_rank(4)?;
    Ok([dims[0], dims[1], dims[2], dims[3]])
}

/// The height and width of an attribute that has a value for each axis.
pub(super) fn spatial(attrs: &Attrs, name: &str) -> Result<[usize; 2]> {
    let (values, layout) = (attrs.ints(name)?, Layout::of(attrs)?);
    match <[i64; 4]>::try_from(values).map(|values| layout.to_last(values)) {
        Ok([1, height @ 1..=LIMIT, width @ 1..=LIMIT, 1]) => Ok([height as usize, width as usize]),
        Ok(per_axis) if per_axis.iter().all(|value| (1..=LIMIT).contains(value)) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("`{name}` is {values:?}, but only 1 for batch and channels is supported"),
        )),
        _ => Err(invalid!(
            "`{name}` must be 4 values from 1 to {LIMIT}, with 1 for batch and channels, not {values:?}"
        )),
    }
}

fn explicit_padding(values: &[i64], layout: Layout) -> Result<[[usize; 2]; 2]> {
    if let (&[a, b, c, d], []) = values.as_chunks::<2>()
        && let [[0, 0], height, width, [0, 0]] = layout.to_last([a, b, c, d])
        && values.iter().all(|value| (0..=LIMIT).contains(value))
    {
        return Ok([height, width].map(|pair| pair.map(|value| value as usize)));
    }
    Err(invalid!(
        "`explicit_paddings` must be 8 values from 0 to {LIMIT}, with 0 for batch and channels, not {values:?}"
    ))
}
