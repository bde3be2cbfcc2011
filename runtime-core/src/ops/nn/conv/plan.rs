//! A convolution whose shapes have been checked.

use std::ops::Range;

use tensorweir_kernels::{Cpu, Epilogue, Matrix, convolve, convolve_depthwise, threads};

use super::{dense, depthwise};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::ops::nn::layout::Layout;
use crate::ops::nn::window::{Geometry, Sliding, four};
use crate::tensor::{Real, allocate, filled};
use crate::{PartialShape, Result, Shape, Tensor};

/// What the last two axes of a filter are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The input channels of one group, and all output channels.
    Dense,
    /// The input channels, and the outputs of each.
    Depthwise,
}

impl Kind {
    pub(super) fn output_channels(
        self,
        channels: Option<usize>,
        filter: &PartialShape,
    ) -> Result<Option<usize>> {
        let dims @ [.., inputs, outputs] = four(filter)?;
        if dims.contains(&Some(0)) {
            return Err(invalid!("the filter of shape {filter} is empty"));
        }
        if let Some((channels, inputs)) = channels.zip(inputs) {
            let groups = channels / inputs;
            let splits = groups > 0 && outputs.is_none_or(|outputs| outputs % groups == 0);
            if channels % inputs != 0 || !splits || (self == Self::Depthwise && groups != 1) {
                return Err(invalid!("a filter of shape {filter} does not fit {channels} channels"));
            }
        }
        Ok(match self {
            Self::Dense => outputs,
            Self::Depthwise => inputs.zip(outputs).and_then(|(inputs, outputs)| inputs.checked_mul(outputs)),
        })
    }
}

/// Its methods take tensors of the shapes that it was made for.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    kind: Kind,
    layout: Layout,
    pub(crate) geometry: Geometry,
    pub(super) filter: Shape,
    /// The output's channels.
    pub(crate) outputs: usize,
    /// The output's pixels.
    pub(super) pixels: usize,
}

impl Plan {
    pub(crate) fn new(kind: Kind, sliding: &Sliding, images: &Shape, filter: &Shape) -> Result<Self> {
        images.elements()?;
        filter.elements()?;
        let outputs =
            kind.output_channels(sliding.dims(&images.into())?[3], &filter.into())?.unwrap_or_default();
        let geometry = sliding.over(images, [filter.dims()[0], filter.dims()[1]])?;
        let pixels = Shape::from(geometry.output(outputs)).elements()? / outputs;
        Ok(Self { kind, layout: sliding.layout, geometry, filter: filter.clone(), outputs, pixels })
    }

    /// For `f32`. The epilogue must fit the output, with its channels last.
    pub(crate) fn forward(&self, images: &Tensor, filter: &Tensor, epilogue: Epilogue<'_>) -> Result<Tensor> {
        let (cpu, dims, images) =
            (Cpu::detect(), self.geometry.output(self.outputs), self.layout.import::<f32>(images)?);
        let (images, filter) = (images.as_slice()?, filter.as_slice()?);
        if self.kind == Kind::Dense && self.is_grouped() {
            let mut values = dense::forward(self, images, filter)?;
            epilogue.apply(cpu, &mut values, self.outputs);
            return self.layout.export(dims, values);
        }
        let mut values = allocate(&dims.into())?;
        if self.kind == Kind::Dense {
            let filter = Matrix::new(filter, [filter.len() / self.outputs, self.outputs]);
            convolve(cpu, &self.geometry, images, filter.into(), epilogue, &mut values);
        } else {
            let (geometry, images) =
                (Geometry { channels: self.outputs, ..self.geometry }, depthwise::widened(self, images)?);
            convolve_depthwise(cpu, &geometry, &images, filter, epilogue, &mut values);
        }
        self.layout.export(dims, values)
    }

    /// Whether each output channel sees only some of the input's.
    pub(crate) fn is_grouped(&self) -> bool {
        self.filter.dims()[2] != self.geometry.channels
    }

    pub(super) fn forward_plainly<T: Real>(&self, images: &Tensor, filter: &Tensor) -> Result<Tensor> {
        let images = self.layout.import::<T>(images)?;
        let values = match self.kind {
            Kind::Dense => dense::forward::<T>(self, images.as_slice()?, filter.as_slice()?),
            Kind::Depthwise => depthwise::forward::<T>(self, images.as_slice()?, filter.as_slice()?),
        }?;
        self.layout.export(self.geometry.output(self.outputs), values)
    }

    pub(super) fn input_gradient<T: Real>(&self, filter: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let dy = self.layout.import_gradient::<T>(dy, self.geometry.output(self.outputs))?;
        let values = match self.kind {
            Kind::Dense => dense::input_gradient::<T>(self, filter.as_slice()?, dy.as_slice()?),
            Kind::Depthwise => depthwise::input_gradient::<T>(self, filter.as_slice()?, dy.as_slice()?),
        }?;
        self.layout.export(self.geometry.input(), values)
    }

    pub(super) fn filter_gradient<T: Real>(&self, images: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let dy = self.layout.import_gradient::<T>(dy, self.geometry.output(self.outputs))?;
        let images = self.layout.import::<T>(images)?;
        let values = match self.kind {
            Kind::Dense => dense::filter_gradient::<T>(self, images.as_slice()?, dy.as_slice()?),
            Kind::Depthwise => depthwise::filter_gradient::<T>(self, images.as_slice()?, dy.as_slice()?),
        }?;
        Tensor::new(self.filter.clone(), values)
    }

    /// A filter's gradient, as the sum of what `add` adds for ranges of the output's pixels, one a core.
    #[inline(always)]
    pub(super) fn summed<T: Real>(&self, add: impl Fn(Range<usize>, &mut [T]) + Sync) -> Result<Vec<T>> {
        let size = self.filter.elements()?;
        let parts = (self.pixels / 256).clamp(1, threads::count());
        let (share, mut sums) = (self.pixels.div_ceil(parts), filled(&[parts, size].into(), T::zero())?);
        in_parallel(
            &mut sums,
            size,
            share / 4,
            #[inline(always)]
            |offset, sums| {
                for (part, sum) in (offset / size..).zip(sums.chunks_mut(size)) {
                    add(part * share..self.pixels.min((part + 1) * share), sum);
                }
            },
        );
        let (total, others) = sums.split_at_mut(size);
        for other in others.chunks(size) {
            total.iter_mut().zip(other).for_each(|(total, &other)| *total += other);
        }
        sums.truncate(size);
        sums.shrink_to_fit();
        Ok(sums)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Attrs;

    /// Fixtures are too small to be split among tiles, vector blocks and threads.
    #[test]
    fn large_convolutions_agree_with_plain_loops() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut random = |dims: [usize; 4]| {
            Tensor::new(dims, (0..dims.iter().product()).map(|_| f32::from(rng.i8(-3..4))).collect()).unwrap()
        };
        for (kind, channels, filter @ [size, _, inputs, last], stride) in [
            (Kind::Dense, 16, [3, 3, 8, 4], 1),
            (Kind::Dense, 3, [3, 3, 3, 8], 2),
            (Kind::Dense, 5, [1, 1, 5, 7], 1),
            (Kind::Depthwise, 123, [3, 3, 123, 1], 2),
            (Kind::Depthwise, 9, [3, 3, 9, 2], 1),
        ] {
            const SIDE: usize = 25;
            let attrs = Attrs::new().with("padding", "SAME").with("data_format", "NHWC");
            let sliding = Sliding::of(&attrs.with("strides", [1, stride as i64, stride as i64, 1])).unwrap();
            let (x, w) = (random([2, SIDE, SIDE, channels]), random(filter));
            let plan = Plan::new(kind, &sliding, x.shape(), w.shape()).unwrap();
            let dims @ [_, side, _, outputs] = plan.geometry.output(plan.outputs);
            let (dy, bias) = (random(dims), random([1, 1, 1, outputs]));
            let [xs, ws, dys, bias] = [&x, &w, &dy, &bias].map(|tensor| tensor.as_slice::<f32>().unwrap());
            let [mut dx, mut dw, mut y] = [xs, ws, dys].map(|like| vec![0.0; like.len()]);
            for (at, y) in y.iter_mut().enumerate() {
                let (pixel, output) = (at / outputs, at % outputs);
                for tap in 0..size * size {
                    let place = |step: usize, tap: usize| (step * stride + tap).wrapping_sub(size / 2);
                    let (row, column) =
                        (place(pixel / side % side, tap / size), place(pixel % side, tap % size));
                    if row >= SIDE || column >= SIDE {
                        continue;
                    }
                    let start = ((pixel / side / side * SIDE + row) * SIDE + column) * channels;
                    let mut term = |channel: usize, weight: usize| {
                        *y += xs[start + channel] * ws[weight];
                        dx[start + channel] += dys[at] * ws[weight];
                        dw[weight] += dys[at] * xs[start + channel];
                    };
                    let first = output / (outputs / (channels / inputs)) * inputs;
                    match kind {
                        Kind::Dense => {
                            (0..inputs).for_each(|i| term(first + i, (tap * inputs + i) * last + output))
                        }
                        Kind::Depthwise => term(output / last, tap * outputs + output),
                    }
                }
                *y = (*y + bias[output]).clamp(-20.0, 30.0);
            }
            let epilogue = Epilogue { bias: Some(bias), clamp: Some([-20.0, 30.0]), ..Epilogue::default() };
            let got = [
                plan.forward(&x, &w, epilogue),
                plan.input_gradient::<f32>(&w, &dy),
                plan.filter_gradient::<f32>(&x, &dy),
            ];
            for (got, want) in got.into_iter().zip([y, dx, dw]) {
                assert!(got.unwrap().as_slice::<f32>().unwrap() == want, "{kind:?} {filter:?}");
            }
        }
    }
}
