//! Makes a model of a SavedModel.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::restore::{self, Restored};
use super::signature::listed;
use super::{Model, Signature, assets, freeze, init, state};
use crate::checkpoint::Reader;
use crate::error::corrupt;
use crate::graph::{self, Graph, NodeId};
use crate::ops::lookup::Assets;
use crate::proto::{MetaGraphDef, SavedModel};
use crate::{Context, Error, ErrorKind, Result, Tensor};

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";
/// Where TensorFlow 1 keeps the init op. Without one, the initializers of the tables stand in for it.
const INIT_COLLECTIONS: [&str; 3] = ["saved_model_main_op", "legacy_init_op", "table_initializer"];

/// `folder` is empty or ends in a slash.
pub(super) fn load(cx: &Context, saved: SavedModel, folder: &str, tags: &[String]) -> Result<Model> {
    let mut meta = choose(saved.meta_graphs, tags)?;
    let def = meta.graph_def.take().ok_or_else(|| corrupt!("it holds no graph"))?;
    let mut graph = graph::decode::graph(def, cx.ops())?;
    let mut signatures = signatures(&meta)?;
    let init_ops = init_ops(&meta).iter().map(|name| Ok(graph.output(name)?.node));
    let init_ops = init_ops.collect::<Result<Vec<_>>>()?;
    state::name_tables(&mut graph);
    let asset_paths = assets::bind(&mut graph, &meta, &init_ops)?;

    // Keep what the signatures need, and the initializers of the variables and tables among that.
    let mut roots = if signatures.is_empty() { computation(&graph, &meta) } else { Vec::new() };
    for port in signatures.iter().flat_map(|signature| signature.inputs.iter().chain(&signature.outputs)) {
        roots.push(graph.output(&port.tensor)?.node);
    }
    let all = init::split(&graph, &init_ops);
    let (needed, used) = init::needed_by(&all, &graph, &graph.needed(roots.iter().copied(), &[]));
    let initializers = Vec::from_iter(needed.into_iter().map(|index| all[index].clone()));
    roots.extend(initializers.iter().filter_map(|initializer| graph.find(&initializer.node)));

    let mut restored = match meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) {
        Some(saver) => restore::find(&graph, graph.output(&saver.restore_op_name)?.node, cx.nesting())?,
        None => Restored::default(),
    };
    let is_used = |id: &NodeId| state::name(&graph[*id]).is_some_and(|name| used.contains(name));
    restored.variables.retain(|id, _| is_used(id));
    restored.tables.retain(|id, _| is_used(id));
    let (mut values, imports) = read_checkpoint(cx, &mut graph, &restored, folder)?;
    values.extend(asset_paths);
    let table_imports = imports.iter().map(|&id| graph[id].name.clone()).collect();

    let mut kept = graph.needed(roots.into_iter().chain(imports), &[]);
    kept.sort_unstable();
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
        table_imports,
        initializers,
        assets: Some(Arc::new(Assets::new(cx.filesystem()?.clone(), folder))),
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

fn init_ops(meta: &MetaGraphDef) -> &[String] {
    let declared = meta.signature_def.get(INIT_SIGNATURE).and_then(|def| def.outputs.get(INIT_SIGNATURE));
    let collected = |name: &&str| Some(meta.collection_def.get(*name)?.node_list.as_ref()?.value.as_slice());
    let declared = declared.map(|info| std::slice::from_ref(&info.name));
    declared.or_else(|| INIT_COLLECTIONS.iter().find_map(collected)).unwrap_or_default()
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
            || ["InitializeTable", "LookupTableImport", "LookupTableExport", "LookupTableInsert"]
                .iter()
                .any(|op| node.op.starts_with(op))
            || matches!(node.op(), "VarIsInitializedOp" | "IsVariableInitialized")
            || sources.any(|source| is_left_out[source.0]);
        !is_left_out[id.0]
    });
    order
}

/// The saved values of the variables, and a new node for each table that imports its saved entries.
fn read_checkpoint(
    cx: &Context,
    graph: &mut Graph,
    restored: &Restored,
    folder: &str,
) -> Result<(BTreeMap<NodeId, Tensor>, Vec<NodeId>)> {
    if restored.variables.is_empty() && restored.tables.is_empty() {
        return Ok(Default::default());
    }
    let checkpoint = Reader::open(cx, &format!("{folder}variables/variables"))?;
    let mut variables = Vec::from_iter(&restored.variables);
    variables.sort_by_cached_key(|(_, saved)| checkpoint.position(&saved.name));
    let read = |(&id, saved)| Ok((id, restore::read(&checkpoint, saved, &graph[id])?));
    let values = variables.into_iter().map(read).collect::<Result<_>>()?;
    let imports =
        restored.tables.iter().map(|(&id, saved)| restore::add_import(graph, id, &checkpoint, saved));
    Ok((values, imports.collect::<Result<_>>()?))
}
