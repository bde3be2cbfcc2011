//! Each stage of a dataset, on numbers.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread::sleep;
use std::time::Duration;

use tensorweir_runtime_core::data::{Batch, Batching, Interleave};
use tensorweir_runtime_core::{Dataset, Error, ErrorKind, Handle, Result, Tensor};

use crate::{assert_fails, context};

fn range(end: i32) -> Dataset<i32> {
    Dataset::from_items(0..end)
}

fn run<T: Send + 'static>(dataset: &Dataset<T>) -> Result<Vec<T>> {
    dataset.iter(&context()).collect()
}

fn all<T: Send + 'static>(dataset: Dataset<T>) -> Vec<T> {
    run(&dataset).unwrap()
}

fn sorted(mut numbers: Vec<i32>) -> Vec<i32> {
    numbers.sort_unstable();
    numbers
}

#[track_caller]
pub(crate) fn eventually(done: impl Fn() -> bool) {
    assert!((0..20_000).any(|_| done() || (sleep(Duration::from_millis(1)), false).1), "it never happened");
}

#[test]
fn elements_are_chosen_and_repeated() {
    assert_eq!(all(range(20).skip(2).shard(3, 1).filter(|_, n| Ok(n % 2 == 1)).take(2)), [3, 9]);
    assert_eq!(all(range(2).repeat(3)), [0, 1, 0, 1, 0, 1]);
    assert_eq!(all(range(2).repeat_forever().take(3)), [0, 1, 0]);
    assert_eq!([all(range(2).repeat(0)).len(), all(range(0).repeat_forever()).len()], [0, 0]);
}

#[test]
fn a_shuffle_differs_by_pass_and_repeats_by_seed() {
    let passes = |seed| {
        let dataset = range(50).shuffle(50, seed).repeat(2).prefetch(3);
        let numbers = [run(&dataset).unwrap(), all(dataset.take(100))].concat();
        Vec::from_iter(numbers.chunks(50).map(<[_]>::to_vec))
    };
    assert_eq!(passes(1), passes(1));
    let orders = std::collections::HashSet::<_>::from_iter([passes(1), passes(2)].concat());
    assert_eq!(orders.len(), 8);
    assert!(orders.into_iter().all(|order| sorted(order) == all(range(50))));
    assert!(all(range(99).shuffle(5, 0)).into_iter().zip(0..).all(|(n, at)| n < at + 5));

    let orders = all(range(3).shuffle(3, 9).repeat(6000));
    let count = orders.chunks(3).filter(|order| *order == [2, 0, 1]).count();
    assert!((880..1120).contains(&count), "{count} of 6000");
}

#[test]
fn interleave_has_tensorflows_order() {
    let options = Interleave::new(2).block_length(4);
    for options in [options, options.parallel(1), options.parallel(64)] {
        let sixes = range(6).skip(1).interleave(options, |_, n| Ok(Dataset::from_items([n; 6])));
        let digits = String::from_iter(all(sixes).iter().map(i32::to_string));
        assert_eq!(digits, "111122221122333344443344555555");
        let uneven = range(5)
            .interleave(options.block_length(2), |_, n| Ok(Dataset::from_items([n]).repeat(n as usize)));
        assert_eq!(all(uneven), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]);
    }
}

#[test]
fn parallel_calls_overlap_and_keep_or_give_up_their_order() {
    let meeting = Barrier::new(3);
    assert_eq!(all(range(300).parallel_map(3, move |_, n| Ok((meeting.wait(), n).1))), all(range(300)));
    assert_eq!(all(range(5000).prefetch(100)), all(range(5000)));

    let gate = Arc::new(AtomicBool::new(false));
    let open = Arc::clone(&gate);
    let slow_first = move |_: &_, n| Ok((eventually(|| n != 0 || open.load(SeqCst)), n).1);
    let mut numbers = range(9).parallel_map_unordered(2, slow_first).iter(&context()).map(Result::unwrap);
    assert!(numbers.by_ref().take(8).eq(1..9));
    gate.store(true, SeqCst);
    assert!(numbers.eq([0]));
}

#[test]
fn every_stage_gives_what_came_before_an_error_then_the_error() {
    let stages: [fn(Dataset<i32>) -> Dataset<i32>; 7] = [
        |input| input.shuffle(9, 0),
        |input| input.repeat(2),
        |input| input.prefetch(9),
        |input| input.filter(|_, _| Ok(true)),
        |input| input.parallel_map(3, |_, n| Ok(n)),
        |input| input.parallel_map_unordered(3, |_, n| Ok(n)),
        |input| input.interleave(Interleave::new(3).parallel(2), |_, n| Ok(Dataset::from_items([n]))),
    ];
    let failing =
        range(9).map(|_, n| if n == 4 { Err(Error::new(ErrorKind::Corrupt, "four")) } else { Ok(n) });
    for stage in stages {
        let mut items = Vec::from_iter(stage(failing.clone()).iter(&context()));
        assert_fails(items.pop().unwrap(), "four");
        assert_eq!(sorted(items.into_iter().map(Result::unwrap).collect()), [0, 1, 2, 3]);
    }
    assert_fails(run(&failing.clone().skip(7)), "four");
    assert_fails(run(&failing.shard(2, 1)), "four");
}

#[test]
fn panics_and_bad_arguments_are_errors() {
    let open = |_: &_, _| Ok(range(1));
    for (dataset, expected) in [
        (range(3).map(|_, n| panic!("at {n}")).prefetch(1), "`map` stage panicked: at 0"),
        (range(3).parallel_map(2, |_, _| panic!("here")), "`parallel_map` stage panicked: here"),
        (range(3).filter(|_, _| panic!("here")), "`filter` stage panicked"),
        (range(3).interleave(Interleave::new(2), |_, _| panic!("here")), "`interleave` stage panicked"),
        (range(3).interleave(Interleave::new(0), open), "cycle length must be at least 1"),
        (range(3).interleave(Interleave::new(1).block_length(0), open), "block length must be at least 1"),
        (range(3).parallel_map(usize::MAX, |_, n| Ok(n)), "must be at most 1024"),
        (range(3).shard(0, 0), "less than the number of shards, 0"),
        (range(3).shuffle(0, 0), "shuffle: the size of the buffer"),
        (range(3).prefetch(0), "prefetch: the depth"),
    ] {
        assert_fails(run(&dataset), expected);
    }
}

#[test]
fn a_drop_stops_threads_that_would_never_find_an_element() {
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&seen);
    let none = range(3).repeat_forever().filter(move |_, _| Ok((counter.fetch_add(1, SeqCst), false).1));
    let iter = none.prefetch(1).parallel_map(2, |_, n| Ok(n)).prefetch(1).iter(&context());
    eventually(|| seen.load(SeqCst) > 10);
    drop(iter);
    assert_eq!(Arc::strong_count(&seen), 1, "a thread still holds the stage");
}

#[test]
fn batches_are_counted_and_checked_alike_in_every_mode() {
    let modes: [fn(usize) -> Batching; 3] = [
        |size| Batching::new(size).deterministic(false),
        |size| Batching::new(size).num_parallel_calls(3),
        |size| Batching::new(size).num_parallel_calls(3).deterministic(true),
    ];
    for mode in modes {
        for (count, drop) in [(0, false), (2, true), (9, false), (10, false), (10, true)] {
            let numbers = all(range(count));
            let chunks = numbers.chunks(3).filter(|chunk| !drop || chunk.len() == 3);
            let batches =
                range(count).map(|_, n| Ok(Tensor::scalar(n))).batch_with(mode(3).drop_remainder(drop));
            assert_eq!(all(batches), Vec::from_iter(chunks.map(|chunk| Tensor::vector(chunk.to_vec()))));
        }
        let triples = range(3).map(|_, n| {
            Ok((Tensor::scalar(n), Tensor::scalar(n), Handle::from(Tensor::vector(0..2 + n / 2))))
        });
        assert_eq!(all(triples.clone().batch_with(mode(2)))[0].2.as_slice::<i32>().unwrap(), [0, 1, 0, 1]);
        for (size, expected) in [(3, "component 2: cannot stack int32 [2] with int32 [3]"), (0, "at least 1")]
        {
            let result = run(&triples.clone().batch_with(mode(size)));
            assert_eq!(result.as_ref().unwrap_err().kind(), ErrorKind::Invalid);
            assert_fails(result, expected);
        }
    }
}

/// A number whose batch, if it is the first, is not joined until the gate opens.
struct Gated(i32, Arc<AtomicBool>);

impl Batch for Gated {
    type Batched = Vec<i32>;

    fn join(items: Vec<Self>) -> Result<Vec<i32>> {
        eventually(|| items[0].0 != 0 || items[0].1.load(SeqCst));
        Ok(items.iter().map(|item| item.0).collect())
    }
}

#[test]
fn a_ready_batch_overtakes_but_the_short_one_never_does() {
    let gate = Arc::new(AtomicBool::new(false));
    let shared = Arc::clone(&gate);
    let options = Batching::new(2).num_parallel_calls(3).deterministic(false);
    let batches = range(5).map(move |_, n| Ok(Gated(n, shared.clone()))).batch_with(options);
    let mut batches = batches.iter(&context()).map(Result::unwrap);
    assert_eq!(batches.next().unwrap(), [2, 3]);
    std::thread::scope(|scope| {
        scope.spawn(|| (sleep(Duration::from_millis(50)), gate.store(true, SeqCst)));
        assert_eq!(Vec::from_iter(batches), [vec![0, 1], vec![4]]);
    });
}

#[test]
fn parallel_calls_bound_the_batches_in_hand() {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&read);
    let numbers = range(99).map(move |_, n| Ok((counter.fetch_add(1, SeqCst), Tensor::scalar(n)).1));
    let _batches = numbers.batch_with(Batching::new(5).num_parallel_calls(3)).iter(&context());
    eventually(|| read.load(SeqCst) >= 15);
    sleep(Duration::from_millis(20));
    assert_eq!(read.load(SeqCst), 15);
}

#[test]
fn time_goes_to_the_stage_that_spent_it() {
    let (context, slow) = (context(), |_: &_, n| Ok((sleep(Duration::from_millis(50)), Tensor::scalar(n)).1));
    let dataset = range(2).interleave(Interleave::new(2), |_, _| Ok(range(2))).parallel_map(2, slow).batch(3);
    assert_eq!(dataset.named("train").iter(&context).count(), 2);
    let stages = context.snapshot().stages;
    let rows = stages.iter().map(|s| (&*s.pipeline, s.position, &*s.name, s.parallelism, s.elements));
    let expected = [
        ("train", 0, "items", 1, 2),
        ("train", 1, "interleave", 1, 4),
        ("train", 2, "parallel_map", 2, 4),
        ("train", 3, "batch", 1, 2),
        ("train/1", 0, "items", 1, 4),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    // A sleep is never short, so only the clock's tick can take from these.
    assert!(stages[2].busy_seconds > 0.15, "{stages:?}");
    assert!(stages[3].waiting_seconds > stages[3].busy_seconds, "{stages:?}");
}
