//! Runs graphs.
//!
//! ```
//! use tensorweir_runtime_core::graph::{Graph, Node};
//! use tensorweir_runtime_core::op::Attrs;
//! use tensorweir_runtime_core::session::{Config, Session};
//! use tensorweir_runtime_core::{Context, DType, Tensor};
//!
//! let mut graph = Graph::new();
//! let x = graph.add(Node::new("x", "Placeholder").with_attrs(Attrs::new().with("dtype", DType::F32)))?;
//! graph.add(Node::new("y", "Square").with_inputs([x.output(0)]))?;
//!
//! let session = Session::new(&Context::new()?, graph, Config::default())?;
//! let outputs = session.run(&[("x", Tensor::scalar(3_f32))], &["y"], &[])?;
//! assert_eq!(outputs[0].to_scalar::<f32>()?, 9.0);
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! # Plans
//!
//! The first run with given feeds, fetches and targets makes a plan: the graph is optimized, and becomes a
//! list of steps with their attributes checked. The most recently used plans are kept. A run takes the steps
//! in order on the calling thread, and drops each value after its last use. Kernels share large work among
//! threads, but two nodes of one run never run at the same time.
//!
//! # Control flow
//!
//! | Form | Ops |
//! | --- | --- |
//! | Functions | `PartitionedCall`, `If`, `Case`, `While`, and their stateful or stateless forms |
//! | Frames | `Switch`, `Merge`, `Enter`, `Exit`, `NextIteration`, `LoopCond`, `RefSwitch`, `RefEnter` |
//!
//! Iterations run one after another, whatever `parallel_iterations` says. Fetching from a branch that was not
//! taken is an error. A cancel token is checked before every step.
//!
//! # Variables
//!
//! Resource variables and TensorFlow 1's `VariableV2` are known by container and shared name, or else by node
//! name. They last as long as the session, and no other session sees them.
//!
//! # `ConfigProto`
//!
//! | Field | Setting |
//! | --- | --- |
//! | The `CPU` entry of `device_count` | `cpu_devices` |
//! | `intra_op_parallelism_threads` | `threads` |
//! | `allow_soft_placement` | `soft_placement` |
//! | `log_device_placement` | `log_placement` |
//! | `global_jit_level` | `jit` |
//!
//! All other fields, including the GPU options and `inter_op_parallelism_threads`, are kept and have no
//! effect.

mod compile;
mod config;
mod frames;
mod library;
mod metrics;
mod options;
mod partial;
mod plan;
mod prepare;
mod profile;
mod program;
mod references;
mod request;
mod rows;
mod run;
mod support;

use std::sync::Arc;
use std::{fmt, iter};

use parking_lot::{Mutex, RwLock};
use tensorweir_inspect::ModelInfo;

pub use self::config::Config;
pub(crate) use self::metrics::SessionMetrics;
pub use self::options::{CancelToken, RunOptions};
pub use self::partial::PartialRun;
pub use self::profile::{Profile, Span};
use self::program::{Host, Program};
use self::request::Request;
pub use self::rows::MAX_BATCH_ROWS;
use self::run::Run;
pub use self::support::unsupported_ops;
pub(crate) use self::support::with_called;
use crate::error::invalid;
use crate::graph::{Graph, Node};
use crate::optimize::{self, Pass};
use crate::{Context, DType, Result, Tensor};

/// A graph, its variables, and the plans made to run parts of it. Many threads may use one at once.
pub struct Session {
    program: RwLock<Arc<Program>>,
    /// Orders extensions, which must not hold up runs.
    extending: Mutex<()>,
    /// Keeps the model that it was started from in snapshots.
    _model: Option<Arc<ModelInfo>>,
}

impl Session {
    /// A session whose variables have no values yet. Nothing is planned until it is needed.
    pub fn new(context: &Context, graph: Graph, config: Config) -> Result<Self> {
        Self::sharing(context, Arc::new(graph), config)
    }

    pub(crate) fn sharing(context: &Context, graph: Arc<Graph>, config: Config) -> Result<Self> {
        let program = Program::new(Arc::new(Host::new(context, config)?), graph)?;
        Ok(Self { program: RwLock::new(Arc::new(program)), extending: Mutex::new(()), _model: None })
    }

    pub(crate) fn of_model(self, model: Option<Arc<ModelInfo>>) -> Self {
        Self { _model: model, ..self }
    }

    /// The graph as it is now.
    pub fn graph(&self) -> Arc<Graph> {
        Arc::clone(&self.program.read().graph)
    }

    /// Computes the `fetches` and runs the `targets`, with the `feeds` in place of the outputs that they name.
    ///
    /// Feeds and fetches are `node` or `node:index`; targets are nodes.
    pub fn run(&self, feeds: &[(&str, Tensor)], fetches: &[&str], targets: &[&str]) -> Result<Vec<Tensor>> {
        self.run_with(feeds, fetches, targets, &RunOptions::default())
    }

    /// As [`run`](Self::run), with options.
    pub fn run_with(
        &self,
        feeds: &[(&str, Tensor)],
        fetches: &[&str],
        targets: &[&str],
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        let program = self.program();
        program.host.measure(|| {
            program.host.in_pool(|| {
                let plan = program.plan_for(feeds, fetches, targets)?;
                let values = feeds.iter().map(|(_, value)| value.clone());
                plan.spares.reuse_in(|| Run::new(&program.host, &plan, options).plan(&plan, values))
            })
        })
    }

    /// The node and op of each step that [`run`](Self::run) would take, in order, after optimization.
    pub fn steps(
        &self,
        feeds: &[(&str, Tensor)],
        fetches: &[&str],
        targets: &[&str],
    ) -> Result<Vec<(String, &'static str)>> {
        let mut steps = Vec::new();
        plan::describe(&self.program().plan_for(feeds, fetches, targets)?.steps, &mut steps);
        Ok(steps)
    }

    /// Makes the plan for feeds of these types now, so that the first run need not.
    pub fn prepare(&self, feeds: &[(&str, DType)], fetches: &[&str]) -> Result<()> {
        let program = self.program();
        let mut request = Request::new(&program.graph, feeds.iter().map(|&(name, _)| name), fetches, &[])?;
        for (feed, &(_, dtype)) in iter::zip(&mut request.feeds, feeds) {
            feed.dtype = Some(dtype);
        }
        program.plan(request).map(drop)
    }

    /// Whether it can be proved that each row of the fetches depends on the same row of the feeds and on no other,
    /// and that a run changes no state. Then runs of up to [`MAX_BATCH_ROWS`] rows in all can be joined into one.
    pub fn keeps_rows_apart(&self, feeds: &[&str], fetches: &[&str]) -> Result<bool> {
        let program = self.program();
        let context = &program.host.context;
        let request = Request::new(&program.graph, feeds.iter().copied(), fetches, &[])?;
        let mut item = request.item(&program.graph, context.ops())?;
        // The proof knows TensorFlow's ops, and not those that the later passes fuse them into.
        let later = Pass::ALL.iter().filter(|&&pass| pass > Pass::Dependencies);
        let options = later.fold(optimize::Options::default(), |options, &pass| options.without(pass));
        optimize::run(context, &mut item, &options)?;
        Ok(rows::are_independent(&item, context.ops()))
    }

    /// Starts a run that takes these feeds and gives these fetches over several calls.
    pub fn partial_run(&self, feeds: &[&str], fetches: &[&str], targets: &[&str]) -> Result<PartialRun> {
        let program = self.program();
        let request = Request::new(&program.graph, feeds.iter().copied(), fetches, targets)?;
        let plan = program.plan(request.clone())?;
        Ok(PartialRun::new(program, plan, &request))
    }

    /// Lets `grow` add nodes and functions to the graph. If it fails, the graph stays as it was.
    ///
    /// Variables keep their values, and runs under way finish on the old graph. Changing the producer
    /// version, or replacing the graph with one that lacks its nodes, is an error.
    pub fn extend<T>(&self, grow: impl FnOnce(&mut Graph) -> Result<T>) -> Result<T> {
        let _extending = self.extending.lock();
        let old = self.program();
        let mut graph = Graph::clone(&old.graph);
        let result = grow(&mut graph)?;
        check_extends(&graph, &old.graph)?;
        *self.program.write() = Arc::new(Program::new(Arc::clone(&old.host), Arc::new(graph))?);
        Ok(result)
    }

    fn program(&self) -> Arc<Program> {
        Arc::clone(&self.program.read())
    }
}

fn check_extends(new: &Graph, old: &Graph) -> Result<()> {
    let (before, after) = (old.versions.producer, new.versions.producer);
    if !old.is_empty() && before != after {
        return Err(invalid!("cannot extend a graph of producer version {before} with version {after}"));
    }
    let same = |a: &Node, b: &Node| a.name == b.name && a.op == b.op && a.inputs == b.inputs;
    let kept = iter::zip(&old.nodes, &new.nodes).take_while(|(old, new)| same(old, new)).count();
    match old.nodes.get(kept) {
        Some(lost) => Err(invalid!("an extension must keep node `{}`", lost.name)),
        None => Ok(()),
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("nodes", &self.graph().len()).finish_non_exhaustive()
    }
}
