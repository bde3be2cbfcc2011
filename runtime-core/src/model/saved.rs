//! Makes a model of a SavedModel.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::signature::listed;
use super::{Model, Signature, freeze, restore};
use crate::checkpoint::Reader;
use crate::error::corrupt;
use crate::graph::{self, Graph, NodeId};
use crate::proto::{MetaGraphDef, SavedModel};
use crate::{Context, Error, ErrorKind, Result, Tensor};

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";
/// Where TensorFlow 1 keeps the init op.
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];

/// `folder` is empty or ends in a slash.
pub(super) fn load(cx: &Context, saved: SavedModel, folder: &str, tags: &[String]) -> Result<Model> {
    let mut meta = choose(saved.meta_graphs, tags)?;
    let def = meta.graph_def.take().ok_or_else(|| corrupt!("it holds no graph"))?;
    let mut graph = graph::decode::graph(def, cx.ops())?;
    let mut signatures = signatures(&meta)?;
    let init = init_op(&meta).map(|name| graph.output(name).map(|output| output.node)).transpose()?;

    let mut roots = if signatures.is_empty() { computation(&graph, &meta) } else { Vec::from_iter(init) };
    for port in signatures.iter().flat_map(|signature| signature.inputs.iter().chain(&signature.outputs)) {
        roots.push(graph.output(&port.tensor)?.node);
    }
    let mut kept = graph.needed(roots.into_iter().chain(init), &[]);
    kept.sort_unstable();
    let values = variables(cx, &graph, &kept, &meta, folder)?;
    // An init op that does nothing is not worth a run.
    let init = init.filter(|&id| graph[id].op != "NoOp" || !graph[id].control.is_empty());
    let init = init.map(|id| graph[id].name.clone());

    let moved = graph.retain(&kept);
    let mut values = values.into_iter().filter_map(|(id, value)| Some((moved[id.0]?, value))).collect();
    let mutable = freeze::freeze(&mut graph, &values, cx.nesting())?;
    values.retain(|id, _| mutable.contains(id));
    super::drop_unused_functions(&mut graph);
    if signatures.is_empty() {
        signatures.extend(Some(Signature::of_graph(&graph, cx.ops())).filter(|made| !made.inputs.is_empty()));
    }
    Ok(Model {
        cx: cx.clone(),
        graph: Arc::new(graph),
        tags: Some(tags_of(&meta).to_vec()),
        signatures,
        mutable: values,
        init,
        info: None,
    })
}

fn tags_of(meta: &MetaGraphDef) -> &[String] {
    meta.meta_info_def.as_ref().map_or(&[], |info| &info.tags)
}

fn choose(mut metas: Vec<MetaGraphDef>, tags: &[String]) -> Result<MetaGraphDef> {
    let serve = ["serve".to_owned()];
    let wanted = match (tags, metas.as_slice()) {
        (_, []) => return Err(corrupt!("it holds no graph")),
        ([], [only]) => tags_of(only),
        ([], _) => &serve,
        _ => tags,
    };
    let is_within = |some: &[String], all: &[String]| some.iter().all(|tag| all.contains(tag));
    match metas.iter().map(tags_of).position(|tags| is_within(tags, wanted) && is_within(wanted, tags)) {
        Some(index) => Ok(metas.swap_remove(index)),
        None => {
            let sets: Vec<_> = metas.iter().map(|meta| tags_of(meta).join(",")).collect();
            let message = format!("no graph has the tags `{}`; it has {}", wanted.join(","), listed(&sets));
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}

fn signatures(meta: &MetaGraphDef) -> Result<Vec<Signature>> {
    let defs = meta
        .signature_def
        .iter()
        .filter(|(name, _)| ![INIT_SIGNATURE, TRAIN_SIGNATURE].contains(&name.as_str()));
    defs.map(|(name, def)| {
        Signature::of_def(name, def).map_err(|error| error.context(format!("signature `{name}`")))
    })
    .collect()
}

fn init_op(meta: &MetaGraphDef) -> Option<&String> {
    let declared = meta.signature_def.get(INIT_SIGNATURE).and_then(|def| def.outputs.get(INIT_SIGNATURE));
    let collected = |name: &&str| meta.collection_def.get(*name)?.node_list.as_ref()?.value.first();
    declared.map(|info| &info.name).or_else(|| INIT_COLLECTIONS.iter().find_map(collected))
}

/// For a model without signatures: the nodes that have no part in saving, initializing or training.
fn computation(graph: &Graph, meta: &MetaGraphDef) -> Vec<NodeId> {
    let filename = meta.saver_def.as_ref().and_then(|saver| graph.output(&saver.filename_tensor_name).ok());
    let mut is_left_out = vec![false; graph.len()];
    let mut order = graph.needed(graph.nodes().map(|(id, _)| id), &[]);
    order.retain(|&id| {
        let node = &graph[id];
        let mut sources = node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied());
        is_left_out[id.0] = filename == Some(id.output(0))
            || freeze::writes(&node.op)
            || matches!(node.op(), "VarIsInitializedOp" | "IsVariableInitialized")
            || sources.any(|source| is_left_out[source.0]);
        !is_left_out[id.0]
    });
    order
}

/// The saved values of the variables among `kept`, which is sorted.
fn variables(
    cx: &Context,
    graph: &Graph,
    kept: &[NodeId],
    meta: &MetaGraphDef,
    folder: &str,
) -> Result<BTreeMap<NodeId, Tensor>> {
    let Some(saver) = meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) else {
        return Ok(BTreeMap::new());
    };
    let restore_op = graph.output(&saver.restore_op_name)?.node;
    let mut wanted = Vec::from_iter(restore::assignments(graph, restore_op, cx.nesting())?);
    wanted.retain(|(id, _)| kept.binary_search(id).is_ok());
    if wanted.is_empty() {
        return Ok(BTreeMap::new());
    }
    // Close to their order in the shards, which suits read-ahead.
    wanted.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
    let checkpoint = Reader::open(cx, &format!("{folder}variables/variables"))?;
    wanted.into_iter().map(|(id, saved)| Ok((id, restore::read(&checkpoint, &saved, &graph[id])?))).collect()
}
