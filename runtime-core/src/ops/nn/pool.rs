//! `MaxPool` and `AvgPool`, and the ops that are their gradients.

use super::channel_pool::ChannelPool;
use super::layout::{DATA_FORMAT, Layout};
use super::window::{ANY_PADDING, EXPLICIT_PADDINGS, Geometry, PADDING, STRIDES, Sliding, four, spatial};
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec, same_shape};
use crate::tensor::{Number, Primitive, Real, dispatch, filled};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

const KSIZE: AttrDef = AttrDef::ints("ksize");
const FLOAT: AttrDef = AttrDef::dtype("T", DType::FLOATS);
const ATTRS: &[AttrDef] = &[FLOAT, KSIZE, STRIDES, PADDING, DATA_FORMAT];
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const MAX_GRAD_INPUTS: &[Arg] =
    &[Arg::typed("orig_input", "T"), Arg::typed("orig_output", "T"), Arg::typed("grad", "T")];

/// A kernel for the type of the last input.
macro_rules! kernel {
    ($compute:ident) => {
        |attrs, inputs| {
            through_f32(inputs, |inputs| {
                Ok([dispatch!(real inputs[inputs.len() - 1].dtype(), T => $compute::<T>(attrs, inputs))?].into())
            })
        }
    };
}

pub(super) static MAX_POOL: OpDef = OpDef::new("MaxPool", max_shape, max_kernel)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[
        AttrDef::dtype("T", DType::NUMBERS),
        KSIZE,
        STRIDES,
        ANY_PADDING,
        EXPLICIT_PADDINGS,
        DATA_FORMAT,
    ])
    .with_gradient(|cx, op| {
        op.each(|_| {
            cx.execute_one("MaxPoolGrad", &[&op.inputs[0], &op.outputs[0], op.dy()?], op.attrs.clone())
                .map(Some)
        })
    });

pub(super) static MAX_POOL_GRAD: OpDef = OpDef::new("MaxPoolGrad", same_shape, kernel!(scatter_to_maxima))
    .with_inputs(MAX_GRAD_INPUTS)
    .with_outputs(OUTPUT)
    .with_attrs(&[FLOAT, KSIZE, STRIDES, ANY_PADDING, EXPLICIT_PADDINGS, DATA_FORMAT])
    .with_gradient(|cx, op| transposed(cx, op, "MaxPoolGradGrad"));

pub(super) static MAX_POOL_GRAD_GRAD: OpDef =
    OpDef::new("MaxPoolGradGrad", shape, kernel!(gather_from_maxima))
        .with_inputs(MAX_GRAD_INPUTS)
        .with_outputs(OUTPUT)
        .with_attrs(ATTRS)
        .with_gradient(|cx, op| transposed(cx, op, "MaxPoolGrad"));

pub(super) static AVG_POOL: OpDef = OpDef::new("AvgPool", shape, kernel!(average))
    .with_inputs(&[Arg::typed("value", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS)
    .with_gradient(|cx, op| {
        let sizes = cx.cast(cx.shape(&op.inputs[0])?, DType::I32)?;
        op.each(|_| cx.execute_one("AvgPoolGrad", &[&sizes, op.dy()?], op.attrs.clone()).map(Some))
    });

pub(super) static AVG_POOL_GRAD: OpDef = OpDef::new("AvgPoolGrad", given_shape, kernel!(spread))
    .with_inputs(&[Arg::fixed("orig_input_shape", DType::I32), Arg::typed("grad", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS)
    .with_gradient(|cx, op| op.each(|_| cx.execute_one("AvgPool", &[op.dy()?], op.attrs.clone()).map(Some)));

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (sliding, images) = (Sliding::of(attrs)?, &inputs[0].shape);
    Ok(vec![sliding.output(images, spatial(attrs, "ksize")?.map(Some), sliding.dims(images)?[3])?])
}

fn max_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    match ChannelPool::of(attrs)? {
        Some(pool) => Ok(vec![pool.shape(&inputs[0].shape)?]),
        None => shape(attrs, inputs),
    }
}

fn given_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(sizes) = &inputs[0].value else { return Ok(vec![PartialShape::of_rank(4)]) };
    Ok(vec![PartialShape::new(four(&(&sizes.to_shape()?).into())?)])
}

/// Scattering to the maxima and gathering from them are each other's gradient.
fn transposed(cx: &Context, op: &Backward<'_>, name: &str) -> Result<Vec<Option<Handle>>> {
    let shared = op.attrs.iter().filter(|(name, _)| *name != "explicit_paddings");
    let attrs = shared.fold(Attrs::new(), |attrs, (name, value)| attrs.with(name.to_owned(), value.clone()));
    op.each(|input| match input {
        2 => cx.execute_one(name, &[&op.inputs[0], &op.inputs[1], op.dy()?], attrs.clone()).map(Some),
        _ => Ok(None),
    })
}

fn geometry(attrs: &Attrs, images: &Shape) -> Result<(Layout, Geometry)> {
    Ok((Layout::of(attrs)?, Sliding::of(attrs)?.over(images, spatial(attrs, "ksize")?)?))
}

/// Folds each patch with `combine`, and calls `finish` with the result and the patch's size.
fn pool<T: Primitive>(
    attrs: &Attrs,
    images: &Tensor,
    identity: T,
    combine: impl Fn(T, T) -> T + Sync,
    finish: impl Fn(T, usize) -> T + Sync,
) -> Result<Tensor> {
    let (layout, geometry) = geometry(attrs, images.shape())?;
    let (images, channels) = (layout.import::<T>(images)?, geometry.channels);
    let (values, mut out) = (images.as_slice::<T>()?, filled(&geometry.output(channels).into(), identity)?);
    in_parallel(
        &mut out,
        channels,
        geometry.area(),
        #[inline(always)]
        |offset, part| {
            for (out, patch) in part.chunks_exact_mut(channels).zip(geometry.patches(offset / channels)) {
                geometry.taps(
                    &patch,
                    #[inline(always)]
                    |_, pixel| {
                        out.iter_mut()
                            .zip(&values[pixel * channels..])
                            .for_each(|(y, &x)| *y = combine(*y, x))
                    },
                );
                out.iter_mut().for_each(|y| *y = finish(*y, patch.len()));
            }
        },
    );
    layout.export(geometry.output(channels), out)
}

fn max_kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    fn max<T: Number>(attrs: &Attrs, images: &Tensor, lowest: T) -> Result<Tensor> {
        pool(attrs, images, lowest, |a, b| if b > a { b } else { a }, |max, _| max)
    }
    if let Some(pool) = ChannelPool::of(attrs)? {
        return Ok([pool.run(inputs[0])?].into());
    }
    through_f32(inputs, |inputs| {
        // TensorFlow starts from the lowest finite value.
        let y = match inputs[0].dtype() {
            DType::F32 => max(attrs, inputs[0], f32::MIN),
            DType::F64 => max(attrs, inputs[0], f64::MIN),
            other => dispatch!(integer other, T => max(attrs, inputs[0], T::MIN)),
        };
        Ok([y?].into())
    })
}

fn average<T: Real>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Tensor> {
    pool(attrs, inputs[0], T::zero(), |a, b| a + b, |sum, count| sum / (count as u64).cast())
}

fn spread<T: Real>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Tensor> {
    let (layout, geometry) = geometry(attrs, &inputs[0].to_shape()?)?;
    let channels = geometry.channels;
    let dy = layout.import_gradient::<T>(inputs[1], geometry.output(channels))?;
    let mut dx = filled(&geometry.input().into(), T::zero())?;
    for (dy, patch) in dy.as_slice::<T>()?.chunks(channels.max(1)).zip(geometry.patches(0)) {
        let share = (patch.len() as u64).cast::<T>().recip();
        geometry.taps(&patch, |_, pixel| {
            dx[pixel * channels..].iter_mut().zip(dy).for_each(|(dx, &dy)| *dx += dy * share)
        });
    }
    layout.export(geometry.input(), dx)
}

/// Calls `visit` with the index of each output, and that of the first greatest input in its patch.
fn maxima<T: Real>(
    layout: Layout,
    geometry: &Geometry,
    inputs: &[&Tensor],
    mut visit: impl FnMut(usize, usize),
) -> Result<()> {
    let channels = geometry.channels;
    layout.check(inputs[1], geometry.output(channels))?;
    let images = layout.import::<T>(inputs[0])?;
    let values = images.as_slice::<T>()?;
    for (first, patch) in (0..inputs[1].len()).step_by(channels.max(1)).zip(geometry.patches(0)) {
        if patch.is_empty() {
            continue;
        }
        for channel in 0..channels {
            let mut best = patch.origin * channels + channel;
            geometry.taps(&patch, |_, pixel| {
                let at = pixel * channels + channel;
                best = if values[at] > values[best] { at } else { best };
            });
            visit(first + channel, best);
        }
    }
    Ok(())
}

fn scatter_to_maxima<T: Real>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Tensor> {
    let (layout, geometry) = geometry(attrs, inputs[0].shape())?;
    let dy = layout.import_gradient::<T>(inputs[2], geometry.output(geometry.channels))?;
    let (dy, mut dx) = (dy.as_slice::<T>()?, filled(inputs[0].shape(), T::zero())?);
    maxima::<T>(layout, &geometry, inputs, |output, input| dx[input] += dy[output])?;
    layout.export(geometry.input(), dx)
}

fn gather_from_maxima<T: Real>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Tensor> {
    let (layout, geometry) = geometry(attrs, inputs[0].shape())?;
    let dx = layout.import_gradient::<T>(inputs[2], geometry.input())?;
    let (dx, mut dy) = (dx.as_slice::<T>()?, filled(inputs[1].shape(), T::zero())?);
    maxima::<T>(layout, &geometry, inputs, |output, input| dy[output] = dx[input])?;
    layout.export(geometry.output(geometry.channels), dy)
}
