//! Finding the distinct elements or slices of a tensor, and those that another lacks.

use foldhash::{HashMap, HashSet};

use super::gather::take;
use super::identity::index_vector;
use super::known::{integers, unranked};
use super::transpose::permuted;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{Primitive, allocate, axis, dispatch};
use crate::{Bytes, DType, PartialShape, Result, Tensor};

const ELEMENT: AttrDef = AttrDef::dtype("T", DType::PRIMITIVES_OR_STRING);
const INDEX: AttrDef = AttrDef::index("out_idx");
const X: Arg = Arg::typed("x", "T");
const X_AND_AXIS: &[Arg] = &[X, Arg::typed("axis", "Taxis")];
const WITH_AXIS: &[AttrDef] =
    &[ELEMENT, AttrDef::dtype("Taxis", DType::INDICES).or(|| DType::I64.into()), INDEX];

pub(super) static UNIQUE: OpDef = unique_op::<2>("Unique");
pub(super) static UNIQUE_WITH_COUNTS: OpDef = unique_op::<3>("UniqueWithCounts");
pub(super) static UNIQUE_V2: OpDef = unique_op::<2>("UniqueV2").with_inputs(X_AND_AXIS).with_attrs(WITH_AXIS);
pub(super) static UNIQUE_WITH_COUNTS_V2: OpDef =
    unique_op::<3>("UniqueWithCountsV2").with_inputs(X_AND_AXIS).with_attrs(WITH_AXIS);

pub(super) static LIST_DIFF: OpDef =
    OpDef::new("ListDiff", |_, _| Ok(vec![PartialShape::of_rank(1); 2]), difference)
        .with_inputs(&[X, Arg::typed("y", "T")])
        .with_outputs(&[Arg::typed("out", "T"), Arg::typed("idx", "out_idx")])
        .with_attrs(&[ELEMENT, INDEX]);

const fn unique_op<const OUTPUTS: usize>(name: &'static str) -> OpDef {
    const ALL: &[Arg] = &[Arg::typed("y", "T"), Arg::typed("idx", "out_idx"), Arg::typed("count", "out_idx")];
    OpDef::new(name, shape::<OUTPUTS>, unique::<OUTPUTS>)
        .with_inputs(&[X])
        .with_outputs(ALL.split_at(OUTPUTS).0)
        .with_attrs(&[ELEMENT, INDEX])
}

/// The axis whose slices are compared, if it is known. An op that names none needs a vector.
fn compared_axis(inputs: &[Spec]) -> Result<Option<usize>> {
    let named = inputs.get(1).map_or(Ok(Some(Default::default())), |input| integers(input, "axis"))?;
    match (named.as_deref(), inputs[0].shape.rank()) {
        (Some([]), _) => inputs[0].shape.with_rank(1).map(|_| Some(0)),
        (Some(&[named]), Some(rank)) => axis(named, rank).map(Some),
        (Some([_]) | None, _) => Ok(None),
        (Some(named), _) => Err(invalid!("`axis` can name at most one axis, not {named:?}")),
    }
}

fn shape<const OUTPUTS: usize>(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let mut shapes = [unranked()?, vec![PartialShape::of_rank(1); OUTPUTS - 1]].concat();
    if let Some(at) = compared_axis(inputs)? {
        let mut dims = inputs[0].shape.dims().unwrap_or(&[None]).to_vec();
        shapes[1] = PartialShape::new([dims[at].take()]);
        shapes[0] = PartialShape::new(dims);
    }
    Ok(shapes)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Text(&'a Bytes),
    Bits(u64),
    /// NaN equals nothing, so it is known by its position.
    Alone(usize),
}

fn keys(x: &Tensor) -> Result<Vec<Key<'_>>> {
    if let Ok(texts) = x.as_slice::<Bytes>() {
        return Ok(texts.iter().map(Key::Text).collect());
    }
    let is_float = x.dtype().is_float();
    dispatch!(primitive x.dtype(), T => {
        let key = |(at, value): (usize, &T)| match value.cast::<f64>() {
            float if float.is_nan() => Key::Alone(at),
            // Adding zero turns -0 into 0.
            float if is_float => Key::Bits((float + 0.0).to_bits()),
            _ => Key::Bits(value.cast()),
        };
        Ok(x.as_slice::<T>()?.iter().enumerate().map(key).collect())
    })
}

fn unique<const OUTPUTS: usize>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let specs: Vec<Spec> = inputs.iter().map(|&input| input.clone().into()).collect();
    let (x, at) = (inputs[0], compared_axis(&specs)?.unwrap_or(0));
    let mut dims = x.shape().dims().to_vec();
    // With the axis in front, the keys of each slice are adjacent.
    let mut order = Vec::from_iter(0..dims.len());
    order.swap(0, at);
    let slices = permuted(x, &order)?;
    let (keys, width) = (keys(&slices)?, x.len() / dims[at].max(1));
    // Empty slices take no room, so their number can be anything.
    allocate::<u64>(&[dims[at]].into())?;
    let (mut seen, mut firsts, mut numbers, mut counts) =
        (HashMap::default(), Vec::new(), Vec::new(), Vec::new());
    for slice in 0..dims[at] {
        let number = *seen.entry(&keys[slice * width..][..width]).or_insert(firsts.len());
        if number == firsts.len() {
            firsts.push(slice);
            counts.push(0);
        }
        counts[number] += 1;
        numbers.push(number);
    }
    dims[at] = firsts.len();
    let dtype = attrs.dtype("out_idx")?;
    let values = take(x, at..at + 1, 0, &firsts, dims[..].into());
    [values, index_vector(&numbers, dtype), index_vector(&counts, dtype)].into_iter().take(OUTPUTS).collect()
}

fn difference(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    inputs.iter().try_for_each(|input| PartialShape::from(input.shape()).with_rank(1).map(drop))?;
    let removed: HashSet<_> =
        keys(inputs[1])?.into_iter().filter(|key| !matches!(key, Key::Alone(_))).collect();
    let keys = keys(inputs[0])?;
    let kept: Vec<_> = (0..keys.len()).filter(|&at| !removed.contains(&keys[at])).collect();
    let values = take(inputs[0], 0..1, 0, &kept, [kept.len()].into());
    [values, index_vector(&kept, attrs.dtype("out_idx")?)].into_iter().collect()
}
