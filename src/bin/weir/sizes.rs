//! Sizes that parse, but cannot be what the user meant, such as `--cache-memory 1024` for 1 GiB.

use anyhow::bail;
use clap::ArgMatches;
use tensorweir::filesystem::check_budget;

use crate::exit::Usage;

const DEFAULT_BLOCK_SIZE: u64 = 1 << 20;

/// A block size or a bandwidth below this that has no unit has lost it.
const SMALLEST_BARE_NUMBER: u64 = 4096;

/// Checks the flags and variables of whichever command has them.
pub(crate) fn check(matches: &ArgMatches) -> anyhow::Result<()> {
    let Some((_, flags)) = matches.subcommand() else { return Ok(()) };
    let size = |id| flags.try_get_one::<u64>(id).ok().flatten().copied();
    let flag = |id: &str| format!("--{}", id.replace('_', "-"));

    for id in ["block_size", "bandwidth", "write_disk"] {
        let Some(bytes) = size(id).filter(|bytes| (1..SMALLEST_BARE_NUMBER).contains(bytes)) else {
            continue;
        };
        let mut typed = flags.get_raw(id).into_iter().flatten();
        if !typed.any(|text| text.to_string_lossy().contains(char::is_alphabetic)) {
            bail!(Usage(format!(
                "{} {bytes} needs a unit, as in {bytes}MiB, {bytes}KiB or {bytes}B",
                flag(id)
            )));
        }
    }
    let block_size = size("block_size").unwrap_or(DEFAULT_BLOCK_SIZE);
    for id in ["cache_memory", "cache_disk", "first_cache"] {
        if let Some(Err(error)) = size(id).map(|bytes| check_budget(bytes, block_size)) {
            bail!(Usage(format!("{}: {error}", flag(id))));
        }
    }
    Ok(())
}
