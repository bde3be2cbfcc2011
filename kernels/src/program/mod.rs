//! Several elementwise ops, and sums along the last axis, as one pass over memory.
//!
//! A program is run on a few rows at a time, so all that its steps hand to each other stays in the first-level cache.
//! Any way of writing GELU, swish or a layer norm is such a program, so none of them needs a kernel of its own.

mod evaluate;
mod run;

pub use self::run::Operand;

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are TensorFlow's ops of the same names")]
pub enum Unary {
    Abs,
    Erf,
    Erfc,
    Exp,
    Neg,
    Reciprocal,
    Relu,
    Relu6,
    Rsqrt,
    Sigmoid,
    Sqrt,
    Square,
    Tanh,
}

/// A function of two values. An operand with one column is stretched to the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are TensorFlow's ops of the same names")]
pub enum Binary {
    Add,
    Div,
    Maximum,
    Minimum,
    Mul,
    SquaredDifference,
    Sub,
}

/// One step. Its operands are numbers of values: the inputs come first, and then the result of each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A scalar.
    Constant(f32),
    /// Of each element.
    Unary(Unary, usize),
    /// Of each pair of elements.
    Binary(Binary, usize, usize),
    /// Of each row, as one column.
    Sum(usize),
    /// Of each row, as one column.
    Mean(usize),
}

/// Steps, the last of which gives the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    inputs: usize,
    steps: Vec<Step>,
}

impl Program {
    /// `None` unless there are steps, and each reads only values before its own.
    pub fn new(inputs: usize, steps: Vec<Step>) -> Option<Self> {
        let is_ordered = (inputs..).zip(&steps).all(|(own, step)| match *step {
            Step::Constant(_) => true,
            Step::Unary(_, x) | Step::Sum(x) | Step::Mean(x) => x < own,
            Step::Binary(_, x, y) => x < own && y < own,
        });
        (is_ordered && !steps.is_empty()).then_some(Self { inputs, steps })
    }

    /// Whether it has one input, and treats each element of that alone.
    pub fn is_activation(&self) -> bool {
        self.inputs == 1 && !self.reduces()
    }

    /// The columns of the result, given those of each input. `None` if some step's operands do not fit.
    pub fn width(&self, inputs: &[usize]) -> Option<usize> {
        self.widths(inputs)?.pop()
    }

    fn widths(&self, inputs: &[usize]) -> Option<Vec<usize>> {
        let mut widths = Some(inputs.to_vec()).filter(|inputs| inputs.len() == self.inputs)?;
        for step in &self.steps {
            widths.push(match *step {
                Step::Constant(_) | Step::Sum(_) | Step::Mean(_) => 1,
                Step::Unary(_, x) => widths[x],
                Step::Binary(_, x, y) => match (widths[x], widths[y]) {
                    (1, width) | (width, 1) => width,
                    (width, other) => Some(width).filter(|_| width == other)?,
                },
            });
        }
        Some(widths)
    }

    fn reduces(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Sum(_) | Step::Mean(_)))
    }
}
