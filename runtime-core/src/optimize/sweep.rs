//! What all passes share: a walk over the nodes, facts about them, and ways to replace them.

use foldhash::HashMap;

use super::{Item, Options};
use crate::Tensor;
use crate::graph::infer::{InferOptions, Inference};
use crate::graph::{Graph, Node, NodeId, Output};
use crate::op::{AttrValue, Attrs, OpDef, OpRegistry};

/// Ops after which a tensor may be dead, or belong to one iteration of a loop.
const FRAME_OPS: &[&str] =
    &["Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "ControlTrigger"];

/// Ops that hold no state, but are run for the error that they may raise.
const CHECKS: &[&str] = &["Assert", "CheckNumerics", "CheckNumericsV2", "EnsureShape"];

pub(super) fn is_frame_op(node: &Node) -> bool {
    FRAME_OPS.contains(&node.op.strip_prefix("Ref").unwrap_or(&node.op)) || node.op == "_SwitchN"
}

/// Adds a node under its name, or a free one like it.
pub(super) fn add(graph: &mut Graph, mut node: Node) -> Option<NodeId> {
    node.name = graph.unique_name(&node.name);
    graph.add(node).ok()
}

#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// It is, or comes after, an op of [`FRAME_OPS`] or a cycle. No pass touches such a node.
    pub(super) is_framed: bool,
    /// Running it, with all that it needs, may do more than compute its outputs.
    pub(super) has_effects: bool,
    /// It is a target or a control input, so it runs even if its outputs are replaced.
    pub(super) is_awaited: bool,
    /// How many inputs and fetches are outputs of it.
    pub(super) uses: usize,
}

/// How many inputs read each `float32` constant. They are counted by buffer, since a variable that is read twice
/// becomes two constants of one.
pub(super) struct Readers(HashMap<*const f32, usize>);

impl Readers {
    pub(super) fn count(sweep: &Sweep<'_>) -> Self {
        let mut readers = HashMap::default();
        for (id, _) in sweep.item.graph.nodes() {
            if let Some(Ok(values)) = sweep.constant(id.output(0)).map(Tensor::as_slice::<f32>) {
                *readers.entry(values.as_ptr()).or_insert(0) += sweep.facts(id).uses;
            }
        }
        Self(readers)
    }

    /// Whether several read these weights, so that changing them for one would hold them twice.
    pub(super) fn share(&self, weights: &Tensor) -> bool {
        weights.as_slice().is_ok_and(|values| self.0.get(&values.as_ptr()).is_some_and(|&count| count > 1))
    }
}

/// One pass over an item whose nodes come after their inputs.
pub(super) struct Sweep<'a> {
    pub(super) ops: &'a OpRegistry,
    pub(super) options: &'a Options,
    pub(super) item: &'a mut Item,
    facts: Vec<Facts>,
    replaced: HashMap<Output, Output>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(ops: &'a OpRegistry, options: &'a Options, item: &'a mut Item) -> Self {
        let mut sweep = Self { ops, options, item, facts: Vec::new(), replaced: HashMap::default() };
        let mut facts = vec![Facts::default(); sweep.item.graph.len()];
        for (id, node) in sweep.item.graph.nodes() {
            let (mut is_framed, mut has_effects) = (is_frame_op(node), sweep.acts(node));
            for source in node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied()) {
                is_framed |= source >= id || facts[source.0].is_framed;
                has_effects |= facts[source.0].has_effects;
            }
            facts[id.0] = Facts { is_framed, has_effects: has_effects || is_framed, ..facts[id.0] };
            node.inputs.iter().for_each(|input| facts[input.node.0].uses += 1);
            node.control.iter().for_each(|source| facts[source.0].is_awaited = true);
        }
        sweep.item.fetches.iter().for_each(|fetch| facts[fetch.node.0].uses += 1);
        sweep.item.targets.iter().for_each(|target| facts[target.0].is_awaited = true);
        sweep.facts = facts;
        sweep
    }

    /// Calls `visit` for each node outside frames, with its inputs already replaced. `visit` gives `None` to
    /// leave early.
    pub(super) fn each(&mut self, mut visit: impl FnMut(&mut Self, NodeId) -> Option<()>) {
        for index in 0..self.facts.len() {
            let inputs = &mut self.item.graph.nodes[index].inputs;
            inputs.iter_mut().for_each(|input| *input = self.replaced.get(input).copied().unwrap_or(*input));
            if !self.facts[index].is_framed {
                visit(self, NodeId(index));
            }
        }
    }

    /// Applies the replacements to back edges and fetches.
    pub(super) fn finish(self) {
        let inputs = self.item.graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        for output in inputs.chain(&mut self.item.fetches) {
            *output = self.replaced.get(output).copied().unwrap_or(*output);
        }
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.item.graph[id]
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.item.graph.node_mut(id)
    }

    /// As they were when the pass began. Nodes added since have none.
    pub(super) fn facts(&self, id: NodeId) -> Facts {
        self.facts.get(id.0).copied().unwrap_or_default()
    }

    /// The node's op, if its outputs depend on its inputs and attributes alone.
    pub(super) fn pure_op(&self, node: &Node) -> Option<&'static OpDef> {
        let calls =
            node.attrs.iter().any(|(_, value)| matches!(value, AttrValue::Func(_) | AttrValue::Funcs(_)));
        let is_special = calls || node.op == "Placeholder" || is_frame_op(node);
        self.ops.get(&node.op).ok().filter(|op| !op.is_stateful() && !is_special)
    }

    /// Whether it matters when, and whether, this node itself runs.
    pub(super) fn acts(&self, node: &Node) -> bool {
        let is_source = matches!(&*node.op, "Placeholder" | "PlaceholderWithDefault" | "VarHandleOp");
        CHECKS.contains(&&*node.op) || !is_source && self.pure_op(node).is_none()
    }

    /// Whether `user` alone reads `output`, and waits for nothing else, so that the two nodes can become one.
    pub(super) fn is_private(&self, output: Output, user: NodeId) -> bool {
        output.index == 0 && self.facts(output.node).uses == 1 && self.node(user).control.is_empty()
    }

    /// The value of a `float32` constant of rank 0.
    pub(super) fn scalar(&self, output: Output) -> Option<f32> {
        self.constant(output).filter(|value| value.shape().rank() == 0)?.to_scalar().ok()
    }

    /// Shapes, for a pass to fill in node by node.
    pub(super) fn inference(&self) -> Inference<'a> {
        let options = InferOptions::default().assume_valid_feeds(self.options.trusts_feeds);
        Inference::new(self.ops, &self.item.feeds, options)
    }

    /// The value of a constant that waits for nothing.
    pub(super) fn constant(&self, output: Output) -> Option<&Tensor> {
        let node = self.node(output.node);
        let is_plain =
            node.op == "Const" && output.index == 0 && node.control.is_empty() && node.inputs.is_empty();
        let fits = |value: &&Tensor| node.attrs.dtype("dtype").is_ok_and(|dtype| dtype == value.dtype());
        is_plain.then(|| node.attrs.tensor("value").ok().filter(fits))?
    }

    /// Adds a constant that is named after `owner`.
    pub(super) fn add_constant(&mut self, owner: NodeId, role: &str, value: Tensor) -> Option<Output> {
        let attrs = Attrs::new().with("dtype", value.dtype()).with("value", value);
        let node = Node::new(format!("{}/{role}", self.node(owner).name), "Const").with_attrs(attrs);
        add(&mut self.item.graph, node).map(|id| id.output(0))
    }

    /// Turns a node into a constant that waits for nothing.
    pub(super) fn make_constant(&mut self, id: NodeId, value: Tensor) {
        let attrs = Attrs::new().with("dtype", value.dtype()).with("value", value);
        let node = self.node_mut(id);
        *node = Node::new(node.name.clone(), "Const").with_attrs(attrs);
    }

    /// Makes all that use `old` use `new`, which must not be replaced itself.
    pub(super) fn replace(&mut self, old: Output, new: Output) {
        self.replaced.insert(old, new);
    }

    /// Replaces a node with its input, which now does that node's work too.
    pub(super) fn absorb(&mut self, id: NodeId, input: NodeId) {
        self.facts[input.0].uses = self.facts[id.0].uses;
        self.facts[input.0].is_awaited |= self.facts[id.0].is_awaited;
        self.replace(id.output(0), input.output(0));
        // Left as it is, the node would do its work twice if it were kept.
        let node = self.node_mut(id);
        *node = Node::new(node.name.clone(), "Identity").with_inputs([input.output(0)]);
    }

    pub(super) fn set(&mut self, id: NodeId, name: &'static str, value: impl Into<AttrValue>) {
        let attrs = &mut self.node_mut(id).attrs;
        *attrs = std::mem::take(attrs).with(name, value);
    }
}
