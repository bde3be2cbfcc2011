//! The cases of TensorFlow's `ExpiringLRUCache`, and what sharing computations adds.

use std::cell::Cell;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn lru(seconds: u64, limit: usize) -> ExpiringLru<char, u32> {
    ExpiringLru::new(Duration::from_secs(seconds), limit, Arc::new(SystemClock))
}

/// Looks `key` up. A computation takes [`LATENCY`], and gives its own number.
async fn compute(cache: &ExpiringLru<char, u32>, key: char, count: &Cell<u32>) -> u32 {
    let computation = async || {
        let number = count.replace(count.get() + 1) + 1;
        sleep(LATENCY).await;
        Ok(number)
    };
    cache.get_or_compute(&key, computation).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn replacing_a_value_renews_its_age_and_a_hit_does_not() {
    let cache = lru(1, 0);
    cache.insert('a', 1);
    sleep(SECOND).await;
    cache.insert('a', 2);
    sleep(SECOND).await;
    assert_eq!(cache.get(&'a'), Some(2));
    sleep(SECOND).await;
    assert_eq!((cache.get(&'a'), cache.peek(&'a')), (None, Some((2, 2 * SECOND))));
}

#[tokio::test(start_paused = true)]
async fn with_an_age_of_zero_every_caller_computes() {
    let (cache, count) = (lru(0, 0), Cell::new(0));
    cache.insert('a', 9);
    assert_eq!(cache.get(&'a'), None);
    assert_eq!(join_all([(); 2].map(|()| compute(&cache, 'a', &count))).await, [1, 2]);
    assert_eq!(compute(&cache, 'a', &count).await, 3);
}

#[test]
fn the_least_recently_used_entry_leaves() {
    let cache = lru(100, 4);
    "abcd".chars().for_each(|key| cache.insert(key, 0));
    assert!("bacd".chars().all(|key| cache.get(&key).is_some()));
    cache.insert('e', 0);
    assert_eq!("abcde".chars().filter(|key| cache.get(key).is_none()).collect::<String>(), "b");
}

#[test]
fn a_large_cache_keeps_its_limit() {
    let (cache, mut count) = (ExpiringLru::new(Duration::MAX, 5000, Arc::new(SystemClock)), 0);
    (0..20_000).for_each(|key| cache.insert(key, ()));
    cache.for_each(|_, (), _| count += 1);
    assert!((4900..=5000).contains(&count), "{count}");
}

#[tokio::test(start_paused = true)]
async fn only_missing_values_are_computed() {
    let (cache, count) = (lru(2, 4), Cell::new(0));
    for key in "aabcdebcda".chars() {
        compute(&cache, key, &count).await;
    }
    assert_eq!(count.get(), 6);
}

#[test]
fn entries_can_be_removed() {
    let cache = lru(100, 0);
    "abc".chars().for_each(|key| cache.insert(key, 1));
    assert_eq!([cache.remove(&'a'), cache.remove(&'a')], [true, false]);
    assert_eq!([2, 1].map(|old| cache.remove_if(&'b', |&value| value == old)), [false, true]);
    cache.clear();
    assert!("abc".chars().all(|key| cache.peek(&key).is_none()));
}

#[tokio::test(start_paused = true)]
async fn callers_share_a_computation_and_other_keys_do_not_wait_for_it() {
    let (cache, count, began) = (lru(5, 0), Cell::new(0), Instant::now());
    assert_eq!(join_all("aabba".chars().map(|key| compute(&cache, key, &count))).await, [1, 1, 2, 2, 1]);
    assert_eq!(began.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_from_a_cancelled_caller() {
    let (cache, count) = (lru(5, 0), Cell::new(0));
    let first = async { timeout(LATENCY / 2, compute(&cache, 'a', &count)).await.is_err() };
    assert_eq!(tokio::join!(first, compute(&cache, 'a', &count)), (true, 2));
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_stored() {
    let cache = lru(5, 0);
    let missing = async || Err(Error::new(ErrorKind::NotFound, "missing"));
    assert_eq!(cache.get_or_compute(&'a', missing).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(compute(&cache, 'a', &Cell::new(0)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn what_was_observed_before_a_removal_does_not_come_back() {
    let (cache, count, began) = (lru(5, 0), Cell::new(0), Instant::now().into_std());
    let after_a_write = async {
        sleep(LATENCY / 2).await;
        cache.remove(&'a');
        compute(&cache, 'a', &count).await
    };
    assert_eq!(tokio::join!(compute(&cache, 'a', &count), after_a_write), (1, 2));
    assert_eq!(cache.get(&'a'), Some(2));

    cache.remove(&'a');
    cache.insert_observed('a', 7, began);
    assert_eq!(cache.peek(&'a'), None);
}
