//! The features as a table for people.

use std::io::{self, Write};

use super::features::Features;
use super::stats::{Number, Summary};

const HEADER: [&str; 9] = ["feature", "type", "records", "values", "length", "min", "max", "mean", ""];

pub(super) fn write(features: &Features, out: &mut impl Write) -> io::Result<()> {
    let all = features.features.iter().chain(features.feature_lists.iter());
    let mut rows: Vec<_> = all.map(|(name, stats)| row(name, &stats.summary())).collect();
    if rows.is_empty() {
        return Ok(());
    }
    rows.insert(0, HEADER.map(String::from));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; HEADER.len()] = std::array::from_fn(width);
    writeln!(out)?;
    for row in &rows {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if (2..8).contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

fn row(name: &str, summary: &Summary) -> [String; HEADER.len()] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let number = |number| match number {
        Number::Int(value) => value.to_string(),
        Number::Float(value) => rounded(value.into()),
    };
    let notes = [
        summary.steps.map(|steps| format!("list of {steps} steps in all")),
        span(summary.min_bytes, summary.max_bytes).map(|sizes| format!("{sizes} bytes each")),
        summary.non_finite.filter(|&count| count > 0).map(|count| format!("{count} NaN or infinite")),
    ];
    [
        // Names come from the files, and must not be able to drive the terminal.
        name.escape_debug().to_string(),
        summary.kind.into(),
        summary.records.to_string(),
        summary.values.to_string(),
        or_dash(span(summary.min_length, summary.max_length)),
        or_dash(summary.min.map(number)),
        or_dash(summary.max.map(number)),
        or_dash(summary.mean.map(rounded)),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn span(least: Option<i64>, greatest: Option<i64>) -> Option<String> {
    least.zip(greatest).map(|(a, b)| if a == b { a.to_string() } else { format!("{a}-{b}") })
}

fn rounded(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e9).contains(&value.abs()) {
        return format!("{value:.3e}");
    }
    format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned()
}
