//! Takes the steps of a program on one block of rows.

use std::iter::zip;

use pulp::{Simd, WithSimd};

use super::{Binary, Program, Step, Unary};
use crate::simd::sum;
use crate::{Cpu, math};

/// A value in one block.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    /// Its rows end to end or, if it is shared, the one that stands for all.
    pub(super) values: &'a [f32],
    pub(super) width: usize,
    pub(super) is_shared: bool,
}

impl<'a> View<'a> {
    #[inline(always)]
    fn row(&self, row: usize) -> &'a [f32] {
        if self.is_shared { self.values } else { &self.values[row * self.width..][..self.width] }
    }
}

impl Program {
    /// The room that [`evaluate`](Self::evaluate) needs, if no value of a block has more than `length` elements.
    pub(super) fn room(&self, length: usize) -> usize {
        self.steps.len() * length.max(1).next_multiple_of(16)
    }

    /// The result for `rows` rows. `views` has the inputs, and is given the steps' values too.
    pub(super) fn evaluate<'a>(
        &self,
        cpu: Cpu,
        rows: usize,
        views: &mut Vec<View<'a>>,
        room: &'a mut [f32],
    ) -> View<'a> {
        struct Work<'a, 'v>((&'v Program, usize, &'v mut Vec<View<'a>>, &'a mut [f32]));
        impl WithSimd for Work<'_, '_> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                let (program, rows, views, room) = self.0;
                program.take_steps(simd, rows, views, room);
            }
        }
        cpu.0.dispatch(Work((self, rows, views, room)));
        views[views.len() - 1]
    }

    #[inline(always)]
    fn take_steps<'a, S: Simd>(
        &self,
        simd: S,
        rows: usize,
        views: &mut Vec<View<'a>>,
        mut room: &'a mut [f32],
    ) {
        for step in &self.steps {
            let (width, is_shared) = match *step {
                Step::Constant(_) => (1, true),
                Step::Unary(_, x) => (views[x].width, views[x].is_shared),
                Step::Sum(x) | Step::Mean(x) => (1, views[x].is_shared),
                Step::Binary(_, x, y) => {
                    let (x, y) = (views[x], views[y]);
                    (if x.width == 1 { y.width } else { x.width }, x.is_shared && y.is_shared)
                }
            };
            let length = if is_shared { width } else { rows * width };
            let (own, rest) = std::mem::take(&mut room).split_at_mut(length.next_multiple_of(16));
            let out = &mut own[..length];
            room = rest;
            match *step {
                Step::Constant(value) => out[0] = value,
                Step::Unary(function, x) => unary(function, views[x].values, out),
                Step::Binary(function, x, y) => binary(function, views[x], views[y], width, out),
                Step::Sum(x) => sum_rows(simd, views[x], 1.0, out),
                Step::Mean(x) => sum_rows(simd, views[x], views[x].width as f32, out),
            }
            views.push(View { values: out, width, is_shared });
        }
    }
}

#[inline(always)]
fn unary(function: Unary, values: &[f32], out: &mut [f32]) {
    macro_rules! each {
        (|$x:ident| $formula:expr) => {
            for (out, &$x) in zip(out, values) {
                *out = $formula;
            }
        };
    }
    match function {
        Unary::Abs => each!(|x| x.abs()),
        Unary::Erf => each!(|x| math::erf(x)),
        Unary::Erfc => each!(|x| math::erfc(x)),
        Unary::Exp => each!(|x| math::exp(x)),
        Unary::Neg => each!(|x| -x),
        Unary::Reciprocal => each!(|x| 1.0 / x),
        Unary::Relu => each!(|x| if x < 0.0 { 0.0 } else { x }),
        Unary::Relu6 => each!(|x| x.clamp(0.0, 6.0)),
        Unary::Rsqrt => each!(|x| 1.0 / x.sqrt()),
        Unary::Sigmoid => each!(|x| math::sigmoid(x)),
        Unary::Sqrt => each!(|x| x.sqrt()),
        Unary::Square => each!(|x| x * x),
        Unary::Tanh => each!(|x| math::tanh(x)),
    }
}

#[inline(always)]
fn binary(function: Binary, x: View<'_>, y: View<'_>, width: usize, out: &mut [f32]) {
    match function {
        Binary::Add => pairs(x, y, width, out, |x, y| x + y),
        Binary::Div => pairs(x, y, width, out, |x, y| x / y),
        // NaN on either side is the result.
        Binary::Maximum => pairs(x, y, width, out, |x, y| if x > y || x.is_nan() { x } else { y }),
        Binary::Minimum => pairs(x, y, width, out, |x, y| if x < y || x.is_nan() { x } else { y }),
        Binary::Mul => pairs(x, y, width, out, |x, y| x * y),
        Binary::SquaredDifference => pairs(x, y, width, out, |x, y| (x - y) * (x - y)),
        Binary::Sub => pairs(x, y, width, out, |x, y| x - y),
    }
}

#[inline(always)]
fn pairs(x: View<'_>, y: View<'_>, width: usize, out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    // Unless an operand is stretched along just one axis, the whole block is one long row.
    let is_flat = [x, y].iter().all(|view| view.values.len() == out.len() || view.values.len() == 1);
    for (row, out) in out.chunks_exact_mut(if is_flat { out.len() } else { width }.max(1)).enumerate() {
        match if is_flat { (x.values, y.values) } else { (x.row(row), y.row(row)) } {
            (xs, &[y]) => {
                for (out, &x) in zip(out, xs) {
                    *out = function(x, y);
                }
            }
            (&[x], ys) => {
                for (out, &y) in zip(out, ys) {
                    *out = function(x, y);
                }
            }
            (xs, ys) => {
                for (out, (&x, &y)) in zip(out, zip(xs, ys)) {
                    *out = function(x, y);
                }
            }
        }
    }
}

#[inline(always)]
fn sum_rows<S: Simd>(simd: S, x: View<'_>, divisor: f32, out: &mut [f32]) {
    /// A long row is summed in pieces, or its small terms would be rounded away.
    const PIECE: usize = 4096;
    for (row, out) in out.iter_mut().enumerate() {
        let mut total = 0.0;
        for piece in x.row(row).chunks(PIECE) {
            total += f64::from(sum(simd, piece));
        }
        *out = total as f32 / divisor;
    }
}
