//! Passes from outside this crate.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Item, Pass};
use crate::device::DeviceName;
use crate::error::invalid;
use crate::graph::{Graph, NodeId, Output};
use crate::{Error, ErrorKind, Result};

/// TensorFlow's switches for passes that have no counterpart here.
const IDLE_SWITCHES: &[&str] = &[
    "auto_mixed_precision",
    "auto_mixed_precision_mkl",
    "auto_mixed_precision_onednn_bfloat16",
    "auto_parallel",
    "debug_stripper",
    "implementation_selector",
    "loop_optimization",
    "memory_optimization",
    "pin_to_host_optimization",
    "scoped_allocator_optimization",
];

/// A plug-in's setting of one switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TriState {
    /// No opinion.
    #[default]
    Default,
    /// Vetoes the switch's passes.
    Off,
    /// The same as `Default`, except that for `disable_model_pruning` this is the veto.
    On,
}

type Optimizer = dyn Fn(&Item) -> Result<Graph> + Send + Sync;

/// A pass for one type of device, which runs after the built-in ones and may veto them.
#[derive(Clone)]
#[must_use]
pub struct Plugin {
    pub(super) device_type: String,
    optimizer: Option<Arc<Optimizer>>,
    switches: BTreeMap<String, TriState>,
}

impl Plugin {
    /// A plug-in for `CPU` applies to every graph, and any other to graphs with a node on such a device.
    pub fn new(device_type: &str) -> Self {
        Self { device_type: device_type.to_uppercase(), optimizer: None, switches: BTreeMap::new() }
    }

    /// Sets the pass. The graph that it returns must hold [`Item::nodes_to_preserve`].
    pub fn optimizer(self, optimizer: impl Fn(&Item) -> Result<Graph> + Send + Sync + 'static) -> Self {
        Self { optimizer: Some(Arc::new(optimizer)), ..self }
    }

    /// Sets a switch, by TensorFlow's name for it. See [`Pass::switch`].
    pub fn switch(mut self, name: &str, state: TriState) -> Self {
        self.switches.insert(name.to_owned(), state);
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        for (is_missing, part) in
            [(self.device_type.is_empty(), "a device type"), (self.optimizer.is_none(), "an optimizer")]
        {
            if is_missing {
                return Err(Error::new(ErrorKind::FailedPrecondition, format!("a plug-in needs {part}")));
            }
        }
        let exists =
            |name: &str| IDLE_SWITCHES.contains(&name) || Pass::ALL.iter().any(|pass| pass.switch() == name);
        let unknown = self.switches.keys().find(|name| !exists(name));
        unknown.map_or(Ok(()), |name| Err(invalid!("there is no optimizer switch `{name}`")))
    }

    pub(super) fn applies_to(&self, graph: &Graph) -> bool {
        let is_ours = |name: DeviceName| name.kind() == Some(&self.device_type);
        self.device_type == "CPU" || graph.nodes.iter().any(|node| node.device.parse().is_ok_and(is_ours))
    }

    /// Leaves the item as it was if the plug-in fails.
    pub(super) fn apply(&self, item: &mut Item) -> Result<()> {
        let Some(optimizer) = &self.optimizer else { return Ok(()) };
        let optimized = optimizer(item).and_then(|graph| moved_to(item, graph));
        *item = optimized.map_err(|error| error.context(format!("the plug-in for {}", self.device_type)))?;
        Ok(())
    }
}

fn moved_to(item: &Item, graph: Graph) -> Result<Item> {
    for node in &graph.nodes {
        if node.inputs.iter().map(|input| &input.node).chain(&node.control).any(|id| id.0 >= graph.len()) {
            return Err(invalid!("an input of node `{}` is not in the graph", node.name));
        }
    }
    let node = |&id: &NodeId| {
        let name = item.graph[id].name();
        graph.find(name).ok_or_else(|| invalid!("node `{name}` must be preserved"))
    };
    let outputs = |outputs: &[Output]| -> Result<_> {
        outputs.iter().map(|output| Ok(node(&output.node)?.output(output.index))).collect()
    };
    let (feeds, fetches) = (outputs(&item.feeds)?, outputs(&item.fetches)?);
    let targets = item.targets.iter().map(node).collect::<Result<_>>()?;
    Ok(Item { graph, feeds, fetches, targets })
}

/// Whether any of the plug-ins vetoes the pass.
pub(super) fn vetoed(plugins: &[Plugin], pass: Pass) -> bool {
    let veto = if pass == Pass::Prune { TriState::On } else { TriState::Off };
    let vetoes = plugins.iter().filter(|plugin| plugin.switches.get(pass.switch()) == Some(&veto)).count();
    if vetoes > 0 && vetoes < plugins.len() {
        tracing::warn!("plug-ins disagree on `{}`, so the pass `{}` is off", pass.switch(), pass.name());
    }
    vetoes > 0
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Plugin");
        fields
            .field("device_type", &self.device_type)
            .field("switches", &self.switches)
            .finish_non_exhaustive()
    }
}
