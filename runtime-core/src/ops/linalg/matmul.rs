//! `MatMul` and `BatchMatMulV2`.

use tensorweir_kernels::{Cpu, Epilogue, Matrix, multiply};

use super::matrix::products;
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs};
use crate::tensor::{Primitive, Real, allocate, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static MAT_MUL: OpDef = OpDef::new(
    "MatMul",
    |attrs, inputs| Ok(vec![PLAIN.shape(attrs, &inputs[0].shape, &inputs[1].shape)?]),
    |attrs, inputs| PLAIN.kernel(attrs, inputs),
)
.with_inputs(&[Arg::typed("a", "T"), Arg::typed("b", "T")])
.with_outputs(&[Arg::typed("product", "T")])
.with_attrs(&[
    AttrDef::dtype("T", DType::NUMBERS),
    AttrDef::flag("transpose_a"),
    AttrDef::flag("transpose_b"),
    AttrDef::flag("grad_a"),
    AttrDef::flag("grad_b"),
])
.with_gradient(|cx, op| PLAIN.gradient(cx, op));

pub(super) static BATCH_MAT_MUL: OpDef = OpDef::new(
    "BatchMatMulV2",
    |attrs, inputs| Ok(vec![BATCHED.shape(attrs, &inputs[0].shape, &inputs[1].shape)?]),
    |attrs, inputs| BATCHED.kernel(attrs, inputs),
)
.with_inputs(&[Arg::typed("x", "T"), Arg::typed("y", "T")])
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(&[
    AttrDef::dtype("T", DType::NUMBERS),
    AttrDef::flag("adj_x"),
    AttrDef::flag("adj_y"),
    AttrDef::flag("grad_x"),
    AttrDef::flag("grad_y"),
])
.with_gradient(|cx, op| BATCHED.gradient(cx, op));

/// How the two ops differ.
struct Kind {
    flags: [&'static str; 2],
    is_batched: bool,
}

const PLAIN: Kind = Kind { flags: ["transpose_a", "transpose_b"], is_batched: false };
const BATCHED: Kind = Kind { flags: ["adj_x", "adj_y"], is_batched: true };

impl Kind {
    fn transposes(&self, attrs: &Attrs) -> Result<[bool; 2]> {
        Ok([attrs.bool(self.flags[0])?, attrs.bool(self.flags[1])?])
    }

    /// A factor's batch axes, and its rows and columns once it is transposed.
    fn split(&self, shape: &PartialShape, transpose: bool) -> Result<(PartialShape, [Option<usize>; 2])> {
        match shape.dims() {
            None if self.is_batched => Ok((PartialShape::unknown(), [None; 2])),
            None => Ok((PartialShape::scalar(), [None; 2])),
            Some(&[ref batch @ .., rows, columns]) if self.is_batched || batch.is_empty() => {
                let dims = if transpose { [columns, rows] } else { [rows, columns] };
                Ok((PartialShape::new(batch.iter().copied()), dims))
            }
            Some(_) => Err(invalid!("shape {shape} is not that of a matrix")),
        }
    }

    fn shape(&self, attrs: &Attrs, a: &PartialShape, b: &PartialShape) -> Result<PartialShape> {
        let transposes = self.transposes(attrs)?;
        let (a_batch, [rows, a_depth]) = self.split(a, transposes[0])?;
        let (b_batch, [b_depth, columns]) = self.split(b, transposes[1])?;
        if a_depth.zip(b_depth).is_some_and(|(a, b)| a != b) {
            let [a_note, b_note] = transposes.map(|transpose| if transpose { " transposed" } else { "" });
            return Err(invalid!("cannot multiply {a}{a_note} by {b}{b_note}"));
        }
        Ok(a_batch.broadcast(&b_batch)?.concat(&PartialShape::new([rows, columns])))
    }

    fn kernel(&self, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
        let shape = self.shape(attrs, &inputs[0].shape().into(), &inputs[1].shape().into())?;
        let shape = shape.to_shape().ok_or_else(|| invalid!("shape {shape} is not fully known"))?;
        let transposes = self.transposes(attrs)?;
        through_f32(inputs, |inputs| {
            let factors = [0, 1].map(|side| Factor { tensor: inputs[side], transpose: transposes[side] });
            let product = match inputs[0].dtype() {
                DType::F32 if is_one_product(factors) => of_one_product(factors, shape),
                DType::F32 => of_floats::<f32>(factors, shape),
                DType::F64 => of_floats::<f64>(factors, shape),
                other => dispatch!(integer other, T => of_integers::<T>(factors, shape)),
            };
            Ok([product?].into())
        })
    }

    fn gradient(&self, cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
        let (a, b, dy) = (&op.inputs[0], &op.inputs[1], op.dy()?);
        let [left, right] = self.transposes(op.attrs)?;
        op.each(|input| {
            let gradient = match input {
                0 if left => cx.matmul_transposed(b, dy, [right, true]),
                0 => cx.matmul_transposed(dy, b, [false, !right]),
                _ if right => cx.matmul_transposed(dy, a, [true, left]),
                _ => cx.matmul_transposed(a, dy, [!left, false]),
            }?;
            Ok(Some(if self.is_batched { cx.sum_to(gradient, &op.inputs[input])? } else { gradient }))
        })
    }
}

/// An input, of rank 2 or more.
#[derive(Clone, Copy)]
struct Factor<'a> {
    tensor: &'a Tensor,
    transpose: bool,
}

impl Factor<'_> {
    fn depth_as_left(self) -> usize {
        split(self.tensor.shape()).1[usize::from(!self.transpose)]
    }

    /// Its matrix for the `index`th product, when its batch axes are stretched to `batch`.
    fn matrix<'v, T: Copy>(self, values: &'v [T], batch: &[usize], mut index: usize) -> Matrix<'v, T> {
        let (own, dims) = split(self.tensor.shape());
        let (mut offset, mut stride) = (0, dims[0] * dims[1]);
        for (&own, &length) in own.iter().rev().zip(batch.iter().rev()) {
            offset += index % length % own * stride;
            (index, stride) = (index / length, stride * own);
        }
        let matrix = Matrix::new(&values[offset..], dims);
        if self.transpose { matrix.transposed() } else { matrix }
    }
}

fn split(shape: &Shape) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = shape.dims().split_at(shape.rank() - 2);
    (batch, [matrix[0], matrix[1]])
}

/// Whether each factor is one matrix. A stack of left ones is a tall one.
fn is_one_product([a, b]: [Factor<'_>; 2]) -> bool {
    let is_single = |factor: Factor<'_>| split(factor.tensor.shape()).0.iter().all(|&length| length == 1);
    is_single(b) && (is_single(a) || !a.transpose)
}

fn of_one_product([a, b]: [Factor<'_>; 2], shape: Shape) -> Result<Tensor> {
    let (mut values, (batch, [rows, columns])) = (allocate(&shape)?, split(a.tensor.shape()));
    let left = Matrix::new(a.tensor.as_slice()?, [batch.iter().product::<usize>() * rows, columns]);
    let (left, right) =
        (if a.transpose { left.transposed() } else { left }, b.matrix(b.tensor.as_slice()?, &[], 0));
    multiply(Cpu::detect(), left, right.into(), Epilogue::default(), &mut values);
    Tensor::new(shape, values)
}

fn of_floats<T: Real>([a, b]: [Factor<'_>; 2], shape: Shape) -> Result<Tensor> {
    let (left, right) = (a.tensor.as_slice::<T>()?, b.tensor.as_slice::<T>()?);
    let ((batch, [rows, columns]), depth) = (split(&shape), a.depth_as_left());
    let values = if !a.transpose && split(b.tensor.shape()).0.iter().all(|&length| length == 1) {
        // With one right factor for all, the left ones are a single tall matrix.
        let rows = split(a.tensor.shape()).0.iter().product::<usize>() * rows;
        products(&shape, [rows, depth, columns], &|_| {
            (Matrix::new(left, [rows, depth]), b.matrix(right, &[], 0))
        })
    } else {
        products(&shape, [rows, depth, columns], &|at| {
            (a.matrix(left, batch, at), b.matrix(right, batch, at))
        })
    }?;
    Tensor::new(shape, values)
}

/// Integers wrap, so the low bits of a 64-bit sum are right for every type.
fn of_integers<T: Primitive>([a, b]: [Factor<'_>; 2], shape: Shape) -> Result<Tensor> {
    let (left, right) = (a.tensor.as_slice::<T>()?, b.tensor.as_slice::<T>()?);
    let ((batch, [rows, columns]), depth) = (split(&shape), a.depth_as_left());
    let mut values = allocate::<T>(&shape)?;
    for index in 0..shape.elements()?.checked_div(rows * columns).unwrap_or(0) {
        let (a, b) = (a.matrix(left, batch, index), b.matrix(right, batch, index));
        for at in 0..rows * columns {
            let term = |k| a.at(at / columns, k).cast::<i64>().wrapping_mul(b.at(k, at % columns).cast());
            values.push(T::from_i64((0..depth).map(term).fold(0, i64::wrapping_add)));
        }
    }
    Tensor::new(shape, values)
}
