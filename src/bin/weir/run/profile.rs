//! `weir run --profile`: the time by op, and a trace in the JSON format of Chrome and Perfetto.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::filesystem::display_url;
use tensorweir::runtime::session::{Profile, Span};

/// The table goes to stderr, since stdout may hold results.
pub(super) fn report(profile: &Profile, fs: &FileSystem, url: &str) -> anyhow::Result<()> {
    let (is_cut, spans) = (profile.is_full(), profile.take());
    let mut out = BufWriter::new(fs.create(url)?);
    out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":"#)?;
    serde_json::Serializer::new(&mut out).collect_seq(spans.iter().map(Event::from))?;
    out.write_all(b"}\n")?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;

    let mut stderr = io::stderr().lock();
    print_table(&spans, &mut stderr)?;
    if is_cut {
        writeln!(stderr, "Only the first {} ops were recorded.", spans.len())?;
    }
    Ok(writeln!(stderr, "Trace: {} (open it at https://ui.perfetto.dev)", display_url(url))?)
}

fn print_table(spans: &[Span], out: &mut impl Write) -> io::Result<()> {
    let mut by_op = BTreeMap::<_, (u64, Duration)>::new();
    for span in spans {
        let (calls, time) = by_op.entry(span.op).or_default();
        *calls += 1;
        *time += span.duration;
    }
    let mut rows = Vec::from_iter(by_op);
    rows.sort_by_key(|&(_, (_, time))| std::cmp::Reverse(time));
    let total: Duration = spans.iter().map(|span| span.duration).sum();
    let width = rows.iter().map(|(op, _)| op.len()).max().unwrap_or(0);
    writeln!(out, "{:width$}  {:>9}  {:>12}  {:>6}", "Op", "Calls", "Total ms", "Share")?;
    for (op, (calls, time)) in rows {
        let (millis, share) = (time.as_secs_f64() * 1e3, 100.0 * time.div_duration_f64(total));
        writeln!(out, "{op:width$}  {calls:>9}  {millis:>12.3}  {share:>5.1}%")?;
    }
    Ok(())
}

/// A "complete" event. Times are in microseconds.
#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    ph: &'static str,
    ts: f64,
    dur: f64,
    pid: u32,
    tid: u32,
    args: Details<'a>,
}

#[derive(Serialize)]
struct Details<'a> {
    node: &'a str,
}

impl<'a> From<&'a Span> for Event<'a> {
    fn from(span: &'a Span) -> Self {
        let [ts, dur] = [span.start, span.duration].map(|time| time.as_nanos() as f64 / 1e3);
        Self { name: span.op, ph: "X", ts, dur, pid: 1, tid: 1, args: Details { node: &span.node } }
    }
}
