//! `FusedBatchNormV3`.

use super::layout::Layout;
use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs};
use crate::{Axes, Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static BATCH_NORM: OpDef = OpDef::new(
    "FusedBatchNormV3",
    |attrs, inputs| shapes(attrs, &inputs.iter().map(|input| input.shape.clone()).collect::<Vec<_>>()),
    kernel,
)
.with_inputs(&[
    Arg::typed("x", "T"),
    Arg::typed("scale", "U"),
    Arg::typed("offset", "U"),
    Arg::typed("mean", "U"),
    Arg::typed("variance", "U"),
])
.with_outputs(&[
    Arg::typed("y", "T"),
    Arg::typed("batch_mean", "U"),
    Arg::typed("batch_variance", "U"),
    Arg::typed("reserve_space_1", "U"),
    Arg::typed("reserve_space_2", "U"),
    Arg::typed("reserve_space_3", "U"),
])
.with_attrs(&[
    AttrDef::dtype("T", &[DType::F16, DType::BF16, DType::F32]),
    AttrDef::dtype("U", &[DType::F32]),
    AttrDef::float("epsilon").or(|| 1e-4_f32.into()),
    AttrDef::float("exponential_avg_factor").or(|| 1_f32.into()),
    AttrDef::choice("data_format", &["NHWC", "NCHW", "NDHWC", "NCDHW"]).or(|| "NHWC".into()),
    AttrDef::flag("is_training").or(|| true.into()),
])
.with_gradient(gradient);

fn rank(attrs: &Attrs) -> Result<usize> {
    Ok(attrs.string("data_format")?.len())
}

/// Whether the given mean and variance count. If not, they may be empty.
fn reads_moments(attrs: &Attrs) -> Result<bool> {
    Ok(!attrs.bool("is_training")? || attrs.float("exponential_avg_factor")? != 1.0)
}

fn shapes(attrs: &Attrs, inputs: &[PartialShape]) -> Result<Vec<PartialShape>> {
    let x = PartialShape::new(inputs[0].with_rank(rank(attrs)?)?);
    let mut vector = PartialShape::new([Layout::of(attrs)?.channels(&x)?]);
    let used = if reads_moments(attrs)? { 4 } else { 2 };
    for (name, shape) in ["scale", "offset", "mean", "variance"].iter().zip(&inputs[1..]).take(used) {
        let misfit = |_| invalid!("`{name}` of shape {shape} does not fit the channels of {x}");
        vector = vector.merge(shape).map_err(misfit)?;
    }
    Ok([vec![x], vec![vector; 4], vec![PartialShape::unknown()]].concat())
}

/// Each channel's mean of `term`, which is given a value and its channel.
fn means(values: &[f32], channels: usize, run: usize, term: impl Fn(f64, usize) -> f64) -> Vec<f32> {
    let mut sums = vec![0.0; channels];
    for row in values.chunks((channels * run).max(1)) {
        for (channel, (sum, plane)) in sums.iter_mut().zip(row.chunks(run)).enumerate() {
            *sum += plane.iter().map(|&value| term(value.into(), channel)).sum::<f64>();
        }
    }
    sums.iter().map(|sum| (sum / (values.len() / channels) as f64) as f32).collect()
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    shapes(attrs, &inputs.iter().map(|input| input.shape().into()).collect::<Vec<_>>())?;
    // Only `y` is narrowed again; the statistics stay f32.
    let mut statistics = Vec::new();
    let mut outputs = through_f32(inputs, |inputs| {
        let moments = moments(attrs, inputs)?;
        let y = normalize(attrs, inputs, &moments)?;
        statistics.extend(running_moments(attrs, inputs, &moments)?.into_iter().chain(moments));
        Ok([y].into())
    })?;
    outputs.extend(statistics.into_iter().map(Tensor::vector).chain([Tensor::vector::<f32>([])]));
    Ok(outputs)
}

/// The mean and variance to normalize by.
fn moments(attrs: &Attrs, inputs: &[&Tensor]) -> Result<[Vec<f32>; 2]> {
    if !attrs.bool("is_training")? {
        return Ok([inputs[3].as_slice()?.to_vec(), inputs[4].as_slice()?.to_vec()]);
    }
    let (values, channels, run) =
        (inputs[0].as_slice()?, inputs[1].len(), Layout::of(attrs)?.run(inputs[0].shape()));
    let mean = means(values, channels, run, |value, _| value);
    let variance = means(values, channels, run, |value, channel| (value - f64::from(mean[channel])).powi(2));
    Ok([mean, variance])
}

/// The given moments, moved towards the batch's mean and unbiased variance.
fn running_moments(attrs: &Attrs, inputs: &[&Tensor], moments: &[Vec<f32>; 2]) -> Result<[Vec<f32>; 2]> {
    let mut running = moments.clone();
    if attrs.bool("is_training")? {
        let count = (inputs[0].len() / inputs[1].len().max(1)) as f32;
        running[1].iter_mut().for_each(|variance| *variance *= count / (count - 1.0).max(1.0));
        if reads_moments(attrs)? {
            let factor = attrs.float("exponential_avg_factor")?;
            for (new, old) in running.iter_mut().zip(&inputs[3..]) {
                let pairs = new.iter_mut().zip(old.as_slice::<f32>()?);
                pairs.for_each(|(new, old)| *new = (1.0 - factor) * old + factor * *new);
            }
        }
    }
    Ok(running)
}

fn normalize(attrs: &Attrs, inputs: &[&Tensor], [mean, variance]: &[Vec<f32>; 2]) -> Result<Tensor> {
    let (epsilon, run) = (attrs.float("epsilon")?, Layout::of(attrs)?.run(inputs[0].shape()));
    let (scale, offset) = (inputs[1].as_slice::<f32>()?, inputs[2].as_slice::<f32>()?);
    let factors: Vec<_> =
        scale.iter().zip(variance).map(|(scale, variance)| scale / (variance + epsilon).sqrt()).collect();
    let mut y = inputs[0].clone();
    in_parallel(
        y.make_mut::<f32>()?,
        run * mean.len(),
        2,
        #[inline(always)]
        |_, part| {
            for row in part.chunks_exact_mut(run * mean.len()) {
                let channels = mean.iter().zip(&factors).zip(offset);
                let apply = |y: &mut f32, ((mean, factor), offset): ((&f32, &f32), &f32)| {
                    *y = (*y - mean) * factor + offset
                };
                if run == 1 {
                    row.iter_mut().zip(channels).for_each(|(y, channel)| apply(y, channel));
                } else {
                    for (plane, channel) in row.chunks_exact_mut(run).zip(channels) {
                        plane.iter_mut().for_each(|y| apply(y, channel));
                    }
                }
            }
        },
    );
    Ok(y)
}

/// As in TensorFlow, gradients flow only from `y`, and not to the given moments.
fn gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let Some(dy) = &op.gradients[0] else { return op.each(|_| Ok(None)) };
    let (rank, is_training) = (rank(op.attrs)? as i32, op.attrs.bool("is_training")?);
    let channel_axis = if Layout::of(op.attrs)? == Layout::ChannelsFirst { 1 } else { rank - 1 };
    let others: Vec<_> = (0..rank).filter(|&axis| axis != channel_axis).collect();
    let dims: Vec<_> = (0..rank).map(|axis| if axis == channel_axis { -1 } else { 1 }).collect();
    let spread = |input: usize| cx.reshape(&op.inputs[input], &dims);
    let average = |x: &Handle| cx.mean(x, Axes::keep(&others[..]));

    let (x, dy) = (cx.cast(&op.inputs[0], DType::F32)?, cx.cast(dy, DType::F32)?);
    let centered = cx.sub(&x, if is_training { average(&x) } else { cx.stop_gradient(spread(3)?) }?)?;
    let variance = if is_training { average(&cx.square(&centered)?) } else { cx.stop_gradient(spread(4)?) }?;
    let inverse = cx.rsqrt(cx.add(variance, op.attrs.float("epsilon")?)?)?;
    let normalized = cx.mul(centered, &inverse)?;
    let weighted = cx.mul(&dy, &normalized)?;
    op.each(|input| match input {
        0 => {
            let mut dx = dy.clone();
            if is_training {
                dx = cx.sub(cx.sub(dx, average(&dy)?)?, cx.mul(&normalized, average(&weighted)?)?)?;
            }
            cx.cast(cx.mul(dx, cx.mul(spread(1)?, &inverse)?)?, op.inputs[0].dtype()).map(Some)
        }
        1 => cx.sum(&weighted, &others[..]).map(Some),
        2 => cx.sum(&dy, &others[..]).map(Some),
        _ => Ok(None),
    })
}
