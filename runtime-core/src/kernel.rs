//! What kernels share: vector instructions, cores, and half precision.

use smallvec::SmallVec;
use tensorweir_kernels::{Cpu, threads};

use crate::op::Outputs;
use crate::tensor::{Element, Primitive, allocate};
use crate::{DType, Result, Tensor, bf16, f16};

/// The least work, in simple operations on one element, that pays for moving data to another core.
const PARALLEL_COST: usize = 1 << 17;

/// Runs `work` compiled for the widest vectors that this CPU has.
///
/// That holds only for code that is inlined here, so mark the closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    Cpu::detect().vectorize(work)
}

/// Calls `work`, [`vectorized`], with parts of `out` and their offsets: on all cores if that pays, and else
/// once. Parts are multiples of `unit`, and each element costs about `cost` simple operations.
#[inline(always)]
pub(crate) fn in_parallel<T: Send>(
    out: &mut [T],
    unit: usize,
    cost: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    split(out, unit, cost, &|offset, part| {
        vectorized(
            #[inline(always)]
            || work(offset, part),
        );
    });
}

/// Not generic over the work, so that it is compiled once for each element type.
fn split<T: Send>(out: &mut [T], unit: usize, cost: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let (unit, parts) = (unit.max(1), out.len().saturating_mul(cost) / (PARALLEL_COST / 2));
    if out.is_empty() {
        return;
    }
    if parts < 2 || out.len() <= unit || threads::count() == 1 {
        return work(0, out);
    }
    // More parts than threads, so that one which wakes late holds nobody up.
    let length = out.len().div_ceil(parts.min(4 * threads::count())).next_multiple_of(unit);
    threads::for_each_chunk(out, length, &|index, part| work(index * length, part));
}

/// Runs a kernel that knows no half types: their inputs are widened to f32, and f32 outputs narrowed back.
pub(crate) fn through_f32(
    inputs: &[&Tensor],
    kernel: impl FnOnce(&[&Tensor]) -> Result<Outputs<Tensor>>,
) -> Result<Outputs<Tensor>> {
    let is_half = |dtype: &DType| matches!(dtype, DType::F16 | DType::BF16);
    let Some(half) = inputs.iter().map(|input| input.dtype()).find(is_half) else { return kernel(inputs) };
    let wide: SmallVec<[Tensor; 4]> = inputs.iter().map(|input| widen(input)).collect::<Result<_>>()?;
    let outputs = kernel(&wide.iter().collect::<SmallVec<[_; 4]>>())?;
    outputs.into_iter().map(|output| narrow(output, half)).collect()
}

fn widen(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        DType::F16 => convert::<f16, f32>(x),
        DType::BF16 => convert::<bf16, f32>(x),
        _ => Ok(x.clone()),
    }
}

fn narrow(x: Tensor, half: DType) -> Result<Tensor> {
    match (x.dtype(), half) {
        (DType::F32, DType::F16) => convert::<f32, f16>(&x),
        (DType::F32, _) => convert::<f32, bf16>(&x),
        _ => Ok(x),
    }
}

fn convert<T: Primitive, U: Primitive + Element>(x: &Tensor) -> Result<Tensor> {
    let mut out = allocate::<U>(x.shape())?;
    out.extend(x.as_slice::<T>()?.iter().map(|value| value.cast::<U>()));
    Tensor::new(x.shape().clone(), out)
}
