//! Shapes and indexing.

use super::{Dims, Operand};
use crate::error::invalid;
use crate::op::Attrs;
use crate::{Context, DType, Handle, Result, Tensor};

impl Context {
    /// The lengths of the axes, as an `int64` vector. No op runs if they are known.
    pub fn shape(&self, x: impl Operand) -> Result<Handle> {
        let x = x.to_handle(self, None)?;
        match x.shape().to_shape() {
            Some(shape) => Ok(shape.to_vector()),
            None => self.execute_one("Shape", &[&*x], Attrs::new().with("out_type", DType::I64)),
        }
    }

    /// The same elements under other lengths, one of which may be -1 for whatever is left.
    pub fn reshape(&self, x: impl Operand, dims: impl Dims) -> Result<Handle> {
        self.with_dims("Reshape", &x, &dims)
    }

    /// The same elements in the shape of `like`.
    pub fn reshape_like(&self, x: impl Operand, like: &Handle) -> Result<Handle> {
        let x = x.to_handle(self, None)?;
        let is_same = x.shape().to_shape().is_some() && x.shape() == like.shape();
        if is_same { Ok(x.into_owned()) } else { self.reshape(&*x, self.shape(like)?) }
    }

    /// Stretches `x` to a shape, by NumPy's rule.
    pub fn broadcast_to(&self, x: impl Operand, dims: impl Dims) -> Result<Handle> {
        self.with_dims("BroadcastTo", &x, &dims)
    }

    /// Puts the axes in the order of `permutation`.
    pub fn transpose(&self, x: impl Operand, permutation: impl Dims) -> Result<Handle> {
        self.with_dims("Transpose", &x, &permutation)
    }

    /// Repeats `x` along each axis.
    pub fn tile(&self, x: impl Operand, multiples: impl Dims) -> Result<Handle> {
        self.with_dims("Tile", &x, &multiples)
    }

    /// A tensor whose every element is the scalar `value`.
    pub fn fill(&self, dims: impl Dims, value: impl Operand) -> Result<Handle> {
        self.op("Fill", &[&dims.to_vector(), &*value.to_handle(self, None)?])
    }

    /// Zeros of a numeric type, or `false`.
    pub fn zeros(&self, dtype: DType, dims: impl Dims) -> Result<Handle> {
        self.fill(dims, self.constant(0, dtype)?)
    }

    /// Ones of a numeric type, or `true`.
    pub fn ones(&self, dtype: DType, dims: impl Dims) -> Result<Handle> {
        self.fill(dims, self.constant(1, dtype)?)
    }

    /// The numbers from `start` up to `limit` in steps of `delta`. Plain numbers take the type of a tensor
    /// among them, or else of `start`.
    pub fn range(&self, start: impl Operand, limit: impl Operand, delta: impl Operand) -> Result<Handle> {
        let start = start.to_handle(self, limit.own_dtype().or(delta.own_dtype()))?;
        let like = Some(start.dtype());
        self.op("Range", &[&*start, &*limit.to_handle(self, like)?, &*delta.to_handle(self, like)?])
    }

    /// Inserts an axis of length 1.
    pub fn expand_dims(&self, x: impl Operand, axis: i64) -> Result<Handle> {
        self.op("ExpandDims", &[&*x.to_handle(self, None)?, &Tensor::scalar(axis).into()])
    }

    /// Removes these axes of length 1, or all such axes if none is named.
    pub fn squeeze(&self, x: impl Operand, axes: &[i64]) -> Result<Handle> {
        self.execute_one(
            "Squeeze",
            &[&*x.to_handle(self, None)?],
            Attrs::new().with("squeeze_dims", axes.to_vec()),
        )
    }

    /// Joins tensors along an axis that they have.
    pub fn concat(&self, parts: &[&Handle], axis: i64) -> Result<Handle> {
        self.op("ConcatV2", &[parts, &[&Tensor::scalar(axis).into()]].concat())
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&self, parts: &[&Handle], axis: i64) -> Result<Handle> {
        self.execute_one("Pack", parts, Attrs::new().with("axis", axis))
    }

    /// Takes `x` apart along an axis whose length is known.
    pub fn unstack(&self, x: impl Operand, axis: i64) -> Result<Vec<Handle>> {
        let x = x.to_handle(self, None)?;
        let shape = x.shape();
        let count = shape.rank().and_then(|rank| shape.dim(crate::tensor::axis(axis, rank).ok()?));
        let count = count.ok_or_else(|| invalid!("Unpack: {shape} has no known length on axis {axis}"))?;
        Ok(self
            .execute("Unpack", &[&*x], Attrs::new().with("num", count as i64).with("axis", axis))?
            .into_vec())
    }

    /// Cuts `x` into `count` equal parts along an axis.
    pub fn split(&self, x: impl Operand, count: usize, axis: i64) -> Result<Vec<Handle>> {
        let inputs = [&self.constant(axis, DType::I32)?, &*x.to_handle(self, None)?];
        Ok(self.execute("Split", &inputs, Attrs::new().with("num_split", count as i64))?.into_vec())
    }

    /// The box that starts at `begin`. A size of -1 reaches to the end of its axis.
    pub fn slice(&self, x: impl Operand, begin: impl Dims, size: impl Dims) -> Result<Handle> {
        self.op("Slice", &[&*x.to_handle(self, None)?, &begin.to_vector(), &size.to_vector()])
    }

    /// Adds zeros before and after each axis.
    pub fn pad(&self, x: impl Operand, paddings: &[[i64; 2]]) -> Result<Handle> {
        let paddings = Tensor::new([paddings.len(), 2], paddings.as_flattened().to_vec())?;
        self.op("Pad", &[&*x.to_handle(self, None)?, &paddings.into()])
    }

    /// The slices at `indices` along an axis.
    pub fn gather(&self, x: impl Operand, indices: impl Operand, axis: i64) -> Result<Handle> {
        let (x, indices) = (x.to_handle(self, None)?, indices.to_handle(self, None)?);
        self.op("GatherV2", &[&*x, &*indices, &Tensor::scalar(axis).into()])
    }

    /// Adds a last axis of `depth` zeros, with a one at each index.
    pub fn one_hot(&self, indices: impl Operand, depth: usize, dtype: DType) -> Result<Handle> {
        let depth = self.constant(depth as i64, DType::I32)?;
        self.op(
            "OneHot",
            &[&*indices.to_handle(self, None)?, &depth, &self.constant(1, dtype)?, &self.constant(0, dtype)?],
        )
    }

    fn with_dims(&self, name: &str, x: &dyn Operand, dims: &dyn Dims) -> Result<Handle> {
        self.op(name, &[&*x.to_handle(self, None)?, &dims.to_vector()])
    }
}
