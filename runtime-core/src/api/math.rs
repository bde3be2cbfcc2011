//! Elementwise maths and reductions.

use super::Operand;
use crate::op::Attrs;
use crate::{Axes, Context, DType, Handle, Result, Tensor};

macro_rules! unary {
    ($($method:ident $op:literal $doc:literal,)*) => {$(
        #[doc = concat!($doc, " (`", $op, "`).")]
        pub fn $method(&self, x: impl Operand) -> Result<Handle> {
            self.unary($op, &x)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $op:literal $doc:literal,)*) => {$(
        #[doc = concat!($doc, ", with broadcasting (`", $op, "`).")]
        pub fn $method(&self, a: impl Operand, b: impl Operand) -> Result<Handle> {
            self.binary($op, &a, &b)
        }
    )*};
}

impl Context {
    binary! {
        add "AddV2" "`a + b`",
        sub "Sub" "`a - b`",
        mul "Mul" "`a * b`",
        div "RealDiv" "`a / b`",
        floor_div "FloorDiv" "`a / b`, rounded down",
        floor_mod "FloorMod" "The remainder of `floor_div`",
        pow "Pow" "`a` to the power of `b`",
        maximum "Maximum" "The greater of each pair",
        minimum "Minimum" "The lesser of each pair",
        squared_difference "SquaredDifference" "`(a - b)²`",
        equal "Equal" "`a == b`",
        not_equal "NotEqual" "`a != b`",
        less "Less" "`a < b`",
        less_equal "LessEqual" "`a <= b`",
        greater "Greater" "`a > b`",
        greater_equal "GreaterEqual" "`a >= b`",
        logical_and "LogicalAnd" "`a && b`",
        logical_or "LogicalOr" "`a || b`",
    }

    unary! {
        neg "Neg" "`-x`",
        abs "Abs" "The magnitude",
        sign "Sign" "-1, 0 or 1",
        square "Square" "`x²`",
        sqrt "Sqrt" "The square root",
        rsqrt "Rsqrt" "One over the square root",
        reciprocal "Reciprocal" "`1 / x`",
        exp "Exp" "`eˣ`",
        log "Log" "The natural logarithm",
        log1p "Log1p" "`log(1 + x)`, exact for small `x`",
        sin "Sin" "The sine",
        cos "Cos" "The cosine",
        tanh "Tanh" "The hyperbolic tangent",
        sigmoid "Sigmoid" "`1 / (1 + e⁻ˣ)`",
        erf "Erf" "The error function",
        floor "Floor" "Rounds down",
        ceil "Ceil" "Rounds up",
        round "Round" "Rounds to the nearest whole number, and halves to even",
        relu "Relu" "`max(x, 0)`",
        relu6 "Relu6" "`min(max(x, 0), 6)`",
        elu "Elu" "`x` above 0, and `eˣ - 1` below",
        softplus "Softplus" "`log(1 + eˣ)`",
        logical_not "LogicalNot" "`!x`",
        identity "Identity" "The same value, under a new handle",
        stop_gradient "StopGradient" "The same value, through which no gradient flows",
        zeros_like "ZerosLike" "Zeros of the same type and shape",
        ones_like "OnesLike" "Ones of the same type and shape",
        softmax "Softmax" "Probabilities along the last axis",
        log_softmax "LogSoftmax" "The logarithm of `softmax`",
    }

    /// A scalar of `dtype`.
    pub fn constant(&self, number: impl Operand, dtype: DType) -> Result<Handle> {
        Ok(number.to_handle(self, Some(dtype))?.into_owned())
    }

    /// `a` where `condition` holds and `b` elsewhere, with broadcasting (`SelectV2`).
    pub fn select(&self, condition: impl Operand, a: impl Operand, b: impl Operand) -> Result<Handle> {
        let (yes, no) = (a.to_handle(self, b.own_dtype())?, b.to_handle(self, a.own_dtype())?);
        self.op("SelectV2", &[&*condition.to_handle(self, None)?, &*yes, &*no])
    }

    /// The sum of tensors of one shape (`AddN`).
    pub fn add_n(&self, terms: &[&Handle]) -> Result<Handle> {
        self.op("AddN", terms)
    }

    /// Converts to `dtype`. Integers wrap, and floats round to the nearest float or towards zero.
    ///
    /// A float outside an integer type's range saturates and NaN gives 0; TensorFlow leaves both undefined.
    pub fn cast(&self, x: impl Operand, dtype: DType) -> Result<Handle> {
        self.execute_one("Cast", &[&*x.to_handle(self, None)?], Attrs::new().with("DstT", dtype))
    }

    /// Sums along `axes`. Integers wrap.
    pub fn sum(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce("Sum", &x, axes.into())
    }

    /// Multiplies along `axes`. Integers wrap.
    pub fn prod(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce("Prod", &x, axes.into())
    }

    /// Averages along `axes`. Integers round towards zero. The mean of no floats is NaN.
    pub fn mean(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce("Mean", &x, axes.into())
    }

    /// The least along `axes`: NaN if any is NaN, and the type's highest value if there are none.
    pub fn min(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce("Min", &x, axes.into())
    }

    /// The greatest along `axes`: NaN if any is NaN, and the type's lowest value if there are none.
    pub fn max(&self, x: impl Operand, axes: impl Into<Axes>) -> Result<Handle> {
        self.reduce("Max", &x, axes.into())
    }

    /// The position of the greatest along `axis`, as `int64`.
    pub fn argmax(&self, x: impl Operand, axis: i64) -> Result<Handle> {
        self.op("ArgMax", &[&*x.to_handle(self, None)?, &Tensor::scalar(axis).into()])
    }

    /// The position of the least along `axis`, as `int64`.
    pub fn argmin(&self, x: impl Operand, axis: i64) -> Result<Handle> {
        self.op("ArgMin", &[&*x.to_handle(self, None)?, &Tensor::scalar(axis).into()])
    }

    /// Undoes broadcasting: sums `x` down to the shape of `like`.
    pub fn sum_to(&self, x: impl Operand, like: &Handle) -> Result<Handle> {
        let x = x.to_handle(self, None)?;
        let axes = match (x.shape().to_shape(), like.shape().to_shape()) {
            (Some(from), Some(to)) if from == to => return Ok(x.into_owned()),
            (Some(from), Some(to)) => {
                let kept = |axis: usize| to.dims().get((axis + to.rank()).checked_sub(from.rank())?);
                Tensor::indices((0..from.rank()).filter(|&axis| kept(axis).is_none_or(|&dim| dim == 1)))
                    .into()
            }
            _ => {
                let shapes = [&self.shape(&*x)?, &self.shape(like)?];
                self.execute("BroadcastGradientArgs", &shapes, Attrs::new())?.swap_remove(1)
            }
        };
        self.reshape_like(self.op("Sum", &[&*x, &axes])?, like)
    }

    fn reduce(&self, name: &str, x: &dyn Operand, axes: Axes) -> Result<Handle> {
        let x = x.to_handle(self, None)?;
        let listed = match axes.listed.or_else(|| Some((0..).take(x.shape().rank()?).collect())) {
            Some(listed) => Tensor::vector(listed).into(),
            None => self.range(0, self.op("Rank", &[&*x])?, 1)?,
        };
        self.execute_one(name, &[&*x, &listed], Attrs::new().with("keep_dims", axes.keep_dims))
    }
}
