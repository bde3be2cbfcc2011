//! What the two fuzzing programs share. `FUZZ_TARGET` names the parser that a process tries.

use std::path::Path;
use std::{env, fs};

/// Checks one input, and panics at a fault.
pub type Check = fn(&[u8]);

/// Finds the check that `FUZZ_TARGET` names, and writes its seeds to the folder `FUZZ_SEEDS`.
pub fn choose(targets: impl FnOnce(&str) -> Option<(Check, Vec<Vec<u8>>)>) -> Check {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let (check, seeds) = targets(&name).expect("FUZZ_TARGET names a target of this program");
    if let Some(folder) = env::var_os("FUZZ_SEEDS") {
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).expect("a seed is written");
        }
    }
    check
}

/// Copies seeds that are written in the source.
pub fn owned(seeds: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_ref().to_vec()).collect()
}
