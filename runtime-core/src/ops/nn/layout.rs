//! Where the channels of a tensor are.

use crate::error::invalid;
use crate::op::{AttrDef, Attrs};
use crate::tensor::{Primitive, allocate};
use crate::{PartialShape, Result, Shape, Tensor};

pub(super) const DATA_FORMAT: AttrDef =
    AttrDef::choice("data_format", &["NHWC", "NCHW"]).or(|| "NHWC".into());

/// The meaning of `data_format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    ChannelsLast,
    /// After the batch axis.
    ChannelsFirst,
}

impl Layout {
    pub(super) fn of(attrs: &Attrs) -> Result<Self> {
        Ok(if attrs.string("data_format")?.starts_with("NC") {
            Self::ChannelsFirst
        } else {
            Self::ChannelsLast
        })
    }

    /// The number of channels, if it is known.
    pub(super) fn channels(self, shape: &PartialShape) -> Result<Option<usize>> {
        match (shape.dims(), self) {
            (None, _) => Ok(None),
            (Some(&[_, channels, ..]), Self::ChannelsFirst) => Ok(channels),
            (Some(&[_, .., channels]), Self::ChannelsLast) => Ok(channels),
            _ => Err(invalid!("expected at least 2 axes, but the shape is {shape}")),
        }
    }

    /// How many elements in a row belong to one channel. The rank is at least 2.
    pub(super) fn run(self, shape: &Shape) -> usize {
        if self == Self::ChannelsLast { 1 } else { shape.dims()[2..].iter().product() }
    }

    /// Reorders one item an axis so that the channels' is last.
    pub(super) fn to_last<D>(self, [a, b, c, d]: [D; 4]) -> [D; 4] {
        if self == Self::ChannelsLast { [a, b, c, d] } else { [a, c, d, b] }
    }

    /// Undoes [`to_last`](Self::to_last).
    pub(super) fn restore<D>(self, [n, h, w, c]: [D; 4]) -> [D; 4] {
        if self == Self::ChannelsLast { [n, h, w, c] } else { [n, c, h, w] }
    }

    /// The images with their channels last.
    pub(super) fn import<T: Primitive>(self, images: &Tensor) -> Result<Tensor> {
        match (self, images.shape().dims()) {
            (Self::ChannelsFirst, &[n, c, h, w]) => transposed::<T>(images, [c, h * w], [n, h, w, c]),
            _ => Ok(images.clone()),
        }
    }

    /// Checks the shape of images, whose `dims` are given with the channels last.
    pub(super) fn check(self, images: &Tensor, dims: [usize; 4]) -> Result<()> {
        match self.restore(dims) {
            dims if images.shape().dims() == dims => Ok(()),
            dims => Err(invalid!("expected shape {dims:?}, not {}", images.shape())),
        }
    }

    /// As [`import`](Self::import), for a gradient whose shape other inputs decide.
    pub(super) fn import_gradient<T: Primitive>(self, gradient: &Tensor, dims: [usize; 4]) -> Result<Tensor> {
        self.check(gradient, dims).map_err(|error| error.context("the gradient"))?;
        self.import::<T>(gradient)
    }

    /// Images in this layout, from values with their channels last.
    pub(super) fn export<T: Primitive>(self, [n, h, w, c]: [usize; 4], values: Vec<T>) -> Result<Tensor> {
        let images = Tensor::new([n, h, w, c], values)?;
        if self == Self::ChannelsLast {
            Ok(images)
        } else {
            transposed::<T>(&images, [h * w, c], [n, c, h, w])
        }
    }
}

/// Transposes each matrix in a stack.
fn transposed<T: Primitive>(stack: &Tensor, [rows, columns]: [usize; 2], dims: [usize; 4]) -> Result<Tensor> {
    let mut out = allocate::<T>(&dims.into())?;
    for matrix in stack.as_slice::<T>()?.chunks_exact((rows * columns).max(1)) {
        for column in 0..columns {
            out.extend(matrix[column..].iter().step_by(columns));
        }
    }
    Tensor::new(dims, out)
}
