//! Buffers that pass from one step of a plan to a later one, and from one run to the next.
//!
//! A plan drops each value after its last use. The next output of about that size then gets memory that is
//! still in the CPU's cache, where the allocator might have handed it back to the system.

use std::any::Any;
use std::cell::RefCell;

use parking_lot::Mutex;

use super::Element;

/// Below this many elements the allocator does as well.
const MIN_ELEMENTS: usize = 4096;
const MAX_BUFFERS: usize = 32;

thread_local! {
    /// Those of the plan that this thread is running, most recently used last.
    static IN_USE: RefCell<Option<Vec<Vec<f32>>>> = const { RefCell::new(None) };
}

/// One plan's idle `float32` buffers.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Vec<f32>>>);

impl Spares {
    /// Lets the tensors that `run` makes and drops on this thread use the buffers. Of runs side by side,
    /// one gets them and the others start with none.
    pub(crate) fn reuse_in<R>(&self, run: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Spares, Option<Vec<Vec<f32>>>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                *self.0.0.lock() = IN_USE.replace(self.1.take()).unwrap_or_default();
            }
        }
        let buffers = std::mem::take(&mut *self.0.lock());
        let _restore = Restore(self, IN_USE.replace(Some(buffers)));
        run()
    }
}

/// A buffer with room for `count` elements, and for at most twice as many. It still holds its old values.
pub(super) fn take<T: Element>(count: usize) -> Option<Vec<T>> {
    with_spares::<T, _>(count, |spares| {
        let fitting = spares.iter().rposition(|buffer| (count..=2 * count).contains(&buffer.capacity()))?;
        Some(spares.remove(fitting))
    })
}

/// Keeps the memory of `values`, if a plan may want it.
pub(super) fn offer<T: 'static>(values: &mut Vec<T>) {
    with_spares(values.capacity(), |spares| {
        if spares.len() == MAX_BUFFERS {
            spares.remove(0);
        }
        spares.push(std::mem::take(values));
        Some(())
    });
}

fn with_spares<T: 'static, R>(count: usize, act: impl FnOnce(&mut Vec<Vec<T>>) -> Option<R>) -> Option<R> {
    if count < MIN_ELEMENTS {
        return None;
    }
    IN_USE.try_with(|spares| act((spares.borrow_mut().as_mut()? as &mut dyn Any).downcast_mut()?)).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor};

    fn zeros(count: usize) -> Tensor {
        Tensor::zeros(DType::F32, [count]).unwrap()
    }

    fn address(tensor: &Tensor) -> *const f32 {
        tensor.as_slice().unwrap().as_ptr()
    }

    #[test]
    fn a_dropped_buffer_serves_a_later_run_and_a_kept_one_does_not() {
        let spares = Spares::default();
        let (dropped, kept) = spares.reuse_in(|| {
            let (mut dropped, kept) = (zeros(9000), zeros(9000));
            dropped.make_mut::<f32>().unwrap().fill(7.0);
            (address(&dropped), kept)
        });
        assert_eq!(spares.0.lock().len(), 1);
        let (small, fitting, another) = spares.reuse_in(|| (zeros(4096), zeros(8000), zeros(8000)));
        assert_eq!(
            [&small, &fitting, &another, &kept].map(|one| address(one) == dropped),
            [false, true, false, false]
        );
        assert!(fitting.as_slice::<f32>().unwrap().iter().all(|&value| value == 0.0));
    }

    #[test]
    fn old_values_never_show_in_an_elementwise_result() {
        let cx = crate::Context::builder().registry(tensorweir_monitoring::Registry::new()).build().unwrap();
        Spares::default().reuse_in(|| {
            // The buffer that is reused held more elements than are needed, and then fewer.
            for count in [9000, 5000, 8000] {
                let x = Tensor::vector(vec![count as f32; count]);
                let sum = cx.add(cx.neg(x).unwrap(), 1_f32).unwrap();
                assert!(sum.as_slice::<f32>().unwrap() == vec![1.0 - count as f32; count]);
            }
        });
    }
}
