//! Slow requests are raced, within a budget, and throttling slows all requests.

use std::time::Duration;

use tensorweir_filesystem::FileSystem;
use tokio::time::{Instant, sleep};

use crate::unruly::{Fault, Habits, Unruly, start};
use crate::{BLOCK, builder, cat, metric, noise};

const SECOND: Duration = Duration::from_secs(1);

/// Reads new files of `size` bytes, and says how long that took.
async fn read(fs: &FileSystem, origin: &Unruly, names: std::ops::Range<u64>, size: u64) -> Duration {
    let began = Instant::now();
    for name in names {
        origin.store.insert(name.to_string(), noise(size, name));
        assert_eq!(cat(fs, &format!("t://b/{name}")).await.unwrap(), noise(size, name));
    }
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_and_a_late_body_are_raced() {
    const SIZE: u64 = 64 << 10;
    for (fault, phase) in [(Fault::Stall, "reply"), (Fault::StallInBody, "body"), (Fault::Trickle, "body")] {
        let (_, origin) = start(Duration::MAX, Habits::default());
        let backend = origin.clone();
        let fs = builder().block_size(SIZE).scheme("t", move |_| Ok(backend.clone())).build().unwrap();
        read(&fs, &origin, 0..30, SIZE).await;
        origin.inject([fault]);
        assert!(read(&fs, &origin, 30..31, SIZE).await < SECOND, "{fault:?}");
        assert_eq!(origin.requests().len(), 32);
        assert_eq!(metric(&fs, "weir_origin_hedges_total", ""), 1.0);
        assert_eq!(metric(&fs, "weir_origin_hedge_wins_total", phase), 1.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_head_is_raced() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    origin.store.insert("a", "x");
    for _ in 0..20 {
        fs.stat("t://b/a").await.unwrap();
    }
    origin.inject([Fault::Stall]);
    assert_eq!(tokio::time::timeout(SECOND, fs.stat("t://b/a")).await.unwrap().unwrap().size, 1);
}

#[tokio::test(start_paused = true)]
async fn hedges_add_at_most_one_request_in_twenty() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    for name in 0..200 {
        origin.inject((name % 5 == 0).then_some(Fault::Trickle));
        read(&fs, &origin, name..name + 1, BLOCK).await;
        assert!(metric(&fs, "weir_origin_hedges_total", "") * 20.0 <= (name + 1) as f64);
    }
    assert!((208..=210).contains(&origin.requests().len()));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_raced_while_the_origin_throttles() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    read(&fs, &origin, 0..40, BLOCK).await;
    origin.inject([Fault::Throttle, Fault::Stall]);
    assert!(read(&fs, &origin, 40..41, BLOCK).await > 9 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn one_refusal_holds_back_the_other_requests() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.inject([Fault::Throttle]);
    let bystander = async {
        sleep(Duration::from_millis(1)).await;
        read(&fs, &origin, 1..2, BLOCK).await
    };
    let (_, took) = tokio::join!(read(&fs, &origin, 0..1, BLOCK), bystander);
    assert!((55..120).contains(&took.as_millis()), "{took:?}");
    assert!(read(&fs, &origin, 2..3, BLOCK).await < Duration::from_millis(15));
}
