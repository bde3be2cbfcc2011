//! `weir run`: runs a model on arrays, or scores records with it.

mod features;
mod input;
mod json;
mod profile;
mod score;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::runtime::model::Predictor;
use tensorweir::runtime::session::{Profile, RunOptions};
use tensorweir::runtime::{Context, Tensor, npy};

use crate::exit::{Usage, note};
use crate::model::{ModelOptions, RunFlags};
use crate::signals::interruptible;

/// Run a TensorFlow model on arrays, or score TFRecords with it
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir run s3://models/mnist --input image=digits.npy --output logits=logits.npy
  weir run s3://models/resnet --input image_bytes=cat.jpg --input 'top=[5]'
  weir run frozen.pb --input x:0=x.npy --repeat 100 --profile
  weir run s3://models/mnist --records 's3://data/test-*' --keep id --output-file s3://data/scores.jsonl")]
pub(crate) struct Args {
    /// Feed an input of the signature, or any tensor, from a .npy or .json file, from JSON itself or, for a string,
    /// from any file's bytes; repeat it for each
    #[arg(long, value_name = "NAME=FILE|JSON", value_parser = parse_pair)]
    input: Vec<(String, String)>,

    /// Write an output or any tensor to a .npy file or, with no file, print it as JSON; repeat it for each
    /// [default: print every output]
    #[arg(long, value_name = "NAME[=FILE]")]
    output: Vec<String>,

    /// Which signature to run [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,

    /// Run the whole computation this many times, and print the timing
    #[arg(long, value_name = "N", conflicts_with = "records", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    repeat: Option<u32>,

    /// Print the time by op, and write a trace that Perfetto opens to FILE [default: weir-trace.json]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "weir-trace.json")]
    profile: Option<String>,

    #[command(flatten)]
    running: RunFlags,

    #[command(flatten)]
    scoring: score::ScoreOptions,

    #[command(flatten)]
    model: ModelOptions,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected two names joined by `=`")
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut outputs: Vec<_> = args
        .output
        .iter()
        .map(|text| text.split_once('=').map_or((text.as_str(), None), |(name, file)| (name, Some(file))))
        .collect();
    if args.scoring.is_on() && outputs.iter().any(|(_, file)| file.is_some()) {
        bail!(Usage(
            "--records prints JSON lines, so --output takes only a name; --output-file takes a file".into()
        ));
    }
    let context = args.running.apply(args.scoring.context());
    let (session, context, model) = args.model.load(context)?;
    let signature = model.signature(args.signature.as_deref())?;
    if outputs.is_empty() {
        outputs.extend(signature.outputs.iter().map(|port| (port.name.as_str(), None)));
    }
    let names: Vec<_> = outputs.iter().map(|(name, _)| *name).collect();
    let predictor = model.predictor(signature, args.running.config())?;
    let inputs = args.input.iter().map(|(name, source)| {
        let value = input::read(&session.fs, source, predictor.input(name));
        Ok((name.as_str(), value.with_context(|| format!("input `{name}`"))?))
    });
    let inputs = inputs.collect::<anyhow::Result<Vec<_>>>()?;
    let profile = args.profile.as_ref().map(|_| Profile::default());
    let options = profile.iter().cloned().fold(RunOptions::default(), RunOptions::profile);
    let job = Job { context: &context, predictor: &predictor, inputs: &inputs, outputs: &names, options };
    if args.scoring.is_on() {
        score::run(&args.scoring, &session.fs, &job)?;
    } else {
        run_once(&args, &session.fs, &job, outputs)?;
    }
    match (profile, &args.profile) {
        (Some(profile), Some(url)) => profile::report(&profile, &session.fs, url),
        _ => Ok(()),
    }
}

/// What to compute.
struct Job<'a> {
    context: &'a Context,
    predictor: &'a Predictor,
    /// Those of `--input`.
    inputs: &'a [(&'a str, Tensor)],
    outputs: &'a [&'a str],
    options: RunOptions,
}

/// `outputs` are the job's, each with its file.
fn run_once(
    args: &Args,
    fs: &FileSystem,
    job: &Job<'_>,
    outputs: Vec<(&str, Option<&str>)>,
) -> anyhow::Result<()> {
    let (results, times) = repeat(job, args.repeat.unwrap_or(1))?;
    let (mut files, mut printed) = (Vec::new(), Vec::new());
    for ((name, file), value) in outputs.into_iter().zip(results) {
        match file {
            Some(url) => files.push((name, url, value)),
            // Whoever only asks for the timing does not want it buried.
            None if args.repeat.is_some() && args.output.is_empty() => {}
            None => printed.push((name, value)),
        }
    }
    let line = (!printed.is_empty()).then(|| json::Table::new(job.context, printed)).transpose()?;
    write_all(fs, &files)?;
    match (&line, args.repeat) {
        (None, Some(_)) => writeln!(io::stdout(), "{}", timing(times))?,
        (Some(_), Some(_)) => note(format_args!("{}", timing(times))),
        _ => {}
    }
    line.map_or(Ok(()), |line| line.write(None, &[], &mut io::BufWriter::new(io::stdout().lock())))
}

/// No file appears until all are ready.
fn write_all(fs: &FileSystem, files: &[(&str, &str, Tensor)]) -> anyhow::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let write = async {
        let mut ready = Vec::new();
        for (name, url, value) in files {
            let (mut writer, mut bytes) = (fs.inner().create(url).await?, Vec::new());
            npy::write(&mut bytes, value).with_context(|| format!("output `{name}`"))?;
            writer.write(bytes).await?;
            ready.push(writer);
        }
        for writer in ready {
            writer.finish().await?;
        }
        Ok(())
    };
    fs.block_on(interruptible(write))?
}

/// The last run's results, and the time of each.
fn repeat(job: &Job<'_>, runs: u32) -> anyhow::Result<(Vec<Tensor>, Vec<Duration>)> {
    let (mut results, mut times) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        results.clear();
        let _step = job.context.step();
        let start = Instant::now();
        results = job.predictor.run_with(job.inputs, job.outputs, &job.options)?;
        times.push(start.elapsed());
    }
    Ok((results, times))
}

/// The first run also optimizes and plans, so it stands apart.
fn timing(times: Vec<Duration>) -> String {
    let mut millis: Vec<_> = times.iter().map(|time| time.as_secs_f64() * 1e3).collect();
    let runs = millis.len();
    let Some((first, rest)) = millis.split_first_mut() else { return String::new() };
    rest.sort_by(f64::total_cmp);
    match (rest.first(), rest.get(rest.len() / 2), rest.last()) {
        (Some(min), Some(median), Some(max)) => {
            format!(
                "{runs} runs: first {first:.3} ms, then median {median:.3} ms, min {min:.3} ms, max {max:.3} ms"
            )
        }
        _ => format!("1 run: {first:.3} ms"),
    }
}
