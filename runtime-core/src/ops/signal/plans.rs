//! A cache of FFT plans, which take longer to make than to run on a few frames.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// A plan holds a few numbers for each point, so these two bound the cache to some tens of megabytes.
const MAX_PLANS: usize = 16;
const MAX_CACHED_LENGTH: usize = 1 << 15;

/// With the plan's type, this tells one plan from another.
type PlanKey = (usize, FftDirection);

/// The least recently used comes first.
static PLANS: Mutex<Vec<(PlanKey, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());

pub(super) fn complex<T: FftNum>(length: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
    cached((length, direction), || FftPlanner::new().plan_fft(length, direction))
}

pub(super) fn from_real<T: FftNum>(length: usize) -> Arc<dyn RealToComplex<T>> {
    cached((length, FftDirection::Forward), || RealFftPlanner::new().plan_fft_forward(length))
}

pub(super) fn to_real<T: FftNum>(length: usize) -> Arc<dyn ComplexToReal<T>> {
    cached((length, FftDirection::Inverse), || RealFftPlanner::new().plan_fft_inverse(length))
}

/// `make` must use a new planner, since a planner keeps every plan that it has made.
fn cached<P: Any + Clone + Send>(key: PlanKey, make: impl FnOnce() -> P) -> P {
    if key.0 > MAX_CACHED_LENGTH {
        return make();
    }
    let mut plans = PLANS.lock();
    let found = plans.iter().position(|(other, plan)| *other == key && plan.is::<P>());
    let found = found.and_then(|at| plans.remove(at).1.downcast::<P>().ok());
    let plan = found.unwrap_or_else(|| Box::new(make()));
    if plans.len() == MAX_PLANS {
        plans.remove(0);
    }
    plans.push((key, plan.clone()));
    *plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_in_use_outlives_many_others_and_the_cache_stays_bounded() {
        let kept = from_real::<f32>(400);
        for length in 1..3 * MAX_PLANS {
            assert_eq!(to_real::<f32>(length).len(), length);
            assert!(Arc::ptr_eq(&kept, &from_real(400)));
        }
        assert_eq!(PLANS.lock().len(), MAX_PLANS);
    }
}
