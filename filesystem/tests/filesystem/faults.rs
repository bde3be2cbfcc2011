//! A flaky origin costs time, never correctness.

use std::time::Duration;

use tensorweir_filesystem::ErrorKind;
use tokio::time::Instant;

use crate::unruly::{Fault, Habits, start};
use crate::{BLOCK, cat, noise};

const URL: &str = "t://b/a";
const DOWN: Fault = Fault::Fail(ErrorKind::Unavailable);

#[tokio::test(start_paused = true)]
async fn passing_faults_are_retried() {
    for fault in [DOWN, Fault::Throttle, Fault::Stall, Fault::Cut, Fault::StallInBody] {
        for ignores_ranges in [false, true] {
            let (fs, origin) = start(Duration::MAX, Habits { ignores_ranges, ..Habits::default() });
            let data = noise(3 * BLOCK + 1, 1);
            origin.store.insert("a", data.clone());
            origin.inject([fault]);
            let file = fs.open(URL).await.unwrap();
            origin.inject([fault]);
            assert_eq!(crate::contents(&file).await.unwrap(), data, "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_resumes_where_it_broke_off() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(BLOCK, 1));
    origin.inject([Fault::Cut; 10]);
    assert_eq!(cat(&fs, URL).await.unwrap(), noise(BLOCK, 1), "progress renews the attempts");
    assert_eq!(origin.requests()[..3], ["GET a 0..4096", "GET a 2048..4096", "GET a 3072..4096"]);
    assert_eq!(fs.snapshot().origin_bytes, BLOCK);
    let metrics = fs.registry().encode_text();
    assert!(metrics.contains("operation=\"get\",outcome=\"unavailable\"} 10\n"), "{metrics}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_download_never_times_out() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(BLOCK, 1));
    origin.inject([Fault::Trickle]);
    assert_eq!(cat(&fs, URL).await.unwrap(), noise(BLOCK, 1));
    assert_eq!(origin.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn retries_are_bounded_and_slower_when_throttled() {
    for (fault, attempts, seconds) in
        [(DOWN, 8, 1..3), (Fault::Throttle, 8, 10..21), (Fault::Stall, 2, 20..21)]
    {
        let ((fs, origin), began) = (start(Duration::MAX, Habits::default()), Instant::now());
        origin.inject([fault; 100]);
        let error = fs.open(URL).await.unwrap_err();
        assert_eq!((error.kind(), origin.requests().len()), (ErrorKind::Unavailable, attempts), "{error}");
        assert!(seconds.contains(&began.elapsed().as_secs()), "{fault:?} took {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_neither_retried_nor_remembered() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "hello");
    origin.inject([Fault::Fail(ErrorKind::Denied)]);
    assert_eq!(fs.open(URL).await.unwrap_err().to_string(), "t://b/a: injected");
    assert_eq!(cat(&fs, URL).await.unwrap(), b"hello");
}

#[tokio::test(start_paused = true)]
async fn a_reply_of_the_wrong_range_or_length_is_refused() {
    for fault in [Fault::Overlong, Fault::WrongRange] {
        let (fs, origin) = start(Duration::MAX, Habits::default());
        origin.store.insert("a", "hello");
        origin.inject([fault; 2]);
        assert_eq!(cat(&fs, URL).await.unwrap_err().kind(), ErrorKind::Corrupt, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_lists_by_its_literal_prefix_and_fails_with_its_listing() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    (0..2500).for_each(|index| origin.store.insert(format!("set/train-{index}"), "x"));
    assert_eq!(fs.glob("t://b/set/train-*").await.unwrap().len(), 2500);
    assert_eq!(origin.requests(), ["LIST set/train-"; 3]);
    origin.inject([Fault::Fail(ErrorKind::Denied)]);
    assert_eq!(fs.glob("t://b/set/*").await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test(start_paused = true)]
async fn an_announced_file_is_there_when_it_is_opened() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(2 * BLOCK, 1));
    fs.announce(URL);
    fs.announce("t://b/missing");
    tokio::time::sleep(Duration::from_secs(1)).await;
    origin.requests();
    assert_eq!(cat(&fs, URL).await.unwrap(), noise(2 * BLOCK, 1));
    assert!(origin.requests().is_empty());
}
