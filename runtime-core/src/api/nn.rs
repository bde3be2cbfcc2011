//! Matrix products, and the layers and losses of neural networks. Images are `[batch, height, width, channels]`.

use super::Operand;
use crate::op::Attrs;
use crate::{Axes, Context, Handle, Result};

/// What a [`Window`] does at the edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// It stays inside the image.
    Valid,
    /// It overhangs as far as it must for the output to be the input's size divided by the stride.
    Same,
}

/// How a filter or a pool moves over an image. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Window {
    padding: Padding,
    strides: [i64; 2],
    dilations: [i64; 2],
}

impl Window {
    /// Moves by one pixel.
    pub fn new(padding: Padding) -> Self {
        Self { padding, strides: [1, 1], dilations: [1, 1] }
    }

    /// Moves by this many pixels.
    pub fn strides(self, strides: [i64; 2]) -> Self {
        Self { strides, ..self }
    }

    /// Spreads a filter's taps this far apart. Pools refuse it.
    pub fn dilations(self, dilations: [i64; 2]) -> Self {
        Self { dilations, ..self }
    }

    fn attrs(self) -> Attrs {
        let padding = if self.padding == Padding::Same { "SAME" } else { "VALID" };
        let attrs = Attrs::new().with("padding", padding).with("strides", spatial(self.strides));
        if self.dilations == [1, 1] { attrs } else { attrs.with("dilations", spatial(self.dilations)) }
    }
}

fn spatial([height, width]: [i64; 2]) -> [i64; 4] {
    [1, height, width, 1]
}

impl Context {
    /// The matrix product over the last two axes. Any before them are batches, which broadcast.
    pub fn matmul(&self, a: impl Operand, b: impl Operand) -> Result<Handle> {
        self.matmul_transposed(a, b, [false; 2])
    }

    /// As [`matmul`](Self::matmul), with either operand transposed at no cost.
    pub fn matmul_transposed(
        &self,
        a: impl Operand,
        b: impl Operand,
        transpose: [bool; 2],
    ) -> Result<Handle> {
        let (a, b) = (a.to_handle(self, None)?, b.to_handle(self, None)?);
        let (name, [left, right]) = match (a.shape().rank(), b.shape().rank()) {
            (Some(2), Some(2)) => ("MatMul", ["transpose_a", "transpose_b"]),
            _ => ("BatchMatMulV2", ["adj_x", "adj_y"]),
        };
        self.execute_one(name, &[&*a, &*b], Attrs::new().with(left, transpose[0]).with(right, transpose[1]))
    }

    /// Adds a vector along the last axis.
    pub fn bias_add(&self, x: impl Operand, bias: impl Operand) -> Result<Handle> {
        self.binary("BiasAdd", &x, &bias)
    }

    /// Convolves images with a filter of `[height, width, channels in, channels out]`.
    pub fn conv2d(&self, x: impl Operand, filter: impl Operand, window: Window) -> Result<Handle> {
        self.execute_one(
            "Conv2D",
            &[&*x.to_handle(self, None)?, &*filter.to_handle(self, None)?],
            window.attrs(),
        )
    }

    /// Convolves each channel apart, with a filter of `[height, width, channels, multiplier]`.
    pub fn depthwise_conv2d(&self, x: impl Operand, filter: impl Operand, window: Window) -> Result<Handle> {
        let inputs = [&*x.to_handle(self, None)?, &*filter.to_handle(self, None)?];
        self.execute_one("DepthwiseConv2dNative", &inputs, window.attrs())
    }

    /// The greatest in each patch of `size`.
    pub fn max_pool(&self, x: impl Operand, size: [i64; 2], window: Window) -> Result<Handle> {
        self.execute_one(
            "MaxPool",
            &[&*x.to_handle(self, None)?],
            window.attrs().with("ksize", spatial(size)),
        )
    }

    /// The mean of each patch of `size`, not counting what overhangs.
    pub fn avg_pool(&self, x: impl Operand, size: [i64; 2], window: Window) -> Result<Handle> {
        self.execute_one(
            "AvgPool",
            &[&*x.to_handle(self, None)?],
            window.attrs().with("ksize", spatial(size)),
        )
    }

    /// The loss of each row of `[batch, classes]` logits, against probabilities of that shape.
    pub fn softmax_cross_entropy(&self, logits: impl Operand, labels: impl Operand) -> Result<Handle> {
        self.loss("SoftmaxCrossEntropyWithLogits", &logits, &labels)
    }

    /// The loss of each row of `[batch, classes]` logits, against the number of its class.
    pub fn sparse_softmax_cross_entropy(&self, logits: impl Operand, labels: impl Operand) -> Result<Handle> {
        self.loss("SparseSoftmaxCrossEntropyWithLogits", &logits, &labels)
    }

    /// The mean and the variance along `axes`.
    pub fn moments(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<(Handle, Handle)> {
        let (x, axes) = (x.to_handle(self, None)?, axes.into());
        let mean = self.mean(&*x, Axes::keep(axes.clone()))?;
        let variance = self.mean(self.squared_difference(&*x, &mean)?, axes)?;
        Ok((self.reshape_like(mean, &variance)?, variance))
    }

    /// `(x - mean) / sqrt(variance + epsilon) * scale + offset`. While training, `mean` and `variance` are the
    /// batch's [`moments`](Self::moments).
    pub fn batch_norm(
        &self,
        x: impl Operand,
        (mean, variance): (impl Operand, impl Operand),
        (scale, offset): (impl Operand, impl Operand),
        epsilon: f64,
    ) -> Result<Handle> {
        let factor = self.mul(self.rsqrt(self.add(variance, epsilon)?)?, scale)?;
        self.add(self.mul(self.sub(x, mean)?, factor)?, offset)
    }

    /// Normalizes along the last axis, and then scales and offsets.
    pub fn layer_norm(
        &self,
        x: impl Operand,
        scale_and_offset: (impl Operand, impl Operand),
        epsilon: f64,
    ) -> Result<Handle> {
        let x = x.to_handle(self, None)?;
        self.batch_norm(&*x, self.moments(&*x, Axes::keep(-1))?, scale_and_offset, epsilon)
    }

    fn loss(&self, name: &str, logits: &dyn Operand, labels: &dyn Operand) -> Result<Handle> {
        let inputs = [&*logits.to_handle(self, None)?, &*labels.to_handle(self, None)?];
        Ok(self.execute(name, &inputs, Attrs::new())?.swap_remove(0))
    }
}
