//! Sums of chosen rows by segment, which is how the embeddings of a bag of ids are combined.

use super::{FLOAT, NUMBER};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::ops::array::known::{scalar, sizes};
use crate::ops::ragged::{any_rows, splits};
use crate::tensor::{Number, Primitive, Wide, dispatch, filled};
use crate::{PartialShape, Result, Shape, Tensor};

/// The last input and the last attribute belong only to the ops that are told the number of segments.
const INPUTS: &[Arg] = &[
    Arg::typed("data", "T"),
    Arg::typed("indices", "Tidx"),
    Arg::typed("segment_ids", "Tsegmentids"),
    Arg::typed("num_segments", "Tnumsegments"),
];
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const SUM_ATTRS: &[AttrDef] = &attrs(NUMBER);
const MEAN_ATTRS: &[AttrDef] = &attrs(FLOAT);

const fn attrs(dtype: AttrDef) -> [AttrDef; 5] {
    [
        dtype,
        AttrDef::index("Tidx"),
        AttrDef::index("Tsegmentids"),
        AttrDef::flag("sparse_gradient"),
        AttrDef::index("Tnumsegments"),
    ]
}

const fn counted(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    OpDef::new(name, shape, kernel).with_inputs(INPUTS).with_outputs(OUTPUT).with_attrs(attrs)
}

const fn uncounted(name: &'static str, attrs: &'static [AttrDef], kernel: KernelFn) -> OpDef {
    counted(name, attrs.split_at(4).0, kernel).with_inputs(INPUTS.split_at(3).0)
}

pub(super) static SUM: OpDef = uncounted("SparseSegmentSum", SUM_ATTRS, sum);
pub(super) static MEAN: OpDef = uncounted("SparseSegmentMean", MEAN_ATTRS, mean);
pub(super) static SQRT_N: OpDef = uncounted("SparseSegmentSqrtN", MEAN_ATTRS, sqrt_n);
pub(super) static SUM_COUNTED: OpDef = counted("SparseSegmentSumWithNumSegments", SUM_ATTRS, sum);
pub(super) static MEAN_COUNTED: OpDef = counted("SparseSegmentMeanWithNumSegments", MEAN_ATTRS, mean);
pub(super) static SQRT_N_COUNTED: OpDef = counted("SparseSegmentSqrtNWithNumSegments", MEAN_ATTRS, sqrt_n);

/// What the sum of this many rows is divided by, if anything.
type Divisor = Option<fn(f64) -> f64>;

fn sum(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    kernel(attrs, inputs, None)
}

fn mean(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    kernel(attrs, inputs, Some(|count| count))
}

fn sqrt_n(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    kernel(attrs, inputs, Some(f64::sqrt))
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let ids = PartialShape::of_rank(1).merge(&inputs[1].shape).and_then(|ids| ids.merge(&inputs[2].shape));
    ids.map_err(|error| error.context("`indices` and `segment_ids` must be vectors of one length"))?;
    let mut count = None;
    if let Some(input) = inputs.get(3) {
        scalar(input, "num_segments")?;
        count =
            input.value.as_ref().map(|value| sizes(value, "num_segments")).transpose()?.map(|count| count[0]);
    }
    Ok(vec![match any_rows(&inputs[0])?.dims() {
        Some(dims) => PartialShape::new([&[count], &dims[1..]].concat()),
        None => PartialShape::unknown(),
    }])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor], divisor: Divisor) -> Result<Outputs<Tensor>> {
    let specs: Vec<_> = inputs.iter().map(|&input| input.clone().into()).collect();
    let stated = shape(attrs, &specs)?[0].dim(0);
    let (data, picks, ids) = (inputs[0], inputs[1].to_indices()?, inputs[2].to_indices()?);
    let rows = data.shape().dims()[0];
    if let Some(pick) = picks.iter().find(|pick| !(0..rows as i64).contains(pick)) {
        return Err(invalid!("index {pick} is not in [0, {rows})"));
    }
    let count = stated.unwrap_or_else(|| ids.last().map_or(0, |&last| last.max(0) as usize + 1));
    let segments = splits::from_row_ids(ids, count).map_err(|error| error.context("`segment_ids`"))?;
    let shape = Shape::from([count]).concat(&data.shape().dims()[1..]);
    Ok([dispatch!(number data.dtype(), T => combine::<T>(data.as_slice()?, &picks, &segments, divisor, shape))?].into())
}

fn combine<T: Number>(
    data: &[T],
    picks: &[i64],
    segments: &[usize],
    divisor: Divisor,
    shape: Shape,
) -> Result<Tensor> {
    let (mut out, width) = (filled(&shape, T::default())?, shape.dims()[1..].iter().product::<usize>());
    in_parallel(
        &mut out,
        width,
        picks.len().div_ceil(segments.len()),
        #[inline(always)]
        |offset, out: &mut [T]| {
            let mut sums = vec![T::Wide::default(); width];
            for (out, segment) in out.chunks_exact_mut(width).zip(splits::ranges(&segments[offset / width..]))
            {
                sums.fill(T::Wide::default());
                for &row in &picks[segment.clone()] {
                    for (sum, &value) in sums.iter_mut().zip(&data[row as usize * width..]) {
                        *sum = sum.plus(value.cast());
                    }
                }
                let divisor = divisor.map(|divisor| divisor(segment.len().max(1) as f64));
                for (out, sum) in out.iter_mut().zip(&sums) {
                    *out = divisor.map_or(sum.cast(), |divisor| T::from_f64(sum.cast::<f64>() / divisor));
                }
            }
        },
    );
    Tensor::new(shape, out)
}
