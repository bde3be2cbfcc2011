//! Rewrites a graph so that it gives the same results with less work.
//!
//! Each [`Pass`] is one sweep over the nodes, inputs first. What a pass cannot prove, it leaves alone, so a
//! node that would fail is still there to fail when it runs.
//!
//! Results can differ in rounding, and so in where a sum overflows: scales move into weights, and fused ops
//! add in another order. A node whose result is not needed may be dropped, and its error with it. No pass
//! rewrites a `Switch`, `Merge` or `Enter`, or anything after one.
//!
//! # Fusion
//!
//! These patterns need `float32`, channels last, and intermediate results that nothing else uses.
//!
//! | Pattern | Becomes |
//! | --- | --- |
//! | A convolution, product or `Einsum` with constant weights, then a bias, a residual and an activation | `_FusedConv2D`, `_FusedDepthwiseConv2dNative` or `_FusedMatMul` |
//! | A pointwise convolution and the depthwise one after it | `_FusedBottleneck` |
//! | A product, a scale, an added mask, a softmax and a product, with their transposes | `_FusedAttention` |
//! | Connected elementwise ops, with sums or means along a last axis of known length | `_FusedElementwise` |
//!
//! A session's plan packs each fused layer's weights once, for this processor's vectors. The packed weights
//! are a second copy, so a very large model gets none and is packed piece by piece as it runs.
//!
//! Many 3 by 3 filters are also transformed for Winograd's method, which makes them up to four times as
//! large. Its rounding errors are relative to the largest value within 6 by 6 pixels, so a layer whose input
//! has an outlier, or a value that is not finite, is computed directly.
//!
//! # Plug-ins
//!
//! A plug-in's switch can only veto: if any plug-in turns a pass off, it stays off. Switches of TensorFlow
//! that have no pass here, such as `auto_mixed_precision`, are accepted and have no effect.

mod arithmetic;
mod batch_norm;
mod common;
mod dependencies;
mod fold;
mod fuse;
mod inline;
mod item;
mod layer;
mod options;
mod pack;
mod pad;
mod plugin;
mod prune;
mod sweep;
mod tensordot;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

pub use item::Item;
pub use options::{Options, Pass};
pub use plugin::{Plugin, TriState};

use self::sweep::Sweep;
use crate::graph::{Function, Graph};
use crate::op::AttrValue;
use crate::{Context, Result};

/// Optimizes the item's graph and the functions that it calls, and points its feeds, fetches and targets at
/// the new nodes. Only a plug-in can make this fail.
pub fn run(cx: &Context, item: &mut Item, options: &Options) -> Result<()> {
    let options = options.for_graph(&item.graph);
    rewrite(cx, item, &options);
    if options.runs(Pass::Inline) {
        rewrite_functions(cx, &mut item.graph, &options.for_functions());
    }
    options.plugins.iter().try_for_each(|plugin| timed(cx, "plugin", || plugin.apply(item)))
}

type Rewrite = fn(&mut Sweep<'_>);

fn timed<T>(cx: &Context, pass: &str, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    cx.metrics().pass_nanos.cell([pass]).increment_by(started.elapsed().as_nanos() as u64);
    result
}

fn rewrite(cx: &Context, item: &mut Item, options: &Options) {
    let prunes = options.runs(Pass::Prune);
    let is_cut = timed(cx, Pass::Prune.name(), || {
        let is_cut = prune::cut_at_feeds(cx.ops(), item);
        prune::run(item, prunes);
        is_cut
    });
    // A fed tensor need not be what its node computes, so nothing may be concluded from that node.
    if !is_cut {
        return;
    }
    let passes: [(Pass, Rewrite); 15] = [
        (Pass::Inline, inline::run),
        (Pass::Dependencies, dependencies::run),
        (Pass::PackWeights, pack::absorb_transposes),
        (Pass::FoldConstants, fold::constants),
        (Pass::FoldShapes, fold::shapes),
        (Pass::Arithmetic, arithmetic::run),
        (Pass::CommonSubexpressions, common::run),
        (Pass::PackWeights, pack::run),
        (Pass::PackWeights, tensordot::run),
        (Pass::FoldPad, pad::run),
        (Pass::FoldBatchNorm, batch_norm::run),
        (Pass::Fuse, fuse::attention::run),
        (Pass::Fuse, fuse::layers::run),
        (Pass::Fuse, fuse::elementwise::run),
        (Pass::Fuse, fuse::bottleneck::run),
    ];
    for (pass, run) in passes.into_iter().filter(|&(pass, _)| options.runs(pass)) {
        timed(cx, pass.name(), || {
            let mut sweep = Sweep::new(cx.ops(), options, item);
            run(&mut sweep);
            sweep.finish();
            prune::run(item, prunes);
        });
    }
}

/// The names of the functions that a graph's nodes refer to.
fn callees(graph: &Graph) -> Vec<String> {
    let values = graph.nodes.iter().flat_map(|node| node.attrs.iter());
    let names = values.flat_map(|(_, value)| match value {
        AttrValue::Func(name) => std::slice::from_ref(name),
        AttrValue::Funcs(names) => names,
        _ => &[],
    });
    names.map(|name| name.0.clone()).collect()
}

fn rewrite_functions(cx: &Context, graph: &mut Graph, options: &Options) {
    let (mut waiting, mut seen) = (callees(graph), BTreeSet::new());
    while let Some(name) = waiting.pop() {
        let Some(function) = graph.library.get(&name).filter(|_| seen.insert(name.clone())) else { continue };
        let Function { name: own_name, body, params, results, control_results } = Function::clone(function);
        let (labels, fetches): (Vec<_>, _) = results.into_iter().unzip();
        let feeds = params.iter().map(|param| param.output(0)).collect();
        let mut item = Item { graph: body, feeds, fetches, targets: control_results };
        item.graph.library = mem::take(&mut graph.library);
        rewrite(cx, &mut item, options);
        graph.library = mem::take(&mut item.graph.library);
        waiting.extend(callees(&item.graph));
        let function = Function {
            name: own_name,
            body: item.graph,
            params: item.feeds.iter().map(|feed| feed.node).collect(),
            results: labels.into_iter().zip(item.fetches).collect(),
            control_results: item.targets,
        };
        graph.library.insert(name, Arc::new(function));
    }
}
