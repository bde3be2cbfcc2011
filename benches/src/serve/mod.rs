//! Warm ranges through `weir serve` and through nginx, under `wrk`.

use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::measure::median;
use crate::origin::{BUCKET, MEDIUM, MEDIUM_SIZE, Object, Origin, check};
use crate::report::{Table, grouped, target, times};
use crate::server::Server;

pub(crate) const NAME: &str = "serve";

const ROUNDS: usize = 5;
/// Each with the least ratio that we accept.
const LENGTHS: [(&str, u64, f64); 2] = [("4 KiB", 4 << 10, 1.5), ("1 MiB", 1 << 20, 1.0)];
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/serve/ranges.lua");
/// More than the head of any reply.
const HEAD_BYTES: u64 = 1024;

pub(crate) fn run() -> Result<String> {
    let (origin, home) = (Origin::start()?, tempfile::tempdir()?);
    let servers = [
        Server::weir(&origin.endpoint, &[])?,
        Server::nginx(&origin.endpoint, home.path(), 4 * MEDIUM_SIZE, "open_file_cache max=1024;")?,
    ];
    for server in &servers {
        Object::unshifted(MEDIUM_SIZE)
            .read_from(&mut server.connect()?.get(MEDIUM, None)?, &mut vec![0; 1 << 20])?;
    }
    origin.take_traffic();

    let mut table = Table::new(["Warm ranges", "Ours", "nginx", "Ratio", "Target", "Our CPU", "nginx's"]);
    for (name, length, least) in LENGTHS {
        let mut rounds = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (server, rounds) in servers.iter().zip(&mut rounds) {
                rounds.push(load(server, length)?);
                check_ranges(server, length)?;
            }
        }
        let rates = rounds.each_ref().map(|rounds| median(rounds.iter().map(|round| round.rate).collect()));
        let costs = rounds.each_ref().map(|rounds| median(rounds.iter().map(|round| round.cost).collect()));
        let [ours, theirs] = rates.map(|rate| format!("{}/s", grouped(rate.round() as u64)));
        let [our_cost, their_cost] = costs.map(|seconds| format!("{:.0} µs", seconds * 1e6));
        let ratio = rates[0] / rates[1];
        table.push([
            name.into(),
            ours,
            theirs,
            times(ratio),
            target(format!("{least}x"), ratio >= least),
            our_cost,
            their_cost,
        ]);
    }
    ensure!(origin.take_traffic().bytes == 0, "a server was not warm");
    Ok(table.to_string())
}

struct Round {
    /// Replies in a second.
    rate: f64,
    /// Seconds of the server's CPU for each.
    cost: f64,
}

fn load(server: &Server, length: u64) -> Result<Round> {
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads=2", "--connections=32", "--duration=3s", "--timeout=10s", "--script", SCRIPT]);
    wrk.arg(format!("http://{}/{BUCKET}/{MEDIUM}", server.address));
    let before = server.process.cpu_seconds()?;
    let output = wrk.args(["--", &MEDIUM_SIZE.to_string(), &length.to_string()]).output()?;
    let cpu = server.process.cpu_seconds()? - before;
    ensure!(output.status.success(), "wrk failed: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let summary = text.lines().last().context("wrk printed nothing")?;
    let [replies, bytes, microseconds, failed]: [u64; 4] = serde_json::from_str(summary)?;
    ensure!(failed == 0 && replies > 0, "requests failed:\n{text}");
    // Each connection may have a part of one more.
    let expected = replies * length..(replies + 32) * (length + HEAD_BYTES);
    ensure!(expected.contains(&bytes), "replies had the wrong length:\n{text}");
    Ok(Round { rate: replies as f64 * 1e6 / microseconds as f64, cost: cpu / replies as f64 })
}

/// wrk does not look at bodies.
fn check_ranges(server: &Server, length: u64) -> Result<()> {
    let (mut connection, mut body) = (server.connect()?, vec![0; length as usize]);
    for _ in 0..16 {
        let start = fastrand::u64(..MEDIUM_SIZE / length) * length;
        connection.get(MEDIUM, Some(start..start + length))?.read_exact(&mut body)?;
        check(start, &body)?;
    }
    Ok(())
}
