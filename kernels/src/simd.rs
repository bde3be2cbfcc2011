//! The instruction set, and the few vector operations that `pulp` does not offer as we need them.

use pulp::{Arch, Simd};

/// The vector instructions that kernels use.
#[derive(Clone, Copy, Debug)]
pub struct Cpu(pub(crate) Arch);

/// Evaluates `$body` with `$simd` bound to the instructions of `$cpu`, and compiled for them.
///
/// That holds only for code that is inlined here, so what the body calls is `#[inline(always)]`.
macro_rules! with_simd {
    ($cpu:expr, |$simd:ident, $argument:ident: $type:ty| -> $result:ty $body:block) => {{
        struct Work<'a>($type, std::marker::PhantomData<&'a ()>);
        impl<'a> pulp::WithSimd for Work<'a> {
            type Output = $result;
            #[inline(always)]
            fn with_simd<S: pulp::Simd>(self, $simd: S) -> $result {
                let $argument = self.0;
                $body
            }
        }
        $cpu.0.dispatch(Work($argument, std::marker::PhantomData))
    }};
}
pub(crate) use with_simd;

impl Cpu {
    /// The widest that this processor has.
    pub fn detect() -> Self {
        Self(Arch::new())
    }

    /// Runs `work` compiled for these instructions. That holds only for code that is inlined here, so mark the
    /// closure and what it calls `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.dispatch(work)
    }

    /// The most columns of a panel of weights.
    pub(crate) fn widest_panel(self) -> usize {
        let (lanes, vectors) = self.0.dispatch(Registers);
        lanes * vectors
    }

    /// The columns of a panel, for weights that have `columns`: whole vectors, and as even as they can be.
    pub(crate) fn panel_width(self, columns: usize) -> usize {
        let (lanes, most) = self.0.dispatch(Registers);
        let vectors = columns.div_ceil(lanes).max(1);
        vectors.div_ceil(vectors.div_ceil(most)) * lanes
    }

    /// Every set that this processor can run.
    #[cfg(test)]
    pub(crate) fn all() -> Vec<Self> {
        let mut all = vec![Self(Arch::Scalar), Self::detect()];
        #[cfg(target_arch = "x86_64")]
        all.extend(pulp::x86::V3::try_new().map(|simd| Self(Arch::V3(simd))));
        all
    }
}

/// Finds the lanes of a vector, and the most vectors in one row of a tile.
struct Registers;

impl pulp::WithSimd for Registers {
    type Output = (usize, usize);

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Self::Output {
        // Six rows of sums, one of weights and a broadcast value must fit.
        (S::F32_LANES, if S::REGISTER_COUNT >= 32 { 4 } else { 2 })
    }
}

/// Reads a whole vector or, if `count` is less than its lanes, that many values and zeros.
///
/// # Safety
/// That many values can be read at `from`.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd>(simd: S, from: *const f32, count: usize) -> S::f32s {
    // SAFETY: the caller vouches for the values, and neither read needs alignment.
    unsafe {
        if count >= S::F32_LANES {
            from.cast::<S::f32s>().read_unaligned()
        } else {
            simd.mask_load_ptr_f32s(first_lanes(simd, count), from)
        }
    }
}

/// Writes a whole vector or, if `count` is less than its lanes, that many of them.
///
/// # Safety
/// The caller alone may write that many values at `to`.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd>(simd: S, to: *mut f32, count: usize, values: S::f32s) {
    // SAFETY: the caller vouches for the room, and neither write needs alignment.
    unsafe {
        if count >= S::F32_LANES {
            to.cast::<S::f32s>().write_unaligned(values);
        } else {
            simd.mask_store_ptr_f32s(first_lanes(simd, count), to, values);
        }
    }
}

/// A plain mask. The one that `pulp` would make calls a routine, around which all sums would be spilled.
#[inline(always)]
fn first_lanes<S: Simd>(simd: S, count: usize) -> pulp::MemMask<S::m32s> {
    pulp::MemMask::new(simd.mask_between_m32s(0, count as u32).mask())
}

/// NaN stays NaN.
#[inline(always)]
pub(crate) fn clamp<S: Simd>(simd: S, x: S::f32s, [low, high]: [f32; 2]) -> S::f32s {
    let (low, high) = (simd.splat_f32s(low), simd.splat_f32s(high));
    if cfg!(target_arch = "x86_64") && S::F32_LANES > 1 {
        // These instructions give their second operand if either is NaN.
        return simd.min_f32s(high, simd.max_f32s(low, x));
    }
    let x = simd.select_f32s(simd.less_than_f32s(x, low), low, x);
    simd.select_f32s(simd.greater_than_f32s(x, high), high, x)
}

/// Asks for the line at `address`, which may be anything, to be brought to the second-level cache.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The sum of `values`, added in lanes.
#[inline(always)]
pub(crate) fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (vectors, rest) = S::as_simd_f32s(values);
    let (pairs, odd) = vectors.as_chunks::<2>();
    let mut sums = [odd.first().copied().unwrap_or(simd.splat_f32s(0.0)), simd.splat_f32s(0.0)];
    for pair in pairs {
        sums = [simd.add_f32s(sums[0], pair[0]), simd.add_f32s(sums[1], pair[1])];
    }
    simd.reduce_sum_f32s(simd.add_f32s(sums[0], sums[1])) + rest.iter().sum::<f32>()
}
