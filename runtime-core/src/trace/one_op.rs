//! Running an eager op as a function of its own.

use std::iter;
use std::sync::Arc;

use super::recent::Recent;
use crate::graph::{Graph, Node};
use crate::op::{Attrs, OpDef, Outputs};
use crate::session::{Config, Session};
use crate::{Context, Handle, PartialShape, Result};

/// A context's one-op functions, by op and bound attributes, which settle the inputs' types.
#[derive(Default)]
pub(crate) struct OpFunctions(Recent<(&'static str, Attrs), Arc<OpFunction>, 256>);

struct OpFunction {
    session: Session,
    feeds: Vec<String>,
    fetches: Vec<String>,
}

impl OpFunctions {
    pub(crate) fn run(
        &self,
        cx: &Context,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: &[&Handle],
        cpu: u32,
    ) -> Result<Outputs<Handle>> {
        let make = || OpFunction::new(cx, op, attrs, inputs).map(Arc::new);
        let function = self.0.get_or_make((op.name(), attrs.clone()), make)?;
        let feeds =
            iter::zip(&function.feeds, inputs).map(|(name, input)| Ok((&**name, input.tensor()?.clone())));
        let fetches: Vec<_> = function.fetches.iter().map(String::as_str).collect();
        let outputs = function.session.run(&feeds.collect::<Result<Vec<_>>>()?, &fetches, &[op.name()])?;
        Ok(outputs.into_iter().map(|tensor| Handle::ready(tensor, cpu)).collect())
    }

    pub(crate) fn graphs(&self) -> Vec<Graph> {
        self.0.values().iter().map(|function| Graph::clone(&function.session.graph())).collect()
    }
}

impl OpFunction {
    fn new(cx: &Context, op: &OpDef, attrs: &Attrs, inputs: &[&Handle]) -> Result<Self> {
        let mut graph = Graph::new();
        let feeds: Vec<_> = (0..inputs.len()).map(|index| format!("input_{index}")).collect();
        let placeholder = |(name, input): (&String, &&Handle)| {
            let attrs = Attrs::new().with("dtype", input.dtype()).with("shape", PartialShape::unknown());
            Ok(graph.add(Node::new(name, "Placeholder").with_attrs(attrs))?.output(0))
        };
        let sources: Vec<_> = iter::zip(&feeds, inputs).map(placeholder).collect::<Result<_>>()?;
        let node =
            graph.add(Node::new(op.name(), op.name()).with_inputs(sources).with_attrs(attrs.clone()))?;
        let fetches =
            (0..op.output_types(attrs)?.len()).map(|index| graph.name_of(node.output(index))).collect();
        let session = Session::new(&cx.without_op_functions(), graph, Config::default().optimize(false))?;
        Ok(Self { session, feeds, fetches })
    }
}
