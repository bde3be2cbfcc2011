//! `Einsum`, as one batched matrix product between rearranged operands.

use std::collections::BTreeMap;

use super::matmul::BATCH_MAT_MUL;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{COUNT, Dim, planned, unranked};
use crate::ops::array::strided::{Layout, read, write};
use crate::tensor::{Primitive, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static EINSUM: OpDef = OpDef::new("Einsum", shape, kernel)
    .with_inputs(&[Arg::several("inputs", "N", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[AttrDef::new("equation", AttrKind::String), COUNT, AttrDef::dtype("T", DType::NUMBERS)]);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Named(char),
    /// An axis of an ellipsis, counted from its end. Only these broadcast.
    Elided(usize),
}

/// A label for each axis of the inputs and of the output.
struct Equation {
    inputs: Vec<Vec<Label>>,
    output: Vec<Label>,
    lengths: BTreeMap<Label, Dim>,
}

/// The labels of a term whose ellipsis, if it has one, stands for `elided` axes.
fn labels(term: &str, elided: usize) -> Result<Vec<Label>> {
    let (before, after, elided) = term.split_once("...").map_or((term, "", 0), |(a, b)| (a, b, elided));
    if before.contains('.') || after.contains('.') || before.len() + after.len() > Shape::MAX_RANK {
        return Err(invalid!("{term:?} is not a valid term"));
    }
    let middle = (0..elided).rev().map(Label::Elided);
    Ok(before.chars().map(Label::Named).chain(middle).chain(after.chars().map(Label::Named)).collect())
}

impl Equation {
    fn parse(attrs: &Attrs, shapes: &[&[Dim]]) -> Result<Self> {
        let text = attrs.string("equation")?.replace(' ', "");
        let (terms, result) = text.split_once("->").ok_or_else(|| invalid!("{text:?} has no `->`"))?;
        if terms.split(',').count() != shapes.len() || shapes.len() > 2 {
            return Err(invalid!(
                "{text:?} must have a term for each of 1 or 2 inputs, and got {}",
                shapes.len()
            ));
        }
        let (mut inputs, mut lengths, mut widest) = (Vec::new(), BTreeMap::new(), 0);
        for (term, &dims) in terms.split(',').zip(shapes) {
            let elided = dims.len().saturating_sub(labels(term, 0)?.len());
            let own = labels(term, elided)?;
            if own.len() != dims.len() {
                return Err(invalid!("{term:?} does not fit an input of rank {}", dims.len()));
            }
            for (&label, &dim) in own.iter().zip(dims) {
                let known = lengths.entry(label).or_insert(dim);
                let (old, new) = (PartialShape::new([*known]), PartialShape::new([dim]));
                let both = if let Label::Named(_) = label { old.merge(&new) } else { old.broadcast(&new) };
                *known = both.map_err(|_| invalid!("{text:?} pairs axes of lengths {old} and {new}"))?.dim(0);
            }
            widest = widest.max(elided);
            inputs.push(own);
        }
        let output = labels(result, widest)?;
        if widest > 0 && !result.contains("...") {
            return Err(invalid!("the output of {text:?} needs an ellipsis"));
        }
        if output.iter().any(|label| !lengths.contains_key(label)) {
            return Err(invalid!("the output of {text:?} has a label that no input has"));
        }
        Ok(Self { inputs, output, lengths })
    }

    fn dims(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|label| self.lengths[label].unwrap_or(0)).collect()
    }

    /// Walks a tensor with the axes `own` in the order `wanted`. A repeated label walks a diagonal.
    fn layout(&self, own: &[Label], wanted: &[Label]) -> Layout {
        let source = Layout::of(self.dims(own).dims());
        let axis = |label: &Label| {
            let strides = own.iter().zip(&source.axes).filter(|(other, _)| *other == label);
            (self.lengths[label].unwrap_or(0), strides.map(|(_, axis)| axis.1).sum())
        };
        Layout { offset: 0, axes: wanted.iter().map(axis).collect() }
    }

    /// `x` with one axis for each group of labels, summed over the labels in no group.
    fn arrange(&self, x: &Tensor, own: &[Label], groups: [&[Label]; 3]) -> Result<Tensor> {
        let kept = groups.concat();
        let summed = distinct(own, |label| !kept.contains(label));
        let order = [&kept[..], &summed].concat();
        let mut x = x.clone();
        if order != own {
            x = read(&x, &self.layout(own, &order), self.dims(&order))?;
        }
        let count = |labels: &[Label]| self.dims(labels).elements();
        if !summed.is_empty() {
            let column = Shape::from([count(&summed)?, 1]);
            let ones = dispatch!(number x.dtype(), T => Tensor::new(column.clone(), filled(&column, T::from_i64(1))?))?;
            x = multiply(&x.reshape([count(&kept)?, count(&summed)?])?, &ones, false)?;
        }
        x.reshape([count(groups[0])?, count(groups[1])?, count(groups[2])?])
    }
}

fn distinct(labels: &[Label], keep: impl Fn(&Label) -> bool) -> Vec<Label> {
    let firsts =
        labels.iter().enumerate().filter(|&(at, label)| keep(label) && !labels[..at].contains(label));
    firsts.map(|(_, &label)| label).collect()
}

fn multiply(a: &Tensor, b: &Tensor, transpose_b: bool) -> Result<Tensor> {
    let attrs = Attrs::new().with("adj_x", false).with("adj_y", transpose_b);
    Ok(BATCH_MAT_MUL.compute(&attrs, &[a, b])?.remove(0))
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(shapes) = inputs.iter().map(|input| input.shape.dims()).collect::<Option<Vec<_>>>() else {
        return unranked();
    };
    let equation = Equation::parse(attrs, &shapes)?;
    Ok(vec![PartialShape::new(equation.output.iter().map(|label| equation.lengths[label]))])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    if inputs.iter().any(|input| input.is_empty()) {
        return Ok([Tensor::zeros(inputs[0].dtype(), shape)?].into());
    }
    let shapes: Vec<PartialShape> = inputs.iter().map(|input| input.shape().into()).collect();
    let equation = Equation::parse(attrs, &shapes.iter().filter_map(PartialShape::dims).collect::<Vec<_>>())?;
    // Without its axes of length 1, an operand has nothing left to broadcast.
    let own = |side: usize| -> Vec<Label> {
        let axes = equation.inputs[side].iter().zip(inputs[side].shape().dims());
        axes.filter(|&(_, &length)| length != 1).map(|(&label, _)| label).collect()
    };
    let output: Vec<_> =
        equation.output.iter().copied().filter(|label| equation.lengths[label] != Some(1)).collect();
    let left = own(0);
    let (result, order) = if inputs.len() == 1 {
        let order = distinct(&output, |_| true);
        (equation.arrange(inputs[0], &left, [&order, &[], &[]])?, order)
    } else {
        let right = own(1);
        let batch = distinct(&left, |label| right.contains(label) && output.contains(label));
        let depth = distinct(&left, |label| right.contains(label) && !output.contains(label));
        let rows = distinct(&left, |label| !right.contains(label) && output.contains(label));
        let columns = distinct(&right, |label| !left.contains(label) && output.contains(label));
        // The product reads either order, so weights need not be copied.
        let transpose = right.last().is_some_and(|label| depth.contains(label));
        let groups: [&[Label]; 3] =
            if transpose { [&batch, &columns, &depth] } else { [&batch, &depth, &columns] };
        let a = equation.arrange(inputs[0], &left, [&batch, &rows, &depth])?;
        let b = equation.arrange(inputs[1], &right, groups)?;
        (multiply(&a, &b, transpose)?, [batch, rows, columns].concat())
    };
    let result = if order == output {
        result.reshape(shape)?
    } else if order.len() == output.len() {
        read(&result, &equation.layout(&order, &output), shape)?
    } else {
        let mut zeros = Tensor::zeros(result.dtype(), shape)?;
        write(&result, &mut zeros, &equation.layout(&output, &order))?;
        zeros
    };
    Ok([result].into())
}
