//! The weights of a fused layer: a tensor, or what a plan has prepared from one.

use tensorweir_kernels::{Cpu, Matrix, Packed, Weights, Winograd};

use crate::{DType, Result, Shape, Tensor, Variant};

struct Prepared {
    shape: Shape,
    form: Form,
}

enum Form {
    Packed(Packed),
    /// With the filter itself, for the images that Winograd's method declines.
    Winograd(Winograd, Tensor),
}

/// The weights as a matrix whose rows are their first `axes` axes.
fn matrix(weights: &Tensor, axes: usize) -> Result<Matrix<'_>> {
    let (rows, columns) = weights.shape().dims().split_at(axes.min(weights.shape().rank()));
    Ok(Matrix::new(weights.as_slice()?, [rows.iter().product(), columns.iter().product()]))
}

fn prepared(weights: &Tensor, form: Form) -> Tensor {
    Tensor::scalar(Variant::new(Prepared { shape: weights.shape().clone(), form }))
}

pub(super) fn pack(weights: &Tensor, axes: usize) -> Option<Tensor> {
    // A matrix of a few columns would be mostly padding.
    let matrix =
        matrix(weights, axes).ok().filter(|matrix| matrix.dims()[1] >= 16 || weights.len() < 1 << 16)?;
    Some(prepared(weights, Form::Packed(Packed::new(Cpu::detect(), matrix))))
}

/// For a filter of 3 by 3.
pub(super) fn transform(filter: &Tensor) -> Option<Tensor> {
    let winograd = Winograd::new(Cpu::detect(), matrix(filter, 3).ok()?)?;
    Some(prepared(filter, Form::Winograd(winograd, filter.clone())))
}

/// A kernel's second input.
pub(super) struct LayerWeights<'a> {
    pub(super) shape: &'a Shape,
    pub(super) matrix: Weights<'a>,
    pub(super) winograd: Option<&'a Winograd>,
}

impl<'a> LayerWeights<'a> {
    pub(super) fn of(input: &'a Tensor, axes: usize) -> Result<Self> {
        if input.dtype() != DType::Variant {
            return Ok(Self { shape: input.shape(), matrix: matrix(input, axes)?.into(), winograd: None });
        }
        let Prepared { shape, form } = input.as_slice::<Variant>()?[0].get()?;
        Ok(match form {
            Form::Packed(packed) => Self { shape, matrix: packed.into(), winograd: None },
            Form::Winograd(winograd, filter) => {
                Self { shape, matrix: matrix(filter, axes)?.into(), winograd: Some(winograd) }
            }
        })
    }
}
