//! The functions that a plan may call, each compiled when it is first called.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::compile::compile;
use super::plan::Plan;
use super::program::Host;
use crate::graph::{Function, Graph};
use crate::optimize::Item;
use crate::{PartialShape, Result};

#[derive(Default)]
pub(super) struct Library {
    /// It has functions, as the optimizer left them, and no nodes.
    graph: Graph,
    plans: RwLock<HashMap<String, Arc<Plan>>>,
}

impl Library {
    pub(super) fn of(source: Graph) -> Self {
        let mut graph = Graph::new();
        graph.library = source.library;
        Self { graph, plans: RwLock::default() }
    }

    pub(super) fn plan(&self, host: &Host, name: &str) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.read().get(name) {
            return Ok(Arc::clone(plan));
        }
        let item = function_item(self.graph.function(name)?);
        let plan = Arc::new(
            compile(host, &item, &self.graph).map_err(|error| error.context(format!("function `{name}`")))?,
        );
        self.plans.write().insert(name.to_owned(), Arc::clone(&plan));
        Ok(plan)
    }
}

fn function_item(function: &Function) -> Item {
    let mut body = function.body.clone();
    // TensorFlow does not hold callers to the shapes that a function was traced with.
    for &param in &function.params {
        let attrs = &mut body.node_mut(param).attrs;
        *attrs = std::mem::take(attrs).with("shape", PartialShape::unknown());
    }
    Item {
        graph: body,
        feeds: function.params.iter().map(|param| param.output(0)).collect(),
        fetches: function.results.iter().map(|&(_, output)| output).collect(),
        targets: function.control_results.clone(),
    }
}
