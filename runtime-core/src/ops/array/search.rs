//! Finding the elements that are set, or are largest.

use super::backward::{first, sum_into, whole};
use super::gather::{take, within};
use super::identity::index_vector;
use super::known::{planned, scalar, sizes};
use super::strided::Layout;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, Backward, OpDef, Outputs, Spec};
use crate::ops::cast::cast;
use crate::tensor::{Number, Primitive, allocate, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static WHERE: OpDef = OpDef::new("Where", where_shape, coordinates)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::fixed("index", DType::I64)])
    .with_attrs(&[AttrDef::dtype("T", DType::PRIMITIVES).or(|| DType::Bool.into())]);

pub(super) static TOP_KV2: OpDef = OpDef::new("TopKV2", top_shape, top)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("k", "Tk")])
    .with_outputs(&[Arg::typed("values", "T"), Arg::typed("indices", "index_type")])
    .with_attrs(&[
        AttrDef::new("sorted", AttrKind::Bool).or(|| true.into()),
        AttrDef::dtype("T", DType::NUMBERS),
        AttrDef::dtype("Tk", DType::INTEGERS).or(|| DType::I32.into()),
        AttrDef::dtype("index_type", DType::INTEGERS).or(|| DType::I32.into()),
    ])
    .with_gradient(top_gradient);

pub(super) static UNRAVEL_INDEX: OpDef = OpDef::new("UnravelIndex", unraveled_shape, unravel)
    .with_inputs(&[Arg::typed("indices", "Tidx"), Arg::typed("dims", "Tidx")])
    .with_outputs(&[Arg::typed("output", "Tidx")])
    .with_attrs(&[AttrDef::index("Tidx")]);

fn unraveled_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let indices = &inputs[0].shape;
    if let Some([_, _, ..] | [Some(0)]) = indices.dims() {
        return Err(invalid!(
            "`indices` must be a scalar or a vector that is not empty, but has shape {indices}"
        ));
    }
    Ok(vec![PartialShape::new(inputs[1].shape.with_rank(1)?).concat(indices)])
}

fn unravel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, whole) = (planned(unraveled_shape, attrs, inputs)?, inputs[1].to_shape()?);
    let size = whole.elements()?;
    let flat =
        inputs[0].to_indices()?.iter().map(|&index| within(index, size)).collect::<Result<Vec<_>>>()?;
    let mut out = allocate::<i64>(&shape)?;
    for (length, stride) in Layout::of(whole.dims()).axes {
        out.extend(flat.iter().map(|at| (at / stride as usize % length) as i64));
    }
    Ok([cast(&Tensor::new(shape, out)?, inputs[0].dtype())?].into())
}

fn where_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([None, inputs[0].shape.rank()])])
}

fn coordinates(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let x = inputs[0];
    if x.shape().rank() == 0 {
        return Err(invalid!("the input cannot be a scalar"));
    }
    let set: Result<Vec<bool>> = dispatch!(primitive x.dtype(), T => Ok(x.as_slice::<T>()?.iter().map(|value| value.cast()).collect()));
    let (set, layout) = (set?, Layout::of(x.shape().dims()));
    let found = || (0..set.len()).filter(|&at| set[at]);
    let shape = Shape::from([found().count(), x.shape().rank()]);
    let mut out = allocate::<i64>(&shape)?;
    for at in found() {
        out.extend(layout.axes.iter().map(|&(length, stride)| (at / stride as usize % length) as i64));
    }
    Ok([Tensor::new(shape, out)?].into())
}

fn top_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "k")?;
    let k = inputs[1].value.as_ref().map(|k| sizes(k, "k")).transpose()?.map(|k| k[0]);
    let shape = match (inputs[0].shape.dims(), k) {
        (None, _) => PartialShape::unknown(),
        (Some([]), _) => return Err(invalid!("the input cannot be a scalar")),
        (Some([.., Some(length)]), Some(k)) if k > *length => {
            return Err(invalid!("cannot take the top {k} of rows of {length}"));
        }
        (Some([outer @ .., _]), _) => PartialShape::new([outer, &[k]].concat()),
    };
    Ok(vec![shape; 2])
}

fn top(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, shape) = (inputs[0], planned(top_shape, attrs, inputs)?);
    let last = shape.rank() - 1;
    let (width, k) = (x.shape().dims()[last], shape.dims()[last]);
    let picks = dispatch!(number x.dtype(), T => largest::<T>(x, width, k))?;
    let indices = index_vector(&picks, attrs.dtype("index_type")?)?.reshape(shape.clone())?;
    Ok([take(x, last..last + 1, last, &picks, shape)?, indices].into_iter().collect())
}

/// The positions of each row's `k` largest, in order. NaN is largest, and of equals the first wins.
fn largest<T: Number>(x: &Tensor, width: usize, k: usize) -> Result<Vec<usize>> {
    let (mut picks, mut order) = (Vec::new(), Vec::new());
    for row in x.as_slice::<T>()?.chunks_exact(width.max(1)).filter(|_| k > 0) {
        let is_nan = |at: usize| row[at].cast::<f64>().is_nan();
        let descending = |&a: &usize, &b: &usize| {
            row[b].partial_cmp(&row[a]).unwrap_or_else(|| is_nan(b).cmp(&is_nan(a))).then(a.cmp(&b))
        };
        order.clear();
        order.extend(0..width);
        order.select_nth_unstable_by(k - 1, descending).0.sort_unstable_by(descending);
        picks.extend_from_slice(&order[..k]);
    }
    Ok(picks)
}

fn top_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, attrs) = (&op.inputs[0], Attrs::new().with("batch_dims", -1_i64));
    first(op, |dy| {
        sum_into(cx, x, &cx.shape(x)?, dy, |numbers| {
            cx.execute_one("GatherV2", &[numbers, &op.outputs[1], &whole(-1)], attrs.clone())
        })
    })
}
