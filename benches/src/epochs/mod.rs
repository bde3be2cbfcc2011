//! Shuffled epochs through our cache, nginx's, rclone's and fsspec's.

mod caches;
mod faults;

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use self::caches::{Cache, Kind};
use crate::measure::median;
use crate::origin::{Dataset, Origin};
use crate::report::{Table, mebibytes, megabytes, target, times};

pub(crate) const NAME: &str = "epochs";

const DATA: Dataset = Dataset { folder: "epochs", files: 64, file_size: 8 << 20 };
const AMPLE: u64 = 2 << 30;
const KINDS: [Kind; 5] =
    [Kind::Weir, Kind::Nginx, Kind::Rclone, Kind::Fsspec("filecache"), Kind::Fsspec("blockcache")];
/// How many epochs follow the first.
const LATER_EPOCHS: usize = 3;
const WARM_TARGET: f64 = 1.2;

pub(crate) fn run() -> Result<String> {
    let origin = Origin::start()?;
    DATA.objects().for_each(|(key, object)| origin.put(&key, object));

    let mut speeds = Table::new(["Epoch", "Cache", "Speed", "Hit ratio", "Peak memory", "Peak disk"]);
    origin.set_slow(true);
    let fitting = race(&origin, &KINDS, AMPLE)?;
    let limited: Vec<_> = KINDS.into_iter().filter(|kind| kind.has_size_limit()).collect();
    let halved = race(&origin, &limited, DATA.size() / 2)?;
    for (name, runs, range) in [
        ("Cold", &fitting, 0..1),
        ("Warm", &fitting, 1..1 + LATER_EPOCHS),
        ("Half fits", &halved, 1..1 + LATER_EPOCHS),
    ] {
        for (kind, epochs) in runs {
            speeds.push(row(name, *kind, &epochs[range.clone()]));
        }
    }

    origin.set_slow(false);
    let mut safety = Table::new(["Cache", "A flipped byte in its files", "A read across an overwrite"]);
    for kind in KINDS {
        let flipped = faults::flipped_byte(kind, &origin).with_context(|| kind.name())?;
        let replaced = faults::overwrite(kind, &origin).with_context(|| kind.name())?;
        safety.push([kind.name(), flipped.into(), replaced.into()]);
    }
    let [ours, nginx] = [0, 1].map(|kind| speed(&fitting[kind].1[1..]));
    let goal = target(format!("the target is {WARM_TARGET}x"), ours / nginx >= WARM_TARGET);
    Ok(format!("{speeds}\nA warm epoch runs at {} nginx ({goal}).\n\n{safety}", times(ours / nginx)))
}

struct Epoch {
    seconds: f64,
    origin_bytes: u64,
    memory: u64,
    disk: u64,
}

/// Starts the caches empty, and lets them take turns at the same shuffled epochs.
fn race(origin: &Origin, kinds: &[Kind], disk: u64) -> Result<Vec<(Kind, Vec<Epoch>)>> {
    let (mut running, mut results) = (Vec::new(), Vec::new());
    for &kind in kinds {
        let home = tempfile::tempdir()?;
        running.push((kind.start(&origin.endpoint, home.path(), disk)?, home));
        results.push((kind, Vec::new()));
    }
    let (mut files, mut random) = (DATA.objects().collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    for _ in 0..=LATER_EPOCHS {
        random.shuffle(&mut files);
        for ((cache, home), (kind, epochs)) in running.iter_mut().zip(&mut results) {
            let folder = home.path().join("cache");
            epochs.push(
                measure(origin, cache, &folder, |cache| cache.epoch(&files)).with_context(|| kind.name())?,
            );
        }
    }
    Ok(results)
}

fn measure(
    origin: &Origin,
    cache: &mut Cache,
    folder: &Path,
    work: impl FnOnce(&mut Cache) -> Result<()>,
) -> Result<Epoch> {
    let allocated = || files_under(folder).iter().map(|(_, file)| file.blocks() * 512).sum::<u64>();
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut peak = 0;
            while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(allocated());
            }
            peak.max(allocated())
        });
        origin.take_traffic();
        let started = Instant::now();
        let outcome = work(cache);
        let seconds = started.elapsed().as_secs_f64();
        drop(stop);
        outcome?;
        let disk = watcher.join().map_err(|_| anyhow!("the disk's watcher died"))?;
        Ok(Epoch {
            seconds,
            origin_bytes: origin.take_traffic().bytes,
            memory: cache.process().peak_bytes()?,
            disk,
        })
    })
}

fn row(name: &str, kind: Kind, epochs: &[Epoch]) -> [String; 6] {
    let size = DATA.size() as f64;
    let missed =
        epochs.iter().map(|epoch| epoch.origin_bytes as f64 / size).sum::<f64>() / epochs.len() as f64;
    let peak = |bytes: fn(&Epoch) -> u64| mebibytes(epochs.iter().map(bytes).max().unwrap_or(0));
    [
        name.into(),
        kind.name(),
        megabytes(speed(epochs)),
        format!("{:.0}%", 100.0 * (1.0 - missed).max(0.0)),
        peak(|epoch| epoch.memory),
        peak(|epoch| epoch.disk),
    ]
}

fn speed(epochs: &[Epoch]) -> f64 {
    median(epochs.iter().map(|epoch| DATA.size() as f64 / epoch.seconds).collect())
}

/// Files that vanish on the way are left out, since caches evict while this looks.
fn files_under(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    found
        .flat_map(|(path, file)| if file.is_dir() { files_under(&path) } else { vec![(path, file)] })
        .collect()
}
