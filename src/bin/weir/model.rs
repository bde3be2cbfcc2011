//! How the commands that take a model load it.

use std::sync::Arc;

use tensorweir::filesystem::parse_size;
use tensorweir::runtime::model::{LoadOptions, Model};
use tensorweir::runtime::session::Config;
use tensorweir::runtime::{Context, ContextBuilder, set_tensor_size_limit};

use crate::options::ReadOptions;
use crate::report;
use crate::session::Session;

#[derive(Debug, clap::Args)]
pub(crate) struct ModelOptions {
    /// A SavedModel's folder, or a binary or text GraphDef
    #[arg(value_name = "MODEL")]
    model: String,

    #[command(flatten)]
    options: LoadFlags,
}

#[derive(Debug, clap::Args)]
pub(crate) struct LoadFlags {
    /// Which of a SavedModel's graphs, by its tags, with commas [default: the only one, or `serve`]
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    tags: Vec<String>,

    /// Refuse a graph file larger than this
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size)]
    max_graph_size: u64,

    /// Refuse to allocate a tensor larger than this [default: half of the container's or machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_tensor_size: Option<u64>,

    /// Refuse text messages, calls and loops that nest deeper than this, at most 1000
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_nesting: u16,

    #[command(flatten)]
    pub(crate) read: ReadOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct RunFlags {
    /// Run the graph as it was saved
    #[arg(long)]
    no_optimize: bool,

    /// Threads that one op may use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Time this many nodes apart, and the rest in one overflow series
    #[arg(long, value_name = "N", default_value = "2048")]
    max_node_series: usize,
}

impl ModelOptions {
    pub(crate) fn load(&self, context: ContextBuilder) -> anyhow::Result<(Session, Context, Arc<Model>)> {
        let session = Session::start(&self.options.read)?;
        let context = self.options.context(&session, context)?;
        let model = Arc::new(Model::load_with(&context, &self.model, &self.options.load_options())?);
        report::keep(model.clone());
        Ok((session, context, model))
    }
}

impl LoadFlags {
    pub(crate) fn context(&self, session: &Session, builder: ContextBuilder) -> anyhow::Result<Context> {
        if let Some(bytes) = self.max_tensor_size {
            set_tensor_size_limit(bytes);
        }
        Ok(builder.filesystem(session.fs.clone()).max_nesting(self.max_nesting.into()).build()?)
    }

    pub(crate) fn load_options(&self) -> LoadOptions {
        LoadOptions::default().tags(&self.tags).max_graph_size(self.max_graph_size)
    }
}

impl RunFlags {
    pub(crate) fn apply(&self, builder: ContextBuilder) -> ContextBuilder {
        let builder = builder.max_node_series(self.max_node_series);
        match self.threads {
            Some(count) => builder.threads(count.into()),
            None => builder,
        }
    }

    pub(crate) fn config(&self) -> Config {
        Config::default().optimize(!self.no_optimize)
    }
}
