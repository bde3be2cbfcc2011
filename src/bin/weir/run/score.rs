//! `weir run --records`: one line of JSON for each record.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::iter;
use std::num::NonZeroUsize;
use std::pin::pin;

use anyhow::{Context as _, bail, ensure};
use futures::FutureExt;
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::filesystem::parse_size;
use tensorweir::runtime::data::RecordBatch;
use tensorweir::runtime::example::Example;
use tensorweir::runtime::model::Port;
use tensorweir::runtime::tfrecord::OnDamage;
use tensorweir::runtime::{Bytes, Context, ContextBuilder, DType, Dataset, Tensor};

use super::Job;
use super::features::{Column, input_name};
use super::json::{Kept, Table};
use crate::exit::{Usage, note};
use crate::signals::stop_requested;

const DEFAULT_BATCH: usize = 64;

/// The ops that take whole records: serialized messages, or image files.
const PARSERS: [&str; 10] = [
    "DecodeImage",
    "DecodeJpeg",
    "DecodePng",
    "DecodeProtoV2",
    "ParseExample",
    "ParseExampleV2",
    "ParseSequenceExample",
    "ParseSequenceExampleV2",
    "ParseSingleExample",
    "ParseSingleSequenceExample",
];

#[derive(Debug, clap::Args)]
pub(super) struct ScoreOptions {
    /// Score these TFRecord files or globs, and print a JSON line for each record
    #[arg(long, value_name = "URL", num_args = 1.., help_heading = "Scoring")]
    records: Vec<String>,

    /// Fill an input from the feature of another name; repeat it for each
    #[arg(long, value_name = "INPUT=NAME", value_parser = super::parse_pair, requires = "records", help_heading = "Scoring")]
    feature: Vec<(String, String)>,

    /// Copy a feature, such as an id, into each line; repeat it or use commas
    #[arg(
        long,
        value_name = "FEATURE",
        value_delimiter = ',',
        requires = "records",
        help_heading = "Scoring"
    )]
    keep: Vec<String>,

    /// Write the lines to this file, at any URL, which appears when all are there [default: stdout]
    #[arg(long, value_name = "URL", requires = "records", help_heading = "Scoring")]
    output_file: Option<String>,

    /// Fill a feature that is shorter than its input with zeros or empty strings
    #[arg(long, requires = "records", help_heading = "Scoring")]
    pad: bool,

    /// Skip and count damaged records, instead of failing at the first
    #[arg(long, help_heading = "Scoring")]
    skip_damaged: bool,

    /// Records in each run of the model [default: 64, or what the model fixes]
    #[arg(long, value_name = "N", requires = "records", help_heading = "Scoring")]
    batch_size: Option<NonZeroUsize>,

    /// Refuse a record larger than this
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size, help_heading = "Scoring")]
    max_record_size: u64,
}

impl ScoreOptions {
    pub(super) fn is_on(&self) -> bool {
        !self.records.is_empty()
    }

    pub(super) fn context(&self) -> ContextBuilder {
        Context::builder().max_record_size(self.max_record_size)
    }

    /// The inputs that records fill: those that `--feature` names, and the needed ones that `--input` does not.
    fn columns<'a>(&'a self, job: &Job<'a>) -> anyhow::Result<Vec<Column<'a>>> {
        let ports = &job.predictor.signature().inputs;
        let is_called =
            |port: &Port, name: &str| [&port.name, &port.tensor, input_name(port, ports)].contains(&name);
        let mut columns = Vec::new();
        for (input, feature) in &self.feature {
            let called: Vec<_> = ports.iter().filter(|port| is_called(port, input)).collect();
            ensure!(!called.is_empty(), "--feature: the model has no input `{input}`");
            for port in called {
                columns.push(Column::new(port, ports, feature, self.pad)?);
            }
        }
        // The parts of a sparse input go together, even if the graph has a default for one.
        let needed: Vec<_> =
            job.predictor.inputs_for(job.outputs)?.into_iter().map(|port| input_name(port, ports)).collect();
        for port in ports.iter().filter(|port| needed.contains(&input_name(port, ports))) {
            let mut given =
                job.inputs.iter().map(|(name, _)| *name).chain(self.feature.iter().map(|pair| &*pair.0));
            if !given.any(|name| is_called(port, name)) {
                columns.push(Column::new(port, ports, input_name(port, ports), self.pad)?);
            }
        }
        ensure!(!columns.is_empty(), "the model has no input left for the records to fill");
        Ok(columns)
    }
}

pub(super) fn run(options: &ScoreOptions, fs: &FileSystem, job: &Job<'_>) -> anyhow::Result<()> {
    if let Some(name) = options.keep.iter().find(|name| job.outputs.contains(&name.as_str())) {
        bail!(Usage(format!("--keep: `{name}` is also the name of an output")));
    }
    let Some(url) = &options.output_file else {
        let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
        score(options, fs, job, &mut out, || false)?;
        return Ok(out.flush()?);
    };
    // A signal must not just kill the process, which would leave the parts of an upload behind.
    let mut stop = pin!(stop_requested()?);
    let mut out = BufWriter::with_capacity(256 << 10, fs.create(url)?);
    score(options, fs, job, &mut out, || stop.as_mut().now_or_never().is_some())?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    Ok(())
}

fn score(
    options: &ScoreOptions,
    fs: &FileSystem,
    job: &Job<'_>,
    out: &mut impl Write,
    mut is_interrupted: impl FnMut() -> bool,
) -> anyhow::Result<()> {
    let columns = options.columns(job)?;
    let dense = columns.iter().filter(|column| column.is_dense());
    let fixed_size = dense.filter_map(|column| column.port.shape.dim(0)).find(|&size| size > 0);
    let asked = options.batch_size.map(NonZeroUsize::get);
    let size = fixed_size.or(asked).unwrap_or(DEFAULT_BATCH);
    ensure!(asked.is_none_or(|asked| asked == size), "--batch-size: the model takes only batches of {size}");

    let files = fs.block_on(fs.inner().expand_each(&options.records))?.into_iter().map(|file| file.url);
    let on_damage = if options.skip_damaged { OnDamage::Skip } else { OnDamage::Fail };
    // A model that takes text would score a serialized record as readily, and the results would mean nothing.
    let has_parser = job.predictor.ops_for(job.outputs)?.iter().any(|op| PARSERS.contains(op));
    let takes_payloads = if has_parser && options.feature.is_empty() { None } else { Some(false) };
    let mut scorer = Scorer { options, job, columns, fixed_size, takes_payloads, unparsed: 0 };
    let mut steps = 0;
    for batch in Dataset::from_items(files).records_with(on_damage).batch(size).prefetch(2).iter(job.context)
    {
        ensure!(!is_interrupted(), "interrupted");
        let batch = batch?;
        let _step = job.context.step();
        steps += 1;
        scorer.batch(&batch, out)?;
    }
    job.context.job().epoch(steps);
    let damaged = job.context.snapshot().damaged_records + scorer.unparsed;
    if damaged > 0 {
        note(format_args!("weir: damaged records skipped: {damaged}"));
    }
    Ok(())
}

struct Scorer<'a> {
    options: &'a ScoreOptions,
    job: &'a Job<'a>,
    columns: Vec<Column<'a>>,
    /// The size of a batch, if the model takes only one.
    fixed_size: Option<usize>,
    /// Whether the model is given whole records. If it could parse them, the first record decides.
    takes_payloads: Option<bool>,
    /// Records that were skipped although their checksums were right.
    unparsed: u64,
}

/// What one record gives: a row for each column, and the features that its line repeats.
struct Record<'a> {
    rows: Vec<Tensor>,
    kept: Vec<(&'a str, Kept<'a>)>,
}

impl<'a> Scorer<'a> {
    fn batch(&mut self, batch: &RecordBatch, out: &mut impl Write) -> anyhow::Result<()> {
        let mut records = Vec::new();
        for (payload, location) in iter::zip(batch.payloads.as_slice::<Bytes>()?, &batch.locations) {
            records.extend(self.record(payload).with_context(|| location.to_string())?);
        }
        // Padding would change what most models compute. So records of different lengths run apart.
        let mut groups = BTreeMap::<Vec<&[usize]>, Vec<usize>>::new();
        for (index, record) in records.iter().enumerate() {
            let dense = iter::zip(&self.columns, &record.rows).filter(|(column, _)| column.is_dense());
            groups.entry(dense.map(|(_, row)| row.shape().dims()).collect()).or_default().push(index);
        }
        let (mut tables, mut places) = (Vec::new(), vec![(0, 0); records.len()]);
        for members in groups.values() {
            for (row, &index) in members.iter().enumerate() {
                places[index] = (tables.len(), row);
            }
            tables.push(self.compute(members.iter().map(|&index| &records[index]).collect())?);
        }
        iter::zip(&records, places)
            .try_for_each(|(record, (table, row))| tables[table].write(Some(row), &record.kept, out))
    }

    /// `None` for a record that is skipped.
    fn record<'b>(&mut self, payload: &'b Bytes) -> anyhow::Result<Option<Record<'b>>>
    where
        'a: 'b,
    {
        let Self { options, columns, .. } = self;
        let takes_payloads = *self.takes_payloads.get_or_insert_with(|| wants_payloads(columns, payload));
        if takes_payloads && options.keep.is_empty() {
            return Ok(Some(Record { rows: vec![Tensor::scalar(payload.clone())], kept: Vec::new() }));
        }
        let example = match Example::parse(payload) {
            Err(_) if options.skip_damaged => {
                self.unparsed += 1;
                return Ok(None);
            }
            parsed => parsed?,
        };
        let row = |column: &Column<'_>| match takes_payloads {
            true => Ok(Tensor::scalar(payload.clone())),
            false => column.row(self.job.context, payload, &example),
        };
        let keep = |name: &'b String| {
            let feature = example.features().iter().find(|(other, _)| other == name);
            Ok((name.as_str(), Kept(feature.map(|(_, feature)| feature.values()).transpose()?)))
        };
        let rows = columns.iter().map(row).collect::<anyhow::Result<_>>()?;
        Ok(Some(Record { rows, kept: options.keep.iter().map(keep).collect::<anyhow::Result<_>>()? }))
    }

    fn compute(&self, mut records: Vec<&Record<'_>>) -> anyhow::Result<Table<'a>> {
        let Job { context, predictor, inputs, outputs, options } = self.job;
        // A model whose batch size is fixed gets the last record again.
        let rows = self.fixed_size.unwrap_or(records.len());
        records.resize(rows, records[records.len() - 1]);
        let mut inputs = inputs.to_vec();
        for (index, column) in self.columns.iter().enumerate() {
            let rows = records.iter().map(|record| record.rows[index].clone()).collect();
            inputs.push((&column.port.name, column.join(context, rows)?));
        }
        let results = predictor.run_with(&inputs, outputs, options)?;
        for (name, result) in iter::zip(*outputs, &results) {
            if result.shape().dims().first() != Some(&rows) {
                let shape = result.shape();
                bail!(
                    "output `{name}` is {shape}, not a row for each of {rows} records; choose with --output"
                );
            }
        }
        Table::new(context, iter::zip(outputs.iter().copied(), results))
    }
}

/// Whether a model that parses wants whole records: its one input takes strings, and is named like no feature.
fn wants_payloads(columns: &[Column<'_>], payload: &[u8]) -> bool {
    let [column] = columns else { return false };
    let has_feature =
        |example: Example<'_>| example.features().iter().any(|(name, _)| *name == column.feature);
    column.port.dtype == Some(DType::String) && !Example::parse(payload).is_ok_and(has_feature)
}
