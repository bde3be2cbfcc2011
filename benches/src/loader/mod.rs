//! A shuffled PyTorch loader over small files, beside its rivals. This serves the files, and `loader_bench.py` does the rest.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::origin::{self, Object, Origin};

pub(crate) const NAME: &str = "loader";

/// Folders, with the number and the size of their files.
const DATASETS: [(&str, u64, u64); 2] = [("photos", 8000, 110_000), ("million", 1_000_000, 1000)];

pub(crate) fn run() -> Result<String> {
    let origin = Origin::start()?;
    for (folder, files, size) in DATASETS {
        for index in 0..files {
            let key = format!("{folder}/class{:04}/image{index:07}.jpg", index % 1000);
            origin.put(&key, Object { size, shift: index });
        }
    }
    origin.set_slow(true);

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let weir = origin::weir(&origin.endpoint)?;
    let programs = Path::new(weir.get_program()).parent().context("weir has no folder")?;
    let home = tempfile::tempdir()?;
    let mut python = Command::new(std::env::var_os("TORCH_PYTHON").context("TORCH_PYTHON is not set")?);
    python.env_clear().envs(weir.get_envs().filter_map(|(name, value)| Some((name, value?))));
    python.env("PATH", programs).env("PYTHONPATH", root.join("../python"));
    python
        .env("HOME", home.path())
        .env("XDG_RUNTIME_DIR", home.path())
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let output = python.arg(root.join("src/loader/loader_bench.py")).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "loader_bench.py failed");
    Ok(String::from_utf8(output.stdout)?)
}
