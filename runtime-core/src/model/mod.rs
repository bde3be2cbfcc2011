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
//! No op does I/O, and a model's saver is read but not run. So the only files that loading opens are the
//! graph and the checkpoint beside it.

mod freeze;
mod port;
mod predictor;
mod restore;
mod saved;
mod signature;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tensorweir_filesystem::display_url;
use tensorweir_inspect::ModelInfo;

pub use self::port::Port;
pub use self::predictor::Predictor;
pub use self::signature::Signature;
use self::source::Source;
use crate::error::invalid;
use crate::graph::{self, Graph, Node, NodeId};
use crate::op::{AttrValue, Attrs};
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
/// Of a SavedModel it keeps what the signatures and the init op need. Variables that none of those write
/// have become constants.
#[derive(Clone, Debug)]
pub struct Model {
    cx: Context,
    /// Sessions share it, unless they have variables to restore.
    graph: Arc<Graph>,
    tags: Option<Vec<String>>,
    signatures: Vec<Signature>,
    /// The saved values of the variables that are written.
    mutable: BTreeMap<NodeId, Tensor>,
    init: Option<String>,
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
            Source::GraphDef(bytes) => proto::parse("tensorflow.GraphDef", bytes, cx.nesting())
                .and_then(|def| Ok(Self::of_graph(cx, graph::decode::graph(def, cx.ops())?))),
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
            graph: Arc::new(graph),
            tags: None,
            signatures,
            mutable: BTreeMap::new(),
            init: None,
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

    /// Starts a session with variables of its own, restores them and runs the init op.
    pub fn session(&self, config: Config) -> Result<Session> {
        let mut graph = Arc::clone(&self.graph);
        let mut setup = Vec::new();
        for (&variable, value) in &self.mutable {
            setup.push(add_assignment(Arc::make_mut(&mut graph), variable, value)?);
        }
        let init = self.init.as_ref().and_then(|name| graph.find(name));
        let needed = graph.needed(setup.iter().copied().chain(init), &[]);
        if !session::unsupported_ops(&graph, &needed, self.cx.ops()).is_empty() {
            // No run can follow, so the user is told of all that is lacking at once.
            let ops = Vec::from_iter(self.unsupported_ops()).join(", ");
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("the model needs unsupported ops: {ops}"),
            ));
        }
        let setup: Vec<_> = setup.into_iter().map(|id| graph[id].name.clone()).collect();
        let session = Session::sharing(&self.cx, graph, config)?.of_model(self.info.clone());
        if !setup.is_empty() {
            session.run(&[], &[], &Vec::from_iter(setup.iter().map(String::as_str)))?;
        }
        if let Some(init) = &self.init {
            session.run(&[], &[], &[init]).map_err(|error| error.context("the init op"))?;
        }
        Ok(session)
    }

    /// As [`session`](Self::session), for calls by the names of one of this model's signatures.
    pub fn predictor(&self, signature: &Signature, config: Config) -> Result<Predictor> {
        Predictor::new(self, Arc::new(self.session(config)?), signature)
    }

    /// A predictor for each of the [`signatures`](Self::signatures), in their order. They share one
    /// session, and so its variables and tables.
    ///
    /// A signature that cannot run does not block the others. [`Predictor::check`] tells which those are.
    pub fn predictors(&self, config: Config) -> Result<Vec<Predictor>> {
        let session = Arc::new(self.session(config)?);
        self.signatures
            .iter()
            .map(|signature| Predictor::new(self, Arc::clone(&session), signature))
            .collect()
    }
}

fn add_assignment(graph: &mut Graph, variable: NodeId, value: &Tensor) -> Result<NodeId> {
    let (op, attr) = match graph[variable].op() {
        "VarHandleOp" => ("AssignVariableOp", "dtype"),
        _ => ("Assign", "T"),
    };
    let [saved, restore] = ["saved", "restore"].map(|part| format!("{}/{part}", graph[variable].name));
    let (saved, restore) = (graph.unique_name(&saved), graph.unique_name(&restore));
    let saved = graph.add(freeze::constant(saved, value))?;
    let node = Node::new(restore, op).with_inputs([variable.output(0), saved.output(0)]);
    graph.add(node.with_attrs(Attrs::new().with(attr, value.dtype())))
}

fn drop_unused_functions(graph: &mut Graph) {
    let mut used = BTreeMap::new();
    let mut pending = vec![&*graph];
    while let Some(caller) = pending.pop() {
        for (_, value) in caller.nodes.iter().flat_map(|node| node.attrs.iter()) {
            let names = match value {
                AttrValue::Func(name) => std::slice::from_ref(name),
                AttrValue::Funcs(names) => names,
                _ => continue,
            };
            for function in names.iter().filter_map(|name| graph.library.get(&name.0)) {
                if used.insert(function.name.clone(), function.clone()).is_none() {
                    pending.push(&function.body);
                }
            }
        }
    }
    graph.library = used;
}
