//! Derivatives by central differences, to check gradient functions against.

use std::iter;

use super::recorder::Pause;
use crate::error::invalid;
use crate::op::Spec;
use crate::tensor::{Primitive, allocate, dispatch, filled};
use crate::{Context, DType, Handle, Result, Shape, Tensor};

/// The gradient of the sum of `model`'s output for `inputs[index]`, in that input's type and shape.
///
/// It runs the model twice for each element. The step is `∛ε · max(|x|, 1)`, with the `ε` of the
/// coarser of the input's and the output's types, and shrinks where it would leave the model's domain.
/// Expect about 4 digits from `f32` and 10 from `f64`. A sum hides some errors, such as any in a
/// softmax; [`numerical_jacobian`] does not.
pub fn numerical_gradient(
    cx: &Context,
    model: impl Fn(&Context, &[Handle]) -> Result<Handle>,
    inputs: &[Handle],
    index: usize,
) -> Result<Tensor> {
    let _pause = Pause::all();
    let mut probe = Probe::new(cx, &model, inputs, index)?;
    let sums = (0..probe.input.len()).map(|element| Ok(probe.slopes(element)?.iter().sum()));
    let sums: Vec<f64> = sums.collect::<Result<_>>()?;
    narrow(probe.input.dtype(), probe.input.shape(), &sums)
}

/// As [`numerical_gradient`], but `model` is [traced](Context::trace) once, and the function is what runs.
pub fn traced_numerical_gradient(
    cx: &Context,
    model: impl FnOnce(&Context, &[Handle]) -> Result<Handle>,
    inputs: &[Handle],
    index: usize,
) -> Result<Tensor> {
    let parameters: Vec<_> = inputs.iter().map(|input| Spec::new(input.dtype(), input.shape())).collect();
    let traced = cx.trace("model", &parameters, |cx, inputs| Ok([model(cx, inputs)?]))?;
    numerical_gradient(cx, |cx, inputs| Ok(traced.call(cx, inputs)?.swap_remove(0)), inputs, index)
}

/// As [`numerical_gradient`], for each output element apart. The shape is the output's followed by
/// the input's.
pub fn numerical_jacobian(
    cx: &Context,
    model: impl Fn(&Context, &[Handle]) -> Result<Handle>,
    inputs: &[Handle],
    index: usize,
) -> Result<Tensor> {
    let _pause = Pause::all();
    let mut probe = Probe::new(cx, &model, inputs, index)?;
    let (shape, columns) = (probe.output.concat(probe.input.shape().dims()), probe.input.len());
    let mut jacobian = filled(&shape, 0.0)?;
    for column in 0..columns {
        let cells = jacobian.iter_mut().skip(column).step_by(columns);
        iter::zip(cells, probe.slopes(column)?).for_each(|(cell, slope)| *cell = slope);
    }
    narrow(probe.input.dtype(), &shape, &jacobian)
}

type Model<'a> = &'a dyn Fn(&Context, &[Handle]) -> Result<Handle>;

/// Runs a model with one element of one input moved.
struct Probe<'a> {
    cx: &'a Context,
    model: Model<'a>,
    inputs: Vec<Handle>,
    index: usize,
    input: Tensor,
    output: Shape,
    /// The step at `|x| ≤ 1`, which balances rounding against curvature.
    step: f64,
    /// Which outputs are finite at the unmoved input.
    finite: Vec<bool>,
}

impl<'a> Probe<'a> {
    fn new(cx: &'a Context, model: Model<'a>, inputs: &[Handle], index: usize) -> Result<Self> {
        let input =
            inputs.get(index).ok_or_else(|| invalid!("there is no input {index} among {}", inputs.len()))?;
        let input = input.tensor()?.clone();
        let digits = |what: &str, dtype: DType| {
            dtype
                .mantissa_digits()
                .ok_or_else(|| invalid!("{what} is {dtype}, but only floats have gradients"))
        };
        let input_digits = digits(&format!("input {index}"), input.dtype())?;
        let output = model(cx, inputs)?.tensor()?.clone();
        let digits = input_digits.min(digits("the model's output", output.dtype())?);
        Ok(Self {
            cx,
            model,
            inputs: inputs.to_vec(),
            index,
            input,
            output: output.shape().clone(),
            step: (1.0 - f64::from(digits)).exp2().cbrt(),
            finite: widen(&output)?.into_iter().map(f64::is_finite).collect(),
        })
    }

    /// The derivative of each output element by one input element.
    fn slopes(&mut self, element: usize) -> Result<Vec<f64>> {
        let x = widen(&self.input.reshape([self.input.len()])?.slice(element..element + 1)?)?[0];
        let slopes = self.difference(element, x, self.step * x.abs().max(1.0))?;
        let left_domain =
            iter::zip(&slopes, &self.finite).any(|(slope, &finite)| finite && !slope.is_finite());
        if left_domain && x != 0.0 && x.abs() < 1.0 {
            // A step in proportion to `x` does not cross zero, where most domains end.
            return self.difference(element, x, self.step * x.abs());
        }
        Ok(slopes)
    }

    fn difference(&mut self, element: usize, x: f64, step: f64) -> Result<Vec<f64>> {
        let ((high, above), (low, below)) = (self.run(element, x + step)?, self.run(element, x - step)?);
        Ok(iter::zip(above, below).map(|(above, below)| (above - below) / (high - low)).collect())
    }

    /// The element as its type rounds it, and the output there.
    fn run(&mut self, element: usize, x: f64) -> Result<(f64, Vec<f64>)> {
        let mut moved = self.input.clone();
        let rounded = dispatch!(float moved.dtype(), T => moved.make_mut::<T>().map(|values| {
            values[element] = <T as Primitive>::from_f64(x);
            values[element].cast::<f64>()
        }))?;
        self.inputs[self.index] = moved.into();
        let output = (self.model)(self.cx, &self.inputs)?;
        let output = output.tensor()?;
        if *output.shape() != self.output {
            return Err(invalid!(
                "the model's output changed shape from {} to {}",
                self.output,
                output.shape()
            ));
        }
        Ok((rounded, widen(output)?))
    }
}

fn widen(tensor: &Tensor) -> Result<Vec<f64>> {
    dispatch!(float tensor.dtype(), T => Ok(tensor.as_slice::<T>()?.iter().map(|x| x.cast()).collect()))
}

fn narrow(dtype: DType, shape: &Shape, values: &[f64]) -> Result<Tensor> {
    dispatch!(float dtype, T => {
        let mut narrowed = allocate::<T>(shape)?;
        narrowed.extend(values.iter().map(|&value| <T as Primitive>::from_f64(value)));
        Tensor::new(shape.clone(), narrowed)
    })
}
