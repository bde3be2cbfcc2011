//! What kernels share: vector instructions, cores, and half precision.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::op::Outputs;
use crate::tensor::{Element, Primitive, allocate};
use crate::{DType, Result, Tensor, bf16, f16};

/// The least work, in simple operations on one element, that pays for waking other threads.
const PARALLEL_COST: usize = 1 << 18;

/// How long a thread that has run out of parts waits awake for the others. Being woken takes about as long.
const SPIN: Duration = Duration::from_micros(100);

/// Runs `work` compiled for the widest vectors that this CPU has.
///
/// That holds only for code that is inlined here, so mark the closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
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

/// Not generic over the work, so that rayon is compiled once for each element type.
fn split<T: Send>(out: &mut [T], unit: usize, cost: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let (unit, parts) = (unit.max(1), out.len().saturating_mul(cost) / (PARALLEL_COST / 2));
    if out.is_empty() {
        return;
    }
    if parts < 2 || out.len() <= unit || rayon::current_num_threads() == 1 {
        return work(0, out);
    }
    // More parts than threads, so that one which wakes late holds nobody up.
    let length = out.len().div_ceil(parts.min(4 * rayon::current_num_threads())).next_multiple_of(unit);
    share(out.chunks_mut(length).enumerate(), |(index, part)| work(index * length, part));
}

/// Does `work` on each part, with as many threads as there are cores. The caller is one of them, so it starts
/// at once, and short kernels do not wait for threads to be woken.
pub(crate) fn share<P>(parts: impl ExactSizeIterator<Item = P> + Send, work: impl Fn(P) + Sync) {
    let (helpers, parts) =
        (parts.len().min(rayon::current_num_threads()).saturating_sub(1), Mutex::new(parts));
    with_helpers(helpers, &|| std::iter::from_fn(|| parts.lock().next()).for_each(&work));
}

fn with_helpers(helpers: usize, work: &(dyn Fn() + Sync)) {
    let busy = AtomicUsize::new(helpers);
    rayon::in_place_scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(|_| {
                work();
                busy.fetch_sub(1, Relaxed);
            });
        }
        work();
        let began = Instant::now();
        while busy.load(Relaxed) > 0 && began.elapsed() < SPIN {
            std::thread::yield_now();
        }
    });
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
