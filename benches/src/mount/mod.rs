//! `weir mount` beside `rclone mount`, on the slow origin.

pub(crate) mod mounts;
mod reads;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::mounts::{Mount, Program};
use crate::measure::{Contender, Score, afresh, race};
use crate::origin::{LARGE, LARGE_SIZE, MEDIUM, MEDIUM_SIZE, Origin};
use crate::report::{Table, file_rate, mebibytes, megabytes, target, times};

pub(crate) const NAME: &str = "mount";

const WEIR: Program = Program::Weir(&[]);
const RCLONE: Program = Program::Rclone(&[]);
const RCLONE_STREAMS: Program = Program::Rclone(&["--vfs-read-chunk-streams=32", "--vfs-read-chunk-size=8M"]);
/// Both trust what they know, and let the kernel do so, for as long as rclone trusts a listing by default.
const TRUSTING: [Program; 2] = [Program::Weir(&["--stat-ttl=5m"]), Program::Rclone(&["--attr-timeout=5m"])];
/// A little over the default `--stat-ttl`.
const EXPIRY: Duration = Duration::from_millis(5200);

pub(crate) fn run() -> Result<String> {
    let origin = Origin::start()?;
    let mut table = Table::new(["Work", "Ours", "rclone", "Ratio", "Target", "Our memory", "rclone's"]);
    let mut add = |work: &str, rate: fn(f64) -> String, [ours, rival]: [Score; 2], least: Option<f64>| {
        let ratio = ours.rate / rival.rate;
        eprintln!("{work}: {ratio:.2}x");
        table.push([
            work.to_owned(),
            rate(ours.rate),
            rate(rival.rate),
            times(ratio),
            least.map(|least| target(format!("{least}x"), ratio >= least)).unwrap_or_default(),
            mebibytes(ours.peak_bytes),
            mebibytes(rival.peak_bytes),
        ]);
    };

    origin.set_slow(true);
    // One stream has the same pace throughout, and the whole file would take it 20 s.
    let runs = [(WEIR, LARGE_SIZE), (RCLONE, LARGE_SIZE / 8), (RCLONE_STREAMS, LARGE_SIZE)];
    let [ours, plain, streams] = race(3, runs.map(|(program, length)| cold(&origin, program, length)))?;
    add("Cold sequential read", megabytes, [ours, plain], Some(1.5));
    add("The same, rclone with parallel streams", megabytes, [ours, streams], None);

    let again: Work = |root| reads::sequential(&root.join(MEDIUM), MEDIUM_SIZE);
    let unpaged: Work = |root| {
        reads::drop_pages(&root.join(MEDIUM))?;
        reads::sequential(&root.join(MEDIUM), MEDIUM_SIZE)
    };
    let (defaults, no_pause) = ([WEIR, RCLONE], Duration::ZERO);
    add("Warm sequential read", megabytes, warm(&origin, defaults, again, no_pause)?, Some(1.0));
    add("The same, pages dropped", megabytes, warm(&origin, defaults, unpaged, no_pause)?, Some(1.0));
    let pass = reads::shuffled_pass;
    add("Warm pass over small files", file_rate, warm(&origin, defaults, pass, EXPIRY)?, Some(1.5));
    add("The same, trusted for 5 minutes", file_rate, warm(&origin, TRUSTING, pass, no_pause)?, Some(1.5));

    let overwrite =
        |program: Program| reads::across_overwrite(&origin, &program.mount(&origin.endpoint)?.root, LARGE);
    let (ours, rival) = (overwrite(WEIR)?, overwrite(RCLONE)?);
    Ok(format!(
        "{table}\nA handle that reads across an overwrite gets from ours {ours}, and from rclone {rival}.\n"
    ))
}

/// A new mount for each round.
fn cold(origin: &Origin, program: Program, length: u64) -> Box<dyn Contender> {
    let endpoint = origin.endpoint.clone();
    afresh(move || {
        let mount = program.mount(&endpoint)?;
        let rate = reads::sequential(&mount.root.join(LARGE), length)?;
        Ok(Score { rate, peak_bytes: mount.process.peak_bytes()? })
    })
}

/// Returns its rate.
type Work = fn(&Path) -> Result<f64>;

/// Fills each program's cache by doing `work` once, and then times it, with `pause` between its rounds.
fn warm(origin: &Origin, programs: [Program; 2], work: Work, pause: Duration) -> Result<[Score; 2]> {
    origin.set_slow(false);
    let [ours, rival] = programs.map(|program| -> Result<Box<dyn Contender>> {
        let mount = program.mount(&origin.endpoint)?;
        work(&mount.root)?;
        Ok(Box::new(Warm { mount, work, pause, last_round: Instant::now() }))
    });
    origin.set_slow(true);
    race(if pause.is_zero() { 5 } else { 3 }, [ours?, rival?])
}

struct Warm {
    mount: Mount,
    work: Work,
    pause: Duration,
    last_round: Instant,
}

impl Contender for Warm {
    fn round(&mut self) -> Result<f64> {
        thread::sleep(self.pause.saturating_sub(self.last_round.elapsed()));
        let rate = (self.work)(&self.mount.root);
        self.last_round = Instant::now();
        rate
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        self.mount.process.peak_bytes()
    }
}
