//! Lays a column out as tensors. `batch` is the shape of the records: `[n]`, or `[]` for a single one.

use std::ops::Range;

use super::column::Column;
use crate::error::invalid;
use crate::ops::ragged::splits::{longest, ranges};
use crate::tensor::{allocate, dispatch, filled};
use crate::{Element, PartialShape, Result, Shape, Tensor};

impl Column {
    /// The indices, values and dense shape.
    pub(super) fn sparse(&self, batch: &Shape) -> Result<[Tensor; 3]> {
        let dims = batch.dims().iter().copied().chain(self.steps.as_deref().map(longest));
        let dense_shape = Tensor::vector(dims.chain([longest(&self.splits)]).map(|dim| dim as i64));
        let shape = Shape::from([self.values.len(), dense_shape.len()]);
        let mut indices = allocate::<i64>(&shape)?;
        let mut add_row = |position: &[usize], length: usize| {
            for value in 0..length {
                indices
                    .extend(position[1 - batch.rank()..].iter().chain([&value]).map(|&index| index as i64));
            }
        };
        match &self.steps {
            None => ranges(&self.splits).enumerate().for_each(|(record, row)| add_row(&[record], row.len())),
            Some(steps) => {
                for (record, rows) in ranges(steps).enumerate() {
                    for (step, row) in ranges(&self.splits[rows.start..=rows.end]).enumerate() {
                        add_row(&[record, step], row.len());
                    }
                }
            }
        }
        Ok([Tensor::new(shape, indices)?, self.values.clone(), dense_shape])
    }

    /// A feature of a fixed shape, or of one whose first axis is unknown and is padded.
    pub(super) fn dense(&self, batch: &Shape, shape: &PartialShape, default: &Tensor) -> Result<Tensor> {
        if let Some(shape) = shape.to_shape() {
            return self.fixed(batch, &shape, default);
        }
        let item: Option<Shape> = shape.dims().and_then(|dims| dims.iter().skip(1).copied().collect());
        let item = item.ok_or_else(|| invalid!("only the first axis of its shape {shape} may be unknown"))?;
        if default.len() != 1 {
            return Err(invalid!("its padding must be one value, not shape {}", default.shape()));
        }
        let width = item.elements()?;
        if let Some((index, row)) =
            ranges(&self.splits).enumerate().find(|(_, row)| !row.len().is_multiple_of(width))
        {
            return Err(invalid!("example {index}: {} values do not fit shape {shape}", row.len()));
        }
        let items = longest(&self.splits).checked_div(width).unwrap_or(0);
        let shape = batch.concat(&[items]).concat(item.dims());
        dispatch!(any default.dtype(), T => self.padded::<T>(shape, &self.splits, default.to_scalar()?))
    }

    fn fixed(&self, batch: &Shape, shape: &Shape, default: &Tensor) -> Result<Tensor> {
        let (width, full) = (shape.elements()?, batch.concat(shape.dims()));
        if !default.is_empty() && default.len() != width {
            return Err(invalid!("its default has shape {}, not {shape}", default.shape()));
        }
        if let (Some(index), true) = (self.missing.first(), default.len() != width) {
            return Err(invalid!("example {index}: it is missing and has no default"));
        }
        let misfit = |(index, row): &(usize, Range<usize>)| {
            row.len() != width && self.missing.binary_search(index).is_err()
        };
        if let Some((index, row)) = ranges(&self.splits).enumerate().find(misfit) {
            return Err(invalid!("example {index}: {} values do not fit shape {shape}", row.len()));
        }
        if self.missing.is_empty() {
            return self.values.reshape(full);
        }
        dispatch!(any default.dtype(), T => {
            let (values, default) = (self.values.as_slice::<T>()?, default.as_slice::<T>()?);
            let mut out = allocate::<T>(&full)?;
            for row in ranges(&self.splits) {
                out.extend_from_slice(if row.is_empty() { default } else { &values[row] });
            }
            Tensor::new(full, out)
        })
    }

    /// A feature list whose steps have one shape, padded with zeros, and its length in each record.
    pub(super) fn dense_list(
        &self,
        batch: &Shape,
        step: &PartialShape,
        required: bool,
    ) -> Result<[Tensor; 2]> {
        let step = step.to_shape().ok_or_else(|| invalid!("its shape {step} must be fully known"))?;
        let (width, steps) = (step.elements()?, self.steps.as_deref().unwrap_or_default());
        if let (Some(index), true) = (self.missing.first(), required) {
            return Err(invalid!("example {index}: it is missing and may not be assumed empty"));
        }
        if let Some((index, row)) = ranges(&self.splits).enumerate().find(|(_, row)| row.len() != width) {
            let record = steps.partition_point(|&start| start <= index) - 1;
            let (number, count) = (index - steps[record], row.len());
            return Err(invalid!("example {record}, step {number}: {count} values do not fit shape {step}"));
        }
        let shape = batch.concat(&[longest(steps)]).concat(step.dims());
        let splits: Vec<_> = steps.iter().map(|&start| self.splits[start]).collect();
        let values = dispatch!(any self.values.dtype(), T => self.padded(shape, &splits, T::default()))?;
        Ok([values, Tensor::new(batch.clone(), ranges(steps).map(|rows| rows.len() as i64).collect())?])
    }

    /// `shape` has room for the longest of the rows in each of them.
    fn padded<T: Element>(&self, shape: Shape, splits: &[usize], padding: T) -> Result<Tensor> {
        let (values, width) = (self.values.as_slice::<T>()?, longest(splits));
        let mut out = filled(&shape, padding)?;
        for (index, row) in ranges(splits).enumerate() {
            out[index * width..][..row.len()].clone_from_slice(&values[row]);
        }
        Tensor::new(shape, out)
    }
}
