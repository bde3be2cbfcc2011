//! One version of a session's graph with its plans, and what all versions share.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::library::Library;
use super::plan::Plan;
use super::request::{self, Request};
use super::{Config, SessionMetrics, compile, prepare, references, unsupported_ops};
use crate::device::{Cancellation, Devices};
use crate::error::invalid;
use crate::graph::{Graph, Node};
use crate::op::{Attrs, OpDef};
use crate::ops::lookup::Resources;
use crate::ops::state::{ANONYMOUS, Storage};
use crate::optimize::{self, Item};
use crate::{Context, Error, ErrorKind, Result, Tensor};

/// Beyond this many plans, the one that has gone unused longest is dropped.
const MAX_PLANS: usize = 64;

/// What lasts as long as the session.
pub(super) struct Host {
    pub(super) context: Context,
    pub(super) pool: Option<Arc<ThreadPool>>,
    pub(super) resources: Arc<Resources>,
    config: Config,
    devices: Devices,
    /// Handles by container and name.
    variables: Mutex<BTreeMap<(String, String), Tensor>>,
}

impl Host {
    pub(super) fn new(context: &Context, config: Config) -> Result<Self> {
        let cpus = || context.devices().iter().filter(|device| device.name().kind() == Some("CPU")).count();
        let logs = config.logs_placement() || context.device_set().logs_placement();
        let devices = Devices::new(config.cpu_count().unwrap_or_else(cpus), config.places_softly(), logs)?;
        let pool = match config.thread_count() {
            Some(count) => Some(Arc::new(context.thread_options().pool(Some(count))?)),
            None => context.kernel_pool().cloned(),
        };
        let resources = Resources::new(config.assets.clone());
        Ok(Self { context: context.clone(), pool, resources, config, devices, variables: Mutex::default() })
    }

    pub(super) fn metrics(&self) -> Option<&SessionMetrics> {
        self.context.kernel_metrics().map(|metrics| &metrics.sessions)
    }

    /// Enters the session's own pool, if it has one, once for a whole run. So its threads stay awake between ops.
    pub(super) fn in_pool<T: Send>(&self, run: impl FnOnce() -> T + Send) -> T {
        let Some(pool) = &self.pool else { return run() };
        let cancellation = Cancellation::current();
        pool.install(|| Cancellation::within(cancellation, run))
    }

    pub(super) fn measure<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.metrics() {
            Some(metrics) => metrics.measure(run),
            None => run(),
        }
    }

    /// The session's variable for a `VarHandleOp`, or `None` if each run is to make a new one.
    pub(super) fn variable(&self, node: &str, op: &OpDef, attrs: &Attrs) -> Result<Option<Tensor>> {
        let name = match attrs.string("shared_name")? {
            ANONYMOUS => return Ok(None),
            "" => node,
            name => name,
        };
        let fresh = op.compute(&attrs.clone().with("shared_name", ""), &[])?.remove(0);
        let key = (attrs.string("container")?.to_owned(), name.to_owned());
        let handle = self.variables.lock().entry(key).or_insert(fresh).clone();
        let (held, wanted) = (Storage::of(&handle)?.dtype(), attrs.dtype("dtype")?);
        if held != wanted {
            return Err(invalid!("variable `{name}` is {held}, not {wanted}"));
        }
        Ok(Some(handle))
    }

    fn place(&self, node: &Node) -> Result<()> {
        let logs = self.devices.logs_placement();
        if logs || !node.device.is_empty() {
            let device = self.devices.resolve(&node.device.parse()?)?;
            if logs {
                tracing::info!("{}: ({}): {}", node.name, node.op, device.name());
            }
        }
        Ok(())
    }
}

pub(super) struct Program {
    pub(super) host: Arc<Host>,
    pub(super) graph: Arc<Graph>,
    plans: Mutex<Plans>,
}

#[derive(Default)]
struct Plans {
    /// Each with the time of its last use.
    by_request: HashMap<Request, (Arc<Plan>, u64)>,
    clock: u64,
}

impl Plans {
    fn get(&mut self, request: &Request) -> Option<Arc<Plan>> {
        self.clock += 1;
        let (plan, used) = self.by_request.get_mut(request)?;
        *used = self.clock;
        Some(Arc::clone(plan))
    }

    fn insert(&mut self, request: Request, plan: Arc<Plan>) {
        if self.by_request.len() >= MAX_PLANS {
            let oldest = self.by_request.values().map(|&(_, used)| used).min();
            self.by_request.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.by_request.insert(request, (plan, self.clock));
    }
}

impl Program {
    pub(super) fn new(host: Arc<Host>, graph: Arc<Graph>) -> Result<Self> {
        let dangles = |node: &&Node| {
            node.inputs.iter().map(|input| &input.node).chain(&node.control).any(|id| id.0 >= graph.len())
        };
        if let Some(node) = graph.nodes.iter().find(dangles) {
            return Err(invalid!("node `{}` has an input that is not in the graph", node.name));
        }
        Ok(Self { host, graph, plans: Mutex::default() })
    }

    pub(super) fn plan_for(
        &self,
        feeds: &[(&str, Tensor)],
        fetches: &[&str],
        targets: &[&str],
    ) -> Result<Arc<Plan>> {
        let mut request = Request::new(&self.graph, feeds.iter().map(|&(name, _)| name), fetches, targets)?;
        for (feed, (_, value)) in iter::zip(&mut request.feeds, feeds) {
            feed.dtype = Some(value.dtype());
            feed.dims = self.host.config.specializes().then(|| value.shape().dims().to_vec());
        }
        self.plan(request)
    }

    /// No lock is held while a plan is made, so threads that race may each make it.
    pub(super) fn plan(&self, request: Request) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.lock().get(&request) {
            return Ok(plan);
        }
        let mut plan = self.build(request.item(&self.graph, self.host.context.ops())?)?;
        for (input, feed) in iter::zip(&mut plan.inputs, &request.feeds) {
            input.label = request::feed_label(&self.graph.name_of(feed.output));
        }
        let plan = Arc::new(plan);
        self.plans.lock().insert(request, Arc::clone(&plan));
        Ok(plan)
    }

    fn build(&self, mut item: Item) -> Result<Plan> {
        let (host, order) = (&*self.host, request::needed(&item));
        let missing = Vec::from_iter(unsupported_ops(&item.graph, &order, host.context.ops()));
        if !missing.is_empty() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("unsupported ops: {}", missing.join(", ")),
            ));
        }
        for &id in &order {
            let node = item.graph.node_mut(id);
            host.place(node).map_err(|error| error.context(format!("node `{}`", node.name)))?;
            if node.op == "PlaceholderWithDefault" {
                let attrs = node.attrs.dtype("dtype").map(|dtype| Attrs::new().with("T", dtype));
                (node.op, node.attrs) = ("Identity".to_owned(), attrs.unwrap_or_default());
            }
        }
        references::lower(&mut item, &order)?;
        if host.config.optimizes {
            // Every run checks its feeds.
            let options = host.config.optimizer.clone().assume_valid_feeds(true);
            optimize::run(&host.context, &mut item, &options)?;
        }
        let plan = compile::compile(host, &item, &item.graph)?;
        // The nodes are dropped first, so that weights which the optimizer made are freed as each is packed.
        let mut plan = Plan { library: Library::of(item.graph), ..plan };
        prepare::run(&mut plan);
        Ok(plan)
    }
}
