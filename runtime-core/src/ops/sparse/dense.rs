//! Ops that make a dense tensor of a sparse one.

use super::coo::{Coo, offset};
use super::{NUMBER, plus, times};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{ANY, planned, scalar, shape_in};
use crate::ops::array::strided::{Layout, read};
use crate::ops::ragged::broadcast_to;
use crate::tensor::{Number, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INDEX_TYPE: AttrDef = AttrDef::dtype("Tindices", DType::INDICES);

pub(super) static TO_DENSE: OpDef = OpDef::new("SparseToDense", dense_shape, to_dense)
    .with_inputs(&[
        Arg::typed("sparse_indices", "Tindices"),
        Arg::typed("output_shape", "Tindices"),
        Arg::typed("sparse_values", "T"),
        Arg::typed("default_value", "T"),
    ])
    .with_outputs(&[Arg::typed("dense", "T")])
    .with_attrs(&[AttrDef::flag("validate_indices").or(|| true.into()), ANY, INDEX_TYPE]);

pub(super) static DENSE_ADD: OpDef =
    OpDef::new("SparseTensorDenseAdd", |_, inputs| Ok(vec![inputs[3].shape.clone()]), add)
        .with_inputs(&[
            Arg::typed("a_indices", "Tindices"),
            Arg::typed("a_values", "T"),
            Arg::typed("a_shape", "Tindices"),
            Arg::typed("b", "T"),
        ])
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs(&[NUMBER, INDEX_TYPE]);

pub(super) static MATMUL: OpDef = OpDef::new("SparseTensorDenseMatMul", product_shape, matmul)
    .with_inputs(&[
        Arg::typed("a_indices", "Tindices"),
        Arg::typed("a_values", "T"),
        Arg::fixed("a_shape", DType::I64),
        Arg::typed("b", "T"),
    ])
    .with_outputs(&[Arg::typed("product", "T")])
    .with_attrs(&[
        NUMBER,
        INDEX_TYPE.or(|| DType::I64.into()),
        AttrDef::flag("adjoint_a"),
        AttrDef::flag("adjoint_b"),
    ]);

fn dense_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[3], "default_value")?;
    Ok(vec![shape_in(&inputs[1])?])
}

fn to_dense(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(dense_shape, attrs, inputs)?;
    // The indices of a vector may be a vector or a scalar, and one value may stand for all.
    let indices = if inputs[0].shape().rank() < 2 {
        inputs[0].reshape([inputs[0].len(), 1])?
    } else {
        inputs[0].clone()
    };
    let values = match inputs[2].shape().rank() {
        0 => broadcast_to(inputs[2], &[indices.shape().dims()[0]].into())?,
        _ => inputs[2].clone(),
    };
    let sparse = Coo::new(&indices, &values, inputs[1])?.in_bounds()?;
    if attrs.bool("validate_indices")? {
        sparse.check_order()?;
    }
    dispatch!(any values.dtype(), T => {
        let mut out = filled::<T>(&shape, inputs[3].to_scalar()?)?;
        for (index, value) in sparse.indices().zip(values.as_slice()?) {
            out[offset(index, shape.dims())].clone_from(value);
        }
        Ok([Tensor::new(shape, out)?].into())
    })
}

fn add(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (sparse, shape, mut out) = (Coo::of(inputs)?.in_bounds()?, inputs[2].to_shape()?, inputs[3].clone());
    if shape != *out.shape() {
        return Err(invalid!("cannot add sparse {shape} to dense {}", out.shape()));
    }
    dispatch!(number out.dtype(), T => {
        let sums = out.make_mut::<T>()?;
        for (index, &value) in sparse.indices().zip(sparse.values.as_slice()?) {
            let sum = &mut sums[offset(index, shape.dims())];
            *sum = plus(*sum, value);
        }
        Ok([out].into())
    })
}

fn product_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (mut a, mut b) = (shape_in(&inputs[2])?.with_rank(2)?, inputs[3].shape.with_rank(2)?);
    for (dims, flag) in [(&mut a, "adjoint_a"), (&mut b, "adjoint_b")] {
        if attrs.bool(flag)? {
            dims.reverse();
        }
    }
    if a[1].zip(b[0]).is_some_and(|(columns, rows)| columns != rows) {
        return Err(invalid!("cannot multiply {} by {}", PartialShape::new(a), PartialShape::new(b)));
    }
    Ok(vec![PartialShape::new([a[0], b[1]])])
}

fn matmul(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, a) = (planned(product_shape, attrs, inputs)?, Coo::of(inputs)?.in_bounds()?);
    let mut layout = Layout::of(inputs[3].shape().dims());
    if attrs.bool("adjoint_b")? {
        layout.axes.reverse();
    }
    let b = read(inputs[3], &layout, layout.axes.iter().map(|&(length, _)| length).collect())?;
    let product =
        dispatch!(number b.dtype(), T => multiply::<T>(&a, attrs.bool("adjoint_a")?, b.as_slice()?, shape));
    Ok([product?].into())
}

fn multiply<T: Number>(a: &Coo<'_>, is_transposed: bool, b: &[T], shape: Shape) -> Result<Tensor> {
    let (mut out, width) = (filled(&shape, T::default())?, shape.dims()[1]);
    for (index, &factor) in a.indices().zip(a.values.as_slice()?) {
        let (row, inner) = if is_transposed { (index[1], index[0]) } else { (index[0], index[1]) };
        for (sum, &term) in out[row as usize * width..][..width].iter_mut().zip(&b[inner as usize * width..])
        {
            *sum = plus(*sum, times(factor, term));
        }
    }
    Tensor::new(shape, out)
}
