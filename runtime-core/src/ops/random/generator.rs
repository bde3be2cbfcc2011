//! A source of fresh seeds for the stateless ops.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::error::invalid;
use crate::op::Attrs;
use crate::{Context, DType, Handle, Result, Tensor};
use crate::{Dims, Operand};

/// Draws random tensors, the same ones for the same seed on any number of threads.
///
/// Draw `n`, counting from 0, is what TensorFlow's stateless op gives for the seed `[seed, n]`. A
/// [traced](Context::trace) function makes its draws anew in each call.
///
/// ```
/// use tensorweir_runtime_core::{Context, DType, Generator};
///
/// let (cx, random) = (Context::new()?, Generator::new(7));
/// let weights = random.normal(&cx, DType::F32, [784, 10])?;
/// let again = Generator::new(7).normal(&cx, DType::F32, [784, 10])?;
/// assert_eq!(weights.tensor()?, again.tensor()?);
/// # Ok::<(), tensorweir_runtime_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Generator(Arc<Seeds>);

/// What a generator shares with the functions that were traced with it.
#[derive(Debug)]
pub(crate) struct Seeds {
    seed: i64,
    draws: AtomicI64,
}

impl Seeds {
    pub(crate) fn next(self: &Arc<Self>, cx: &Context) -> Result<Handle> {
        match cx.tracer() {
            Some(tracer) => tracer.seed(self),
            None => Ok(Tensor::vector([self.seed, self.draws.fetch_add(1, Ordering::Relaxed)]).into()),
        }
    }
}

impl Generator {
    /// A generator that has made no draws.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Seeds { seed: seed as i64, draws: AtomicI64::new(0) }))
    }

    /// Floats in `[0, 1)`.
    pub fn uniform(&self, cx: &Context, dtype: DType, dims: impl Dims) -> Result<Handle> {
        self.floats(cx, "StatelessRandomUniform", dtype, &dims)
    }

    /// `int64` values in `range`, which must not be empty.
    pub fn integers(&self, cx: &Context, range: Range<i64>, dims: impl Dims) -> Result<Handle> {
        let [low, high] = [range.start, range.end].map(|bound| Handle::from(Tensor::scalar(bound)));
        cx.op("StatelessRandomUniformInt", &[&dims.to_vector(), &self.0.next(cx)?, &low, &high])
    }

    /// Normal floats, with mean 0 and deviation 1.
    pub fn normal(&self, cx: &Context, dtype: DType, dims: impl Dims) -> Result<Handle> {
        self.floats(cx, "StatelessRandomNormal", dtype, &dims)
    }

    /// As [`normal`](Self::normal), but values outside `(-2, 2)` are drawn again.
    pub fn truncated_normal(&self, cx: &Context, dtype: DType, dims: impl Dims) -> Result<Handle> {
        self.floats(cx, "StatelessTruncatedNormal", dtype, &dims)
    }

    /// Zeroes each element with probability `rate`, in `[0, 1)`, and scales the others to keep the mean.
    pub fn dropout(&self, cx: &Context, x: impl Operand, rate: f64) -> Result<Handle> {
        if !(0.0..1.0).contains(&rate) {
            return Err(invalid!("the dropout rate must be in [0, 1), not {rate}"));
        }
        let x = x.to_handle(cx, None)?;
        if !x.dtype().is_float() {
            return Err(invalid!("dropout needs floats, not {}", x.dtype()));
        }
        // Drawn as f32 for every type, because the half types have too few values to honour a small rate.
        let kept = cx.greater_equal(self.uniform(cx, DType::F32, cx.shape(&*x)?)?, rate)?;
        cx.select(kept, cx.mul(&*x, 1.0 / (1.0 - rate))?, 0.0)
    }

    fn floats(&self, cx: &Context, op: &str, dtype: DType, dims: &dyn Dims) -> Result<Handle> {
        cx.execute_one(op, &[&dims.to_vector(), &self.0.next(cx)?], Attrs::new().with("dtype", dtype))
    }
}
