//! What is measured. Work that is timed is checked against a scrape, so a lost count fails the suite.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use crate::libraries::{Labels, Library};
use crate::{allocations, process};

pub(crate) const INCREMENT: &str = "increment";
pub(crate) const OBSERVE: &str = "observe";
pub(crate) const LOOK_UP: &str = "look-up";
pub(crate) const LOOK_UP_TOGETHER: &str = "look-up-together";
pub(crate) const ALLOCATE: &str = "allocate";
pub(crate) const SCRAPE: &str = "scrape";
pub(crate) const WAIT: &str = "wait";
pub(crate) const FILL: &str = "fill";
pub(crate) const FILL_TOGETHER: &str = "fill-together";

const SERIES: usize = 100_000;
const ROUND: Duration = Duration::from_millis(60);
/// Steps between two looks at the clock.
const BATCH: usize = 4096;

/// Answers each round of `work` with its figure.
pub(crate) fn serve<L: Library>(work: &str) -> Result<()> {
    let library = L::new((0..16).map(|power| 0.001 * 2f64.powi(power)).collect())?;
    let (routes, shards) = (names("/route/", 1000), names("shard-", 100));
    let labels = |series: usize| -> Labels { [routes[series % 1000], shards[series / 1000]] };
    let fill = || (0..SERIES).for_each(|series| library.look_up_and_increment(labels(series)));
    let hot: [Labels; 64] = std::array::from_fn(|series| labels(series * 1001));
    let look_up = |step: usize| library.look_up_and_increment(black_box(hot[step % hot.len()]));

    match work {
        INCREMENT => {
            let increment = library.counter(labels(0));
            serve_rate(&library, "requests_total", 2, |_| black_box(&increment)())
        }
        OBSERVE => {
            let observe = library.sampler();
            // Spread over all the buckets, in a scattered order.
            let samples: [f64; 256] = std::array::from_fn(|i| 5e-4 * 2f64.powf((i * 97 % 256) as f64 / 15.0));
            serve_rate(&library, "seconds_count", 2, |step| black_box(&observe)(samples[step % 256]))
        }
        LOOK_UP => serve_rate(&library, "requests_total", 1, look_up),
        LOOK_UP_TOGETHER => serve_rate(&library, "requests_total", 2, look_up),
        ALLOCATE => process::serve(|| {
            (0..BATCH).for_each(look_up);
            let before = allocations::count();
            (0..BATCH).for_each(look_up);
            Ok((allocations::count() - before) as f64 / BATCH as f64)
        }),
        SCRAPE => {
            fill();
            process::serve(|| {
                let started = Instant::now();
                let text = library.scrape()?;
                let rate = started.elapsed().as_secs_f64().recip();
                check(&text, "requests_total", SERIES).map(|()| rate)
            })
        }
        WAIT => {
            fill();
            let mut unused = names("new-", 10_000).into_iter();
            process::serve(|| {
                longest_wait(&library, || {
                    (0..BATCH).for_each(look_up);
                    library.look_up_and_increment([unused.next().unwrap_or_default(), "new"]);
                })
            })
        }
        FILL | FILL_TOGETHER => process::serve(|| {
            let threads = if work == FILL { 1 } else { 64 };
            Ok(together(threads, fill)?.len() as f64)
        }),
        _ => bail!("there is no work called {work:?}"),
    }
}

fn names(prefix: &str, count: usize) -> Vec<&'static str> {
    (0..count).map(|number| &*format!("{prefix}{number:04}").leak()).collect()
}

/// Runs `work` on new threads that start together, and of which none ends before all are done.
fn together<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>> {
    let barrier = Barrier::new(threads);
    let run = || {
        barrier.wait();
        let result = work();
        barrier.wait();
        result
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a writer panicked"))).collect()
    })
}

/// Steps a second, over all threads. Each step must add 1 to the samples called `name`.
fn serve_rate(library: &impl Library, name: &str, threads: usize, step: impl Fn(usize) + Sync) -> Result<()> {
    let mut total = 0;
    process::serve(|| {
        let started = Instant::now();
        let counts = together(threads, || {
            let mut steps = 0;
            while started.elapsed() < ROUND {
                (0..BATCH).for_each(&step);
                steps += BATCH;
            }
            steps
        })?;
        let (steps, elapsed) = (counts.iter().sum::<usize>(), started.elapsed());
        total += steps;
        check(&library.scrape()?, name, total)?;
        Ok(steps as f64 / elapsed.as_secs_f64())
    })
}

fn check(text: &str, name: &str, expected: usize) -> Result<()> {
    let samples = text.lines().filter(|line| line.starts_with(name)).filter_map(|line| line.rsplit_once(' '));
    let total: f64 = samples.map(|(_, value)| value.parse::<f64>()).sum::<Result<_, _>>()?;
    ensure!(total == expected as f64, "`{name}` adds up to {total}, not {expected}");
    Ok(())
}

/// Repeats `write` throughout one scrape, and returns the seconds of the longest one that slept.
fn longest_wait(library: &impl Library, mut write: impl FnMut()) -> Result<f64> {
    thread::scope(|scope| {
        let scraper = scope.spawn(|| library.scrape());
        let mut longest = Duration::ZERO;
        while !scraper.is_finished() {
            let (before, started) = (sleeps()?, Instant::now());
            write();
            if sleeps()? > before {
                longest = longest.max(started.elapsed());
            }
        }
        scraper.join().map_err(|_| anyhow!("the scrape panicked"))??;
        Ok(longest.as_secs_f64())
    })
}

/// How often this thread has blocked. Being preempted does not count.
fn sleeps() -> Result<libc::c_long> {
    // SAFETY: `rusage` is plain integers, so zeros are a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a live local.
    let status = unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    ensure!(status == 0, std::io::Error::last_os_error());
    Ok(usage.ru_nvcsw)
}
