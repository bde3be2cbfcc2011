//! Turns nodes into steps.

use foldhash::{HashMap, HashSet};

use super::frames::{FrameId, Frames, ROOT};
use super::library::Library;
use super::plan::{Action, Callee, Input, Kernel, Plan, Slot, Step};
use super::program::Host;
use super::request;
use crate::error::invalid;
use crate::graph::{Graph, Node, NodeId, Output};
use crate::op::{Attrs, OpDef, Outputs};
use crate::optimize::Item;
use crate::{DType, PartialShape, Result};

/// The feeds of `item` are `Placeholder` nodes. Its calls go to the library of `functions`.
pub(super) fn compile(host: &Host, item: &Item, functions: &Graph) -> Result<Plan> {
    let (graph, order) = (&item.graph, request::needed(item));
    let mut compiler = Compiler {
        host,
        graph,
        functions,
        fed: item.feeds.iter().map(|feed| feed.node).collect(),
        awaited: order.iter().flat_map(|&id| &graph[id].control).copied().collect(),
        compiled: vec![None; graph.len()],
        slots: HashMap::with_capacity_and_hasher(order.len(), Default::default()),
        frames: Frames::new(host.context.nesting(), order.len()),
    };
    for id in order {
        compiler.node(id).map_err(|error| error.context(format!("node `{}`", graph[id].name)))?;
    }
    for id in item.fetches.iter().map(|fetch| fetch.node).chain(item.targets.iter().copied()) {
        if compiler.source(id)?.frame != ROOT {
            return Err(invalid!("node `{}` is inside a loop, so a run cannot ask for it", graph[id].name));
        }
    }
    let inputs = item.feeds.iter().map(|&feed| compiler.input(feed)).collect::<Result<_>>()?;
    let result = |&fetch: &Output| {
        compiler.dtype(fetch)?;
        Ok((graph.name_of(fetch), compiler.slot(Edge::Data(fetch))))
    };
    let results: Vec<_> = item.fetches.iter().map(result).collect::<Result<_>>()?;
    let steps = compiler.frames.finish(results.iter().map(|&(_, slot)| slot))?;
    host.metrics().inspect(|metrics| metrics.plans.cell([]).increment());
    Ok(Plan {
        steps,
        slots: compiler.slots.len(),
        inputs,
        results,
        library: Library::default(),
        spares: Default::default(),
    })
}

#[derive(PartialEq, Eq, Hash)]
enum Edge {
    Data(Output),
    Control(NodeId),
    /// What a `NextIteration` holds until its iteration ends.
    Carried(NodeId),
}

#[derive(Clone)]
struct Compiled {
    dtypes: Outputs<DType>,
    /// The frame that its outputs are in.
    frame: FrameId,
}

struct Compiler<'a> {
    host: &'a Host,
    graph: &'a Graph,
    functions: &'a Graph,
    fed: HashSet<NodeId>,
    /// The sources of control edges.
    awaited: HashSet<NodeId>,
    /// By node.
    compiled: Vec<Option<Compiled>>,
    slots: HashMap<Edge, Slot>,
    frames: Frames,
}

impl Compiler<'_> {
    fn node(&mut self, id: NodeId) -> Result<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let op = self.host.context.ops().get(&node.op)?;
        let is_back_edge = |input: &Output| node.op == "Merge" && graph[input.node].op == "NextIteration";
        let forward: Vec<_> = node.inputs.iter().copied().filter(|input| !is_back_edge(input)).collect();
        let mut dtypes = forward.iter().map(|&input| self.dtype(input)).collect::<Result<Vec<_>>>()?;
        if let Some(&first) = dtypes.first() {
            dtypes.resize(node.inputs.len(), first);
        }
        node.check_supported(op)?;
        let attrs = op.bind(&dtypes, node.attrs.clone()).map_err(|error| error.context(op.name()))?;
        let dtypes = op.output_types(&attrs)?;
        let frame =
            self.frame_of(forward.iter().map(|input| input.node).chain(node.control.iter().copied()))?;

        let mut step = Step {
            node: node.name.clone(),
            op: op.name(),
            action: Action::Forward,
            inputs: node.inputs.iter().map(|&input| self.slot(Edge::Data(input))).collect(),
            guards: node.control.iter().map(|&source| self.slot(Edge::Control(source))).collect(),
            outputs: (0..dtypes.len()).map(|index| self.slot(Edge::Data(id.output(index)))).collect(),
            token: self.awaited.contains(&id).then(|| self.slot(Edge::Control(id))),
            releases: Vec::new(),
        };
        let mut destination = frame;
        match op.name() {
            "Placeholder" if !self.fed.contains(&id) => return Err(invalid!("this placeholder must be fed")),
            // The value is in its slot from the start, so a step is needed only for the token.
            "Placeholder" => step.inputs = std::mem::take(&mut step.outputs),
            "Enter" => {
                let (name, is_constant) = (attrs.string("frame_name")?, attrs.bool("is_constant")?);
                destination = self.frames.enter(frame, name, &step, is_constant)?;
            }
            "Exit" => destination = self.frames.exit(frame, &step)?,
            "NextIteration" => {
                let held = self.slot(Edge::Carried(id));
                self.frames.carry(frame, held, std::mem::replace(&mut step.outputs[0], held))?;
            }
            _ => step.action = self.action(node, op, op.for_node(attrs), &dtypes)?,
        }
        if op.name() != "Placeholder" || step.token.is_some() {
            self.frames.push(frame, step);
        }
        self.compiled[id.0] = Some(Compiled { dtypes, frame: destination });
        Ok(())
    }

    fn action(&self, node: &Node, op: &'static OpDef, attrs: Attrs, dtypes: &[DType]) -> Result<Action> {
        let function = |attr| Ok::<_, crate::Error>(self.functions.function(attrs.func(attr)?)?.name.clone());
        let call = |callee| Action::Call(callee, dtypes.to_vec());
        Ok(match op.name() {
            "PlaceholderWithDefault" | "Identity" | "IdentityN" | "NoOp" | "LoopCond" => Action::Forward,
            "Switch" => Action::Switch,
            "Merge" => Action::Merge,
            "Const" => Action::Constant(op.compute(&attrs, &[])?.remove(0)),
            "PartitionedCall" | "StatefulPartitionedCall" => call(Callee::Function(function("f")?)),
            "If" | "StatelessIf" => {
                call(Callee::If { then: function("then_branch")?, otherwise: function("else_branch")? })
            }
            "Case" | "StatelessCase" => {
                call(Callee::Case(attrs.funcs("branches")?.iter().map(|name| name.0.clone()).collect()))
            }
            "While" | "StatelessWhile" => {
                call(Callee::While { cond: function("cond")?, body: function("body")? })
            }
            "VarHandleOp" => match self.host.variable(&node.name, op, &attrs)? {
                Some(handle) => Action::Constant(handle),
                None => self.kernel(node, op, attrs),
            },
            _ => self.kernel(node, op, attrs),
        })
    }

    fn kernel(&self, node: &Node, op: &'static OpDef, attrs: Attrs) -> Action {
        let attrs = self.host.resources.attach(&node.name, op, attrs);
        let metrics = self.host.context.kernel_metrics();
        let metrics = metrics.map(|all| (all.op(op.name()), all.sessions.node_nanos(&node.name, op.name())));
        Action::Kernel(Box::new(Kernel { op, attrs, metrics }))
    }

    fn input(&mut self, feed: Output) -> Result<Input> {
        let node = &self.graph[feed.node];
        Ok(Input {
            label: format!("argument `{}`", node.name),
            dtype: self.dtype(feed)?,
            shape: node.attrs.shape("shape").cloned().unwrap_or_else(|_| PartialShape::unknown()),
            slot: self.slot(Edge::Data(feed)),
        })
    }

    fn slot(&mut self, edge: Edge) -> Slot {
        let next = self.slots.len();
        *self.slots.entry(edge).or_insert(next)
    }

    fn source(&self, id: NodeId) -> Result<&Compiled> {
        let cycle = || invalid!("node `{}` is on a cycle that is no loop", self.graph[id].name);
        self.compiled[id.0].as_ref().ok_or_else(cycle)
    }

    fn dtype(&self, output: Output) -> Result<DType> {
        let dtype = self.source(output.node)?.dtypes.get(output.index).copied();
        dtype
            .ok_or_else(|| invalid!("node `{}` has no output {}", self.graph[output.node].name, output.index))
    }

    /// The one frame that the outputs of all these nodes are in.
    fn frame_of(&self, mut sources: impl Iterator<Item = NodeId>) -> Result<FrameId> {
        let Some(first) = sources.next() else { return Ok(ROOT) };
        let frame = self.source(first)?.frame;
        for other in sources {
            if self.source(other)?.frame != frame {
                let (first, other) = (&self.graph[first].name, &self.graph[other].name);
                return Err(invalid!("inputs `{first}` and `{other}` are in different frames"));
            }
        }
        Ok(frame)
    }
}
