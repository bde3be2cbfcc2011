//! `_FusedElementwise`: elementwise ops, and sums along the last axis, in one pass.
//!
//! A program is a list of steps such as `Mul 0 2`, `Erf 3` or `Const 0.5`. The numbers after an op name values: first
//! the inputs, and then the result of each step.

use tensorweir_kernels::Cpu;
use tensorweir_kernels::program::{Binary, Operand, Program, Step, Unary};

use super::{ARGS, FLOAT, NUM_ARGS, OUTPUT};
use crate::error::invalid;
use crate::op::{AttrDef, AttrKind, Attrs, OpDef, Outputs};
use crate::tensor::allocate;
use crate::{PartialShape, Result, Shape, Tensor};

/// Each step takes memory for a whole row.
const MAX_STEPS: usize = 128;

pub(super) static ELEMENTWISE: OpDef = OpDef::new(
    "_FusedElementwise",
    |attrs, inputs| {
        let program = decode_program(inputs.len(), attrs.strings("program")?)?;
        Ok(vec![shape(&program, inputs.iter().map(|input| input.shape.clone()))?])
    },
    kernel,
)
.with_inputs(&[ARGS])
.with_outputs(OUTPUT)
.with_attrs(&[FLOAT, NUM_ARGS, AttrDef::new("program", AttrKind::Strings)]);

pub(crate) fn unary_named(op: &str) -> Option<Unary> {
    Some(match op {
        "Abs" => Unary::Abs,
        "Erf" => Unary::Erf,
        "Erfc" => Unary::Erfc,
        "Exp" => Unary::Exp,
        "Neg" => Unary::Neg,
        "Reciprocal" => Unary::Reciprocal,
        "Relu" => Unary::Relu,
        "Relu6" => Unary::Relu6,
        "Rsqrt" => Unary::Rsqrt,
        "Sigmoid" => Unary::Sigmoid,
        "Sqrt" => Unary::Sqrt,
        "Square" => Unary::Square,
        "Tanh" => Unary::Tanh,
        _ => return None,
    })
}

pub(crate) fn binary_named(op: &str) -> Option<Binary> {
    Some(match op {
        "Add" | "AddV2" => Binary::Add,
        "Div" | "RealDiv" => Binary::Div,
        "Maximum" => Binary::Maximum,
        "Minimum" => Binary::Minimum,
        "Mul" => Binary::Mul,
        "SquaredDifference" => Binary::SquaredDifference,
        "Sub" => Binary::Sub,
        _ => return None,
    })
}

pub(crate) fn encode_program(steps: &[Step]) -> Vec<String> {
    let encode = |step: &Step| match step {
        Step::Constant(value) => format!("Const {value:?}"),
        Step::Unary(op, x) => format!("{op:?} {x}"),
        Step::Binary(op, x, y) => format!("{op:?} {x} {y}"),
        Step::Sum(x) => format!("Sum {x}"),
        Step::Mean(x) => format!("Mean {x}"),
    };
    steps.iter().map(encode).collect()
}

pub(super) fn decode_program(inputs: usize, steps: &[String]) -> Result<Program> {
    let decode = |step: &String| {
        let (op, rest) = step.split_once(' ')?;
        Some(match (op, rest.split_once(' ')) {
            (_, Some((x, y))) => Step::Binary(binary_named(op)?, x.parse().ok()?, y.parse().ok()?),
            ("Const", None) => Step::Constant(rest.parse().ok()?),
            ("Sum", None) => Step::Sum(rest.parse().ok()?),
            ("Mean", None) => Step::Mean(rest.parse().ok()?),
            (_, None) => Step::Unary(unary_named(op)?, rest.parse().ok()?),
        })
    };
    let decoded = Some(steps)
        .filter(|steps| steps.len() <= MAX_STEPS)
        .and_then(|steps| steps.iter().map(decode).collect());
    decoded.and_then(|steps| Program::new(inputs, steps)).ok_or_else(|| invalid!("the program is malformed"))
}

/// The last axis is the program's business, and the others broadcast.
fn shape(program: &Program, inputs: impl Iterator<Item = PartialShape>) -> Result<PartialShape> {
    let (mut outer, mut widths, mut is_scalar) = (PartialShape::scalar(), Vec::new(), true);
    for input in inputs {
        let Some(dims) = input.dims() else { return Ok(PartialShape::unknown()) };
        let (&width, others) = dims.split_last().unwrap_or((&Some(1), &[]));
        outer = outer.broadcast(&PartialShape::new(others.iter().copied()))?;
        is_scalar &= dims.is_empty();
        widths.push(width);
    }
    let fit = |widths: Vec<usize>| {
        program.width(&widths).ok_or_else(|| invalid!("last axes of {widths:?} do not broadcast"))
    };
    let width = widths.into_iter().collect::<Option<_>>().map(fit).transpose()?;
    Ok(if is_scalar { outer } else { outer.concat(&PartialShape::new([width])) })
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let program = decode_program(inputs.len(), attrs.strings("program")?)?;
    let shape: Shape =
        shape(&program, inputs.iter().map(|input| input.shape().into()))?.to_shape().unwrap_or_default();
    let outer = &shape.dims()[..shape.rank().saturating_sub(1)];
    let mut operands = Vec::with_capacity(inputs.len());
    for input in inputs {
        let (&width, own) = input.shape().dims().split_last().unwrap_or((&1, &[]));
        let outer = std::iter::repeat_n(1, outer.len() - own.len()).chain(own.iter().copied()).collect();
        operands.push(Operand { values: input.as_slice()?, width, outer });
    }
    let mut values = allocate(&shape)?;
    program.run(Cpu::detect(), &operands, outer, &mut values);
    Ok([Tensor::new(shape, values)?].into())
}
