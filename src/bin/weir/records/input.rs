//! How the commands that read TFRecords find and read them.

use tensorweir::filesystem::{Entry, parse_size};
use tensorweir::runtime::data::RecordBatch;
use tensorweir::runtime::tfrecord::OnDamage;
use tensorweir::runtime::{Context, Dataset};

use crate::options::ReadOptions;
use crate::report;
use crate::session::Session;

#[derive(Debug, clap::Args)]
pub(crate) struct InputOptions {
    /// TFRecord files or globs; gzip and zlib are told by content
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,

    /// Refuse a record larger than this
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    max_record_size: u64,

    /// Skip and count damaged records, instead of failing at the first
    #[arg(long)]
    skip_damaged: bool,

    #[command(flatten)]
    read: ReadOptions,
}

impl InputOptions {
    pub(crate) fn on_damage(&self) -> OnDamage {
        if self.skip_damaged { OnDamage::Skip } else { OnDamage::Fail }
    }

    /// Lists every URL first, so that a mistyped one fails before anything is printed.
    pub(crate) fn open(&self) -> anyhow::Result<(Session, Context, Vec<Entry>)> {
        let session = Session::start(&self.read)?;
        let files = session.fs.block_on(session.fs.inner().expand_each(&self.urls))?;
        let context = Context::builder().filesystem(session.fs.clone()).max_record_size(self.max_record_size);
        let context = context.build()?;
        report::keep(context.clone());
        Ok((session, context, files))
    }
}

/// The records of `files`, read on another thread.
///
/// A batch is cut by size, so that large records do not fill the memory, and each record counts for
/// some more, so that tiny ones do not either.
pub(crate) fn batches(files: &[Entry], on_damage: OnDamage) -> Dataset<RecordBatch> {
    const BATCH_BYTES: usize = 1 << 20;
    const RECORD_OVERHEAD: usize = 512;
    Dataset::from_items(files.iter().map(|file| file.url.clone()))
        .records_with(on_damage)
        .batch_by_weight(BATCH_BYTES, |record| record.payload.len() + RECORD_OVERHEAD)
        .prefetch(3)
}
