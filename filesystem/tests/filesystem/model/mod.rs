//! Random histories of a filesystem, held against a plain reference.
//!
//! A seed decides the settings and each step. Time is tokio's paused clock, and the origin and the disk are in
//! memory. Only the disk tier's threads, the wall clock and hash seeds are left to chance, so a seed may take a
//! few tries to fail again. `scripts/soak-model` runs more steps, or other seeds.
//!
//! The tasks share one thread and the disk never hangs. So this says nothing about races between readers' threads,
//! slow disks, or several processes on one folder.

mod client;
mod disk;
mod origin;
mod process;
mod reference;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use self::disk::Drive;
use self::process::Process;
use self::reference::Tally;
use self::world::World;

const STEPS_PER_SEED: u64 = 500;

/// Runs processes one after another, over the same origin and disk.
fn run(seed: u64, world: &Arc<World>) -> Tally {
    fastrand::seed(seed); // The jitter of retries.
    let (drive, mut left) = (Arc::new(Drive::new(seed)), STEPS_PER_SEED);
    while left > 0 {
        let steps = world.pick(1..=STEPS_PER_SEED).min(left);
        left -= steps;
        // A runtime of its own, so that a process's tasks die with it.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            // The paused clock jumps to the next timer when the runtime looks idle, as it can while a real
            // thread's wake-up is on its way. This keeps that from being a call's deadline. It wakes no call.
            tokio::spawn(async {
                loop {
                    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
                }
            });
            let mut process = Process::start(world, &drive);
            for _ in 0..steps {
                process.step().await;
            }
            if left > 0 { process.crash() } else { process.finish().await }
        });
    }
    let mut tally = std::mem::take(&mut world.state().tally);
    tally.absorb(&drive.state().tally);
    tally
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn random_histories_keep_every_promise() {
    let (first, steps) = (setting("MODEL_SEED", 0), setting("MODEL_STEPS", 10_000));
    let (seeds, mut tally) = (steps.div_ceil(STEPS_PER_SEED), Tally::default());
    for seed in first..first + seeds {
        let world = Arc::new(World::new(seed));
        let Ok(counts) = catch_unwind(AssertUnwindSafe(|| run(seed, &world))) else {
            panic!("replay with `scripts/soak-model {STEPS_PER_SEED} {seed}`: {:?}", world.settings);
        };
        tally.absorb(&counts);
    }
    println!("{} steps from seed {first}", seeds * STEPS_PER_SEED);
    tally.0.iter().for_each(|((what, how), count)| println!("{count:>14}  {what}: {how}"));

    // A run that never came near a promise would say nothing about it.
    for expected in [
        ("read", "ok"),
        ("read", "changed"),
        ("read", "cancelled"),
        ("read", "origin failed"),
        ("own write", "ok"),
        ("weir_read_bytes_total", "memory"),
        ("weir_read_bytes_total", "disk"),
        ("disk fault", "flipped bit"),
        ("end", "crash"),
    ] {
        assert!(seeds < 20 || tally.0.get(&expected) > Some(&0), "never saw {expected:?}");
    }
}
