//! `weir run --records`: one line of JSON for each record.

use std::io::{self, BufWriter, Write};
use std::iter;
use std::num::NonZeroUsize;

use anyhow::{Context as _, bail, ensure};
use tensorweir::filesystem::blocking::FileSystem;
use tensorweir::filesystem::parse_size;
use tensorweir::runtime::data::RecordBatch;
use tensorweir::runtime::example::Example;
use tensorweir::runtime::model::{Port, Predictor};
use tensorweir::runtime::{Bytes, Context, ContextBuilder, DType, Dataset, Tensor};

use super::features::Column;
use super::json::Table;

const DEFAULT_BATCH: usize = 64;

#[derive(Debug, clap::Args)]
pub(super) struct ScoreOptions {
    /// Score these TFRecord files or globs, and print a JSON line for each record
    #[arg(long, value_name = "URL", num_args = 1.., help_heading = "Scoring")]
    records: Vec<String>,

    /// Fill an input from the feature of another name; repeat it for each
    #[arg(long, value_name = "INPUT=NAME", value_parser = super::parse_pair, requires = "records", help_heading = "Scoring")]
    feature: Vec<(String, String)>,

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

    /// The inputs that records fill: those that `--feature` names, and the needed ones not in `fixed`.
    fn columns<'a>(
        &'a self,
        predictor: &'a Predictor,
        fixed: &[(&str, Tensor)],
        outputs: &[&str],
    ) -> anyhow::Result<Vec<Column<'a>>> {
        let is_called = |port: &Port, name: &str| port.name == name || port.tensor == name;
        let mut columns = Vec::new();
        for (input, feature) in &self.feature {
            let port = predictor.signature().inputs.iter().find(|port| is_called(port, input));
            let port = port.with_context(|| format!("--feature: the model has no input `{input}`"))?;
            columns.push(Column { port, feature });
        }
        for port in predictor.inputs_for(outputs)? {
            let mut given =
                fixed.iter().map(|(name, _)| *name).chain(self.feature.iter().map(|pair| &*pair.0));
            if !given.any(|name| is_called(port, name)) {
                columns.push(Column { port, feature: &port.name });
            }
        }
        ensure!(!columns.is_empty(), "the model has no input left for the records to fill");
        Ok(columns)
    }
}

/// `fixed` inputs are the same in every batch.
pub(super) fn run(
    options: &ScoreOptions,
    fs: &FileSystem,
    context: &Context,
    predictor: &Predictor,
    fixed: &[(&str, Tensor)],
    outputs: &[&str],
) -> anyhow::Result<()> {
    let columns = options.columns(predictor, fixed, outputs)?;
    let fixed_size = columns.iter().find_map(|column| column.port.shape.dim(0)).filter(|&size| size > 0);
    let asked = options.batch_size.map(NonZeroUsize::get);
    let size = fixed_size.or(asked).unwrap_or(DEFAULT_BATCH);
    ensure!(asked.is_none_or(|asked| asked == size), "--batch-size: the model takes only batches of {size}");

    let files = fs.block_on(fs.inner().expand_each(&options.records))?.into_iter().map(|file| file.url);
    let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
    let (mut takes_payloads, mut steps) = (None, 0);
    for batch in Dataset::from_items(files).records().batch(size).prefetch(2).iter(context) {
        let batch = batch?;
        let _step = context.step();
        steps += 1;
        let records = batch.locations.len();
        let rows = fixed_size.unwrap_or(records);
        let is_whole =
            *takes_payloads.get_or_insert_with(|| options.feature.is_empty() && parses(&columns, &batch));
        let mut inputs = fixed.to_vec();
        for column in &columns {
            let values = if is_whole { batch.payloads.clone() } else { column.gather(context, &batch)? };
            inputs.push((&column.port.name, pad(context, values, records, rows)?));
        }
        let results = predictor.run(&inputs, outputs)?;
        for (name, result) in iter::zip(outputs, &results) {
            if result.shape().dims().first() != Some(&rows) {
                let shape = result.shape();
                bail!(
                    "output `{name}` is {shape}, not a row for each of {rows} records; choose with --output"
                );
            }
        }
        let table = Table::new(context, iter::zip(outputs.iter().copied(), results))?;
        (0..records).try_for_each(|row| table.write(Some(row), &mut out))?;
    }
    context.job().epoch(steps);
    Ok(out.flush()?)
}

/// Whether the model parses records itself: its one input takes strings, and is named like no feature.
fn parses(columns: &[Column<'_>], batch: &RecordBatch) -> bool {
    let [Column { port, feature }] = columns else { return false };
    let first = batch.payloads.as_slice::<Bytes>().ok().and_then(<[_]>::first);
    let example = first.and_then(|payload| Example::parse(payload).ok());
    let has_feature =
        example.is_some_and(|example| example.features().iter().any(|(name, _)| name == feature));
    port.dtype == Some(DType::String) && !has_feature
}

/// Repeats the last row, for a model whose batch size is fixed.
fn pad(context: &Context, values: Tensor, records: usize, rows: usize) -> anyhow::Result<Tensor> {
    if records == rows {
        return Ok(values);
    }
    let mut indices = Tensor::zeros(DType::I64, [rows])?;
    for (row, index) in indices.make_mut::<i64>()?.iter_mut().enumerate() {
        *index = row.min(records - 1) as i64;
    }
    Ok(context.gather(&values, &indices, 0)?.tensor()?.clone())
}
