use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::in_every_setting;
use crate::threads::for_each;

#[test]
fn each_part_is_done_once_though_callers_run_side_by_side_and_nest() {
    in_every_setting(|_, _| {
        let call = || {
            for parts in (0..40).cycle().take(400) {
                let counts: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
                for_each(parts, &|part| for_each(2, &|_| _ = counts[part].fetch_add(1, Relaxed)));
                assert!(counts.iter().all(|count| count.load(Relaxed) == 2));
            }
        };
        rayon::join(call, call);
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_next_kernel_runs() {
    in_every_setting(|_, _| {
        assert!(catch_unwind(|| for_each(8, &|part| assert!(part != 7, "an expected panic"))).is_err());
        let count = AtomicUsize::new(0);
        for_each(8, &|_| _ = count.fetch_add(1, Relaxed));
        assert_eq!(count.into_inner(), 8);
    });
}
