//! Markdown tables, and their place in the docs.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub(crate) struct Table<const N: usize> {
    head: [&'static str; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(head: [&'static str; N]) -> Self {
        Self { head, rows: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: [String; N]) {
        self.rows.push(row);
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |\n| {} |", self.head.join(" | "), ["---"; N].join(" | "))?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}

/// A target as a cell, which says so if it was missed.
pub(crate) fn target(text: String, is_met: bool) -> String {
    if is_met { text } else { format!("{text}, **missed**") }
}

/// A whole number with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub(crate) fn megabytes(bytes_per_second: f64) -> String {
    format!("{} MB/s", grouped((bytes_per_second / 1e6).round() as u64))
}

pub(crate) fn file_rate(files_per_second: f64) -> String {
    format!("{} files/s", grouped(files_per_second.round() as u64))
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", grouped(bytes.div_ceil(1 << 20)))
}

pub(crate) fn times(ratio: f64) -> String {
    format!("{ratio:.*}x", if ratio < 3.0 { 2 } else { 1 })
}

pub(crate) fn machine() -> Result<String> {
    let field = |file, name| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
        Ok(value.map_or("an unnamed CPU", |(_, value)| value.trim()).to_owned())
    };
    let [name, family, model, flags] =
        ["model name", "cpu family", "model\t", "flags"].map(|name| field("/proc/cpuinfo", name));
    let flags = flags?;
    let vectors =
        [("avx512f", "AVX-512"), ("avx2", "AVX2")].into_iter().find(|(flag, _)| flags.contains(flag));
    // The name that a virtual machine gives its processor says too little.
    let processor = match vectors {
        Some((_, vectors)) => format!("{} (family {}, model {}, {vectors})", name?, family?, model?),
        None => name?,
    };
    let cores = std::thread::available_parallelism()?;
    let kib: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{cores} cores of {processor}, with {:.0} GiB of memory and Linux {}",
        kib / f64::from(1 << 20),
        kernel.split(['-', '\n']).next().unwrap_or_default(),
    ))
}

/// Replaces what stands between `<!-- bench NAME -->` and `<!-- /bench -->`.
pub(crate) fn replace_section(page: &Path, name: &str, section: &str) -> Result<()> {
    let (open, close) = (format!("<!-- bench {name} -->\n"), "<!-- /bench -->");
    let text = fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let missing = || format!("{} lacks the markers of the suite `{name}`", page.display());
    let (before, rest) = text.split_once(&open).with_context(missing)?;
    let (_, after) = rest.split_once(close).with_context(missing)?;
    Ok(fs::write(page, format!("{before}{open}\n{section}\n{close}{after}"))?)
}
