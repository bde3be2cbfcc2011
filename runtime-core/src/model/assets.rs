//! Points a graph at the files in its model's `assets/`.

use std::collections::{BTreeMap, BTreeSet};

use super::flow::{self, Known};
use super::{freeze, state};
use crate::graph::{Graph, Node, NodeId};
use crate::nesting::Depth;
use crate::ops::lookup::Assets;
use crate::proto::{self, AssetFileDef, MetaGraphDef};
use crate::{Bytes, Error, ErrorKind, Result, Tensor};

/// Where TensorFlow 1 lists the assets.
const COLLECTION: &str = "saved_model_assets";

/// Makes a constant of each tensor that TensorFlow's loader would feed an asset's path to.
///
/// TensorFlow 2 has the init op copy each path into a variable. Those assignments are taken out and returned
/// as the variables' values, so that they can be frozen like saved ones.
pub(super) fn bind(
    graph: &mut Graph,
    meta: &MetaGraphDef,
    init: &[NodeId],
) -> Result<BTreeMap<NodeId, Tensor>> {
    let mut paths = BTreeMap::new();
    for asset in declared(meta)? {
        // A tool that pruned the graph may have left the list as it was.
        let Some(tensor) = asset.tensor_info.and_then(|info| graph.output(&info.name).ok()) else { continue };
        let (node, path) = (graph.node_mut(tensor.node), Tensor::scalar(Assets::path_of(&asset.filename)));
        *node = freeze::constant(node.name.clone(), &path);
        paths.insert(tensor.node, path);
    }
    let mut variables = BTreeMap::new();
    for id in graph.needed(init.iter().copied(), &[]) {
        if let ("AssignVariableOp", &[variable, value]) = (graph[id].op(), graph[id].inputs())
            && let Some(path) = paths.get(&value.node).filter(|_| graph[variable.node].op == "VarHandleOp")
        {
            variables.insert(variable.node, path.clone());
            let node = graph.node_mut(id);
            *node = Node::new(node.name.clone(), "NoOp").with_control(node.control.iter().copied());
        }
    }
    Ok(variables)
}

fn declared(meta: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    match meta.collection_def.get(COLLECTION).and_then(|collection| collection.any_list.as_ref()) {
        Some(list) if meta.asset_file_def.is_empty() => {
            list.value.iter().map(|any| proto::decode(&any.value)).collect()
        }
        _ => Ok(meta.asset_file_def.clone()),
    }
}

/// Fails if `nodes` are sure to read a file that is missing, or that they may not read.
pub(super) fn check_reads(
    graph: &Graph,
    nodes: &[NodeId],
    assets: Option<&Assets>,
    depth: Depth,
) -> Result<()> {
    let outer = nodes.iter().map(|&id| &graph[id]);
    let inner = state::called(graph, outer.clone()).into_iter().flat_map(|function| &function.body.nodes);
    if !outer.chain(inner).any(|node| node.op == "ReadFile") {
        return Ok(());
    }
    let assets = assets.ok_or_else(|| Error::new(ErrorKind::Denied, Assets::NONE))?;
    let mut paths = BTreeSet::new();
    // If the calls are too many to follow, the rest of the names are checked only when they are read.
    let _ = flow::follow(graph, nodes, Known::<Bytes>::default(), depth, "calls", |graph, id, known| {
        let node = &graph[id];
        if node.op == "Const" {
            let text = node.attrs.tensor("value").and_then(Tensor::to_scalar);
            known.extend(text.ok().map(|text| (id.output(0), text)));
        } else if node.op == "ReadFile" {
            paths.extend(node.inputs.first().and_then(|name| known.get(name)).cloned());
        }
        Ok(())
    });
    paths.iter().try_for_each(|path| assets.open(path).map(drop))
}
