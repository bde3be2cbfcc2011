//! Follows what is known of tensors through identities and into function calls, without running anything.

use foldhash::HashMap;

use crate::Result;
use crate::error::invalid;
use crate::graph::{Graph, NodeId, Output};
use crate::nesting::Depth;

/// Bounds what a small file can ask for, as with functions that each call the next one twice.
const MAX_CALLS: usize = 1 << 12;

/// What is known of the tensors of one graph or function body.
pub(super) type Known<V> = HashMap<Output, V>;

/// Calls `visit` for the nodes of `order`, and for those of the functions that they call unconditionally. It
/// gets the node's graph, and may add what it knows of the node's outputs. Errors speak of the calls as `what`.
pub(super) fn follow<V: Clone + Send>(
    graph: &Graph,
    order: &[NodeId],
    known: Known<V>,
    depth: Depth,
    what: &'static str,
    visit: impl FnMut(&Graph, NodeId, &mut Known<V>) -> Result<()> + Send,
) -> Result<()> {
    Walk { outer: graph, what, calls: 0, visit }.nodes(graph, order, known, depth)
}

struct Walk<'a, F> {
    outer: &'a Graph,
    what: &'static str,
    calls: usize,
    visit: F,
}

impl<F> Walk<'_, F> {
    fn nodes<V: Clone + Send>(
        &mut self,
        graph: &Graph,
        order: &[NodeId],
        mut known: Known<V>,
        depth: Depth,
    ) -> Result<()>
    where
        F: FnMut(&Graph, NodeId, &mut Known<V>) -> Result<()> + Send,
    {
        for &id in order {
            let node = &graph[id];
            let input = |index: usize| node.inputs.get(index).and_then(|input| known.get(input)).cloned();
            match node.op() {
                "Identity" => {
                    let forwarded = input(0);
                    known.extend(forwarded.map(|value| (id.output(0), value)));
                }
                "StatefulPartitionedCall" | "PartitionedCall" => {
                    self.calls += 1;
                    if self.calls > MAX_CALLS {
                        return Err(invalid!("{} are more than {MAX_CALLS}", self.what));
                    }
                    let depth = depth.deeper(self.what)?;
                    let function = self.outer.function(node.attrs.func("f")?)?;
                    let params = function.params.iter().enumerate();
                    let arguments =
                        params.filter_map(|(index, param)| Some((param.output(0), input(index)?)));
                    let (arguments, body) = (arguments.collect(), &function.body);
                    let order = body.needed(body.nodes().map(|(id, _)| id), &[]);
                    depth.enter(|| self.nodes(body, &order, arguments, depth))?;
                }
                _ => (self.visit)(graph, id, &mut known)?,
            }
        }
        Ok(())
    }
}
