//! A flaky origin costs time, never correctness.

use std::time::Duration;

use tensorweir_filesystem::ErrorKind;
use tokio::time::{Instant, sleep};

use crate::unruly::{Fault, Habits, start, start_with};
use crate::{BLOCK, cat, noise};

const URL: &str = "t://b/a";
const SECOND: Duration = Duration::from_secs(1);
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
async fn faults_are_retried_for_the_origin_timeout() {
    for (fault, attempts, seconds) in
        [(DOWN, 35..70, 60..61), (Fault::Throttle, 12..22, 60..61), (Fault::Stall, 6..8, 60..71)]
    {
        let ((fs, origin), began) = (start(Duration::MAX, Habits::default()), Instant::now());
        origin.inject([fault; 100]);
        let error = fs.open(URL).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(attempts.contains(&origin.requests().len()), "{error}");
        assert!(seconds.contains(&began.elapsed().as_secs()), "{fault:?} took {:?}", began.elapsed());
    }
    for fault in [DOWN, Fault::Stall] {
        let ((fs, origin), began) = (start_with(|fs| fs.origin_timeout(3 * SECOND)), Instant::now());
        origin.inject([fault; 100]);
        fs.open(URL).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 3, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_address_that_has_never_answered_fails_fast() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    origin.store.insert("a", "hello");
    for seconds in [2, 60] {
        let began = Instant::now();
        origin.inject([Fault::Unreachable; 100]);
        fs.open(URL).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), seconds);
        origin.inject([]);
        cat(&fs, URL).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_within_the_timeout() {
    let ((fs, origin), began) = (start(Duration::ZERO, Habits::default()), Instant::now());
    origin.store.insert("a", "hello");
    origin.inject([Fault::RetryAfter(20 * SECOND)]);
    assert_eq!(cat(&fs, URL).await.unwrap(), b"hello");
    assert_eq!((began.elapsed().as_secs(), origin.requests().len()), (20, 2));

    origin.inject([Fault::RetryAfter(3600 * SECOND)]);
    assert!(fs.open(URL).await.unwrap_err().to_string().ends_with("a pause of 3600 s"));
    assert_eq!(began.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_known_files_through_an_outage_but_not_a_refusal() {
    for fault in [DOWN, Fault::Stall] {
        let (fs, origin) = start_with(|fs| fs.stat_ttl(SECOND).stale_if_error(100 * SECOND));
        origin.store.insert("set/a", "hello");
        cat(&fs, "t://b/set/a").await.unwrap();
        sleep(5 * SECOND).await;

        origin.inject([fault; 1000]);
        let began = Instant::now();
        for _ in 0..100 {
            assert_eq!(cat(&fs, "t://b/set/a").await.unwrap(), b"hello");
            assert!(fs.stat("t://b/set").await.unwrap().is_dir);
        }
        assert_eq!(began.elapsed().as_secs(), 2, "only the first open waits");

        sleep(5 * SECOND).await;
        origin.inject([Fault::Fail(ErrorKind::Denied)]);
        assert_eq!(cat(&fs, "t://b/set/a").await.unwrap_err().kind(), ErrorKind::Denied);

        sleep(100 * SECOND).await;
        origin.inject([fault; 1000]);
        assert_eq!(cat(&fs, "t://b/set/a").await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test(start_paused = true)]
async fn an_origin_is_failing_from_its_third_refusal_until_a_read_succeeds() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    origin.store.insert("a", "hello");
    for is_failing in [false, false, true] {
        // A HEAD that succeeds does not show that the file can be read.
        fs.stat(URL).await.unwrap();
        origin.inject([Fault::Fail(ErrorKind::Denied)]);
        cat(&fs, URL).await.unwrap_err();
        assert_eq!(!fs.snapshot().failing.is_empty(), is_failing);
    }
    let failing = &fs.snapshot().failing[0];
    assert_eq!((&*failing.url, &*failing.reason), ("t://b/", "injected"));
    cat(&fs, URL).await.unwrap();
    assert_eq!(fs.snapshot().failing, []);

    origin.inject([DOWN; 4]);
    cat(&fs, URL).await.unwrap();
    for _ in 0..5 {
        fs.open("t://b/missing").await.unwrap_err();
    }
    assert_eq!(fs.snapshot().failing, [], "neither a blip nor missing files are a failure");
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
async fn a_head_does_not_fail_with_the_refusal_of_a_read_under_way() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "hello");
    // The pause before the second attempt keeps the read under way.
    origin.inject([Fault::RetryAfter(Duration::from_secs(1)), Fault::Fail(ErrorKind::Denied)]);
    let (read, opened) = tokio::join!(biased; cat(&fs, URL), fs.open_for(URL, None));
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(opened.unwrap().metadata().size, 5);
    assert_eq!(origin.requests()[2..], ["HEAD a"]);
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
