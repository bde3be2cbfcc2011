//! Nodes that share a tier on one Valkey: what they cost the origin, and what they cost the server.

mod node;
mod valkey;

use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};

use self::node::Node;
use self::valkey::Valkey;
use crate::measure::median;
use crate::origin::{Dataset, IMAGES, Origin, SHARDS, Traffic};
use crate::report::{Table, grouped, megabytes, target};

pub(crate) const NAME: &str = "fleet";

const NODES: usize = 4;
const ROUNDS: usize = 3;
/// The most that the nodes may pull from the origin, over the dataset's size.
const TARGET: f64 = 1.2;
const GIB: f64 = (1u64 << 30) as f64;

/// A start of all nodes on an empty server, and then of one more.
struct Round {
    together: Pass,
    late: Pass,
    /// The server's memory for each byte of the dataset.
    memory: f64,
}

/// Each figure is the sum of all nodes', in proportion to the dataset.
struct Pass {
    origin_share: f64,
    requests_per_file: f64,
    bytes_per_second: f64,
    cpu_seconds_per_gib: f64,
    commands_per_gib: f64,
}

pub(crate) fn run() -> Result<String> {
    let origin = Origin::start()?;
    origin.set_slow(true);
    let rounds =
        |dataset, readers| (0..ROUNDS).map(|_| round(&origin, dataset, readers)).collect::<Result<Vec<_>>>();
    let datasets = [rounds(SHARDS, 2)?, rounds(IMAGES, 64)?];

    let mut table = Table::new(["Figure", "Shards", "Small files", "Target"]);
    let worst =
        datasets.each_ref().map(|all| all.iter().map(|it| it.together.origin_share).fold(0.0, f64::max));
    table.push([
        "Four nodes together: origin bytes over the dataset's size".to_owned(),
        format!("{:.2}x", worst[0]),
        format!("{:.2}x", worst[1]),
        target(format!("at most {TARGET}x"), worst.iter().all(|&share| share <= TARGET)),
    ]);
    let mut add = |name: &str, figure: fn(&Round) -> f64, show: fn(f64) -> String| {
        let [shards, images] = datasets.each_ref().map(|all| show(median(all.iter().map(figure).collect())));
        table.push([name.to_owned(), shards, images, String::new()]);
    };
    let plain = |number| format!("{number:.2}");
    let factor = |number| format!("{number:.2}x");
    let seconds = |number| format!("{number:.2} s");
    let whole = |number: f64| grouped(number.round() as u64);
    add("Their origin requests for each file", |it| it.together.requests_per_file, plain);
    add("Their speed, summed", |it| it.together.bytes_per_second, megabytes);
    add("Valkey's CPU for each GiB that they read", |it| it.together.cpu_seconds_per_gib, seconds);
    add("Valkey's commands for each GiB that they read", |it| it.together.commands_per_gib, whole);
    add("Valkey's memory for each byte stored", |it| it.memory, factor);
    add("A fifth node, later: origin bytes over the dataset's size", |it| it.late.origin_share, factor);
    add("Its origin requests for each file", |it| it.late.requests_per_file, plain);
    add("Its speed", |it| it.late.bytes_per_second, megabytes);
    add("Valkey's CPU for each GiB that it reads", |it| it.late.cpu_seconds_per_gib, seconds);
    add("Valkey's commands for each GiB that it reads", |it| it.late.commands_per_gib, whole);
    Ok(table.to_string())
}

fn round(origin: &Origin, dataset: Dataset, readers: usize) -> Result<Round> {
    let valkey = Valkey::start()?;
    let empty = valkey.usage()?.memory;
    let together = pass(origin, &valkey, dataset, NODES, readers)?;
    let late = pass(origin, &valkey, dataset, 1, readers)?;
    eprintln!("{}: {:.2}x from the origin", dataset.folder, together.origin_share);
    Ok(Round { together, late, memory: (valkey.usage()?.memory - empty) / dataset.size() as f64 })
}

/// Lets new nodes read the whole dataset at once and in the same order, each with `readers` connections.
fn pass(origin: &Origin, valkey: &Valkey, dataset: Dataset, nodes: usize, readers: usize) -> Result<Pass> {
    let fleet =
        (0..nodes).map(|_| Node::start(&origin.endpoint, &valkey.url())).collect::<Result<Vec<_>>>()?;
    let (before, started) = (valkey.usage()?, Instant::now());
    thread::scope(|scope| {
        let jobs = (0..readers).flat_map(|first| fleet.iter().map(move |node| (node, first)));
        let threads: Vec<_> = jobs
            .map(|(node, first)| {
                scope.spawn(move || node.read(dataset.objects().skip(first).step_by(readers)))
            })
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a reader panicked"))?)
    })?;
    let (elapsed, after) = (started.elapsed(), valkey.usage()?);
    let Traffic { requests, bytes } = origin.take_traffic();
    let read = (nodes as u64 * dataset.size()) as f64;
    Ok(Pass {
        origin_share: bytes as f64 / dataset.size() as f64,
        requests_per_file: requests as f64 / dataset.files as f64,
        bytes_per_second: read / elapsed.as_secs_f64(),
        cpu_seconds_per_gib: (after.cpu_seconds - before.cpu_seconds) / (read / GIB),
        commands_per_gib: (after.commands - before.commands) / (read / GIB),
    })
}
