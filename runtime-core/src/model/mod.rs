//! TensorFlow's models, from any URL: SavedModels, and binary or text GraphDefs.
//!
//! ```no_run
//! use tensorweir_filesystem::{FileSystem, blocking};
//! use tensorweir_runtime_core::model::Model;
//! use tensorweir_runtime_core::session::Config;
//! use tensorweir_runtime_core::{Context, DType, Tensor};
//!
//! let fs = blocking::FileSystem::new(FileSystem::builder().build()?)?;
//! let model = Model::load(&Context::builder().filesystem(fs).build()?, "models/mnist")?;
//! let predictor = model.predictor(model.signature(None)?, Config::default())?;
//! let logits = predictor.run(&[("image", Tensor::zeros(DType::F32, [1, 28, 28, 1])?)], &["logits"])?;
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! A model's saver is read but not run. So the only files that a model opens are its graph, the checkpoint
//! beside it, and those in its own `assets/`.
//!
//! The graph knows an asset as `assets/NAME`. Any other path or URL is refused, and so is `..` or a symbolic
//! link that leads out of the folder, so copy a model whose assets are such links with `cp -rL`. No op writes
//! a file: `tf.print` goes to standard error or the log.
//!
//! # Variables and tables
//!
//! Loading checks each variable, whole or partitioned, against its checksum. A variable that nothing writes
//! becomes a constant, unless its handle passes through TensorFlow 1's control flow. Other variables and
//! mutable tables start from their saved values in each session. A GraphDef's static tables are filled too.
//! Exporting a `DenseHashTable` gives its entries, without TensorFlow's unused buckets.

mod assets;
mod flow;
mod foreign;
mod freeze;
mod init;
mod port;
mod predictor;
mod restore;
mod saved;
mod signature;
mod source;
mod start;
mod state;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tensorweir_filesystem::display_url;
use tensorweir_inspect::ModelInfo;

use self::init::Initializer;
pub use self::port::Port;
pub use self::predictor::Predictor;
pub use self::signature::Signature;
use self::source::Source;
use self::start::Started;
use crate::error::invalid;
use crate::graph::{Graph, NodeId};
use crate::ops::lookup::Assets;
use crate::session::{self, Config, Session};
use crate::{Context, Error, ErrorKind, Result, Tensor, proto};

/// How to load a [`Model`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    tags: Vec<String>,
    max_graph_size: u64,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { tags: Vec::new(), max_graph_size: 2 << 30 }
    }
}

impl LoadOptions {
    /// Chooses the graph of a SavedModel with just these tags. The default is the only one, or `serve`.
    pub fn tags(self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: tags.into_iter().map(Into::into).collect(), ..self }
    }

    /// Refuses a larger graph file before reading it. The default is 2 GiB, the most that TensorFlow writes.
    pub fn max_graph_size(self, max_graph_size: u64) -> Self {
        Self { max_graph_size, ..self }
    }
}

/// A graph with its signatures and the values of its variables.
///
/// Of a SavedModel it keeps what the signatures need, with the parts of the init op that set those up.
/// Variables that none of them write have become constants.
#[derive(Clone, Debug)]
pub struct Model {
    cx: Context,
    /// Sessions share it, unless they have variables to restore.
    graph: Arc<Graph>,
    tags: Option<Vec<String>>,
    signatures: Vec<Signature>,
    /// The saved values of the variables that are written.
    mutable: BTreeMap<NodeId, Tensor>,
    /// The nodes that give tables their saved entries.
    table_imports: Vec<String>,
    initializers: Vec<Initializer>,
    assets: Option<Arc<Assets>>,
    /// What snapshots show of it, once it is loaded.
    info: Option<Arc<ModelInfo>>,
}

impl Model {
    /// Loads a SavedModel's folder, its `saved_model.pb` or `.pbtxt`, or a GraphDef.
    ///
    /// Nothing runs yet, so a model with unsupported ops loads too. An error names the file at fault.
    pub fn load(cx: &Context, url: &str) -> Result<Self> {
        Self::load_with(cx, url, &LoadOptions::default())
    }

    /// As [`load`](Self::load), with options.
    pub fn load_with(cx: &Context, url: &str, options: &LoadOptions) -> Result<Self> {
        let fs = cx.filesystem()?;
        let mut info = ModelInfo::default();
        info.name = display_url(url).to_string();
        let url = source::locate(fs, url)?;
        let model = match source::read(fs, &url, options.max_graph_size)? {
            Source::SavedModel { bytes, folder } => {
                proto::parse("tensorflow.SavedModel", bytes, cx.nesting())
                    .and_then(|model| saved::load(cx, model, &folder, &options.tags))
            }
            Source::GraphDef(split) => split.into_graph(cx).map(|graph| Self::of_graph(cx, graph)),
        };
        let model = model.map_err(|error| error.context(display_url(&url)))?;
        if model.graph.is_empty() && model.tags.is_none() {
            return Err(invalid!("{}: the graph has no nodes", display_url(&url)));
        }
        info.signatures = model.signatures.iter().map(Signature::describe).collect();
        Ok(Self { info: Some(cx.metrics().models.add(info)), ..model })
    }

    fn of_graph(cx: &Context, mut graph: Graph) -> Self {
        drop_unused_functions(&mut graph);
        let signatures = vec![Signature::of_graph(&graph, cx.ops())];
        Self {
            cx: cx.clone(),
            initializers: init::of_graph(&graph),
            graph: Arc::new(graph),
            tags: None,
            signatures,
            mutable: BTreeMap::new(),
            table_imports: Vec::new(),
            assets: None,
            info: None,
        }
    }

    /// The graph, not yet optimized.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The tags of a SavedModel's graph, and `None` for a GraphDef.
    pub fn tags(&self) -> Option<&[String]> {
        self.tags.as_deref()
    }

    /// The signatures. A GraphDef gets one, from its placeholders to the tensors that nothing uses.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The signature of that name. The default is `serving_default`, or the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        if let (None, [only]) = (name, self.signatures.as_slice()) {
            return Ok(only);
        }
        let name = name.unwrap_or(signature::DEFAULT);
        self.signatures.iter().find(|signature| signature.name == name).ok_or_else(|| {
            let known = signature::listed(self.signatures.iter().map(|signature| &signature.name));
            Error::new(ErrorKind::NotFound, format!("there is no signature `{name}`; the model has {known}"))
        })
    }

    /// How many nodes use each op, in the graph and in the functions that it calls.
    pub fn op_counts(&self) -> BTreeMap<&str, usize> {
        let bodies = self
            .graph
            .library
            .values()
            .flat_map(|function| function.body.nodes().filter(|(id, _)| !function.params.contains(id)));
        let mut counts = BTreeMap::new();
        for (_, node) in self.graph.nodes().chain(bodies) {
            *counts.entry(node.op()).or_default() += 1;
        }
        counts
    }

    /// The ops that cannot be run. A run fails only if it needs one of them.
    pub fn unsupported_ops(&self) -> BTreeSet<String> {
        let nodes: Vec<_> = self.graph.nodes().map(|(id, _)| id).collect();
        session::unsupported_ops(&self.graph, &nodes, self.cx.ops())
    }

    /// Starts a session with variables and tables of its own, restores them and runs the init op.
    ///
    /// If a part of the init op fails, that is an error only if it leaves no signature able to run.
    pub fn session(&self, config: Config) -> Result<Session> {
        let started = Started::new(self, config)?;
        let check = |signature: &Signature| {
            let outputs = signature.outputs.iter().filter_map(|port| self.graph.output(&port.tensor).ok());
            started.check(&self.graph, &self.graph.needed(outputs.map(|output| output.node), &[]))
        };
        // The one signature of a GraphDef is made up, and its caller may want any other part of it.
        let declared = self.signatures.iter().filter(|_| self.tags.is_some());
        declared.map(check).reduce(Result::or).unwrap_or(Ok(()))?;
        Ok(started.session)
    }

    /// As [`session`](Self::session), for calls by the names of one of this model's signatures.
    ///
    /// If a part of the init op fails, so do the calls that need it, and [`Predictor::check`].
    pub fn predictor(&self, signature: &Signature, config: Config) -> Result<Predictor> {
        Predictor::new(self, Arc::new(Started::new(self, config)?), signature)
    }

    /// A predictor for each of the [`signatures`](Self::signatures), in their order. They share one
    /// session, and so its variables and tables.
    ///
    /// A signature that cannot run does not block the others. [`Predictor::check`] tells which those are.
    pub fn predictors(&self, config: Config) -> Result<Vec<Predictor>> {
        let started = Arc::new(Started::new(self, config)?);
        self.signatures
            .iter()
            .map(|signature| Predictor::new(self, Arc::clone(&started), signature))
            .collect()
    }
}

fn drop_unused_functions(graph: &mut Graph) {
    let used = state::called(graph, graph.nodes.iter()).into_iter();
    graph.library = used.map(|function| (function.name.clone(), Arc::clone(function))).collect();
}
