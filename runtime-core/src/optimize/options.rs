//! Which passes run, and what they may assume.

use std::collections::BTreeSet;

use super::plugin::{self, Plugin};
use crate::graph::Graph;
use crate::{Error, ErrorKind, Result};

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident $name:literal $switch:literal,)*) => {
        /// One of the built-in rewrites.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Pass {
            $($(#[$doc])* $pass,)*
        }

        impl Pass {
            /// All of them, in the order in which they run.
            pub const ALL: &[Self] = &[$(Self::$pass),*];

            /// Its label in metrics.
            pub fn name(self) -> &'static str {
                match self { $(Self::$pass => $name,)* }
            }

            /// TensorFlow's name for the switch by which a [`Plugin`] vetoes it.
            pub fn switch(self) -> &'static str {
                match self { $(Self::$pass => $switch,)* }
            }
        }
    };
}

passes! {
    /// Drops nodes that no fetch or target needs.
    Prune "prune" "disable_model_pruning",
    /// Replaces calls with their functions' nodes, and optimizes the functions that remain.
    Inline "inline" "function_optimization",
    /// Removes identities, and control edges that order no effect.
    Dependencies "dependencies" "dependency_optimization",
    /// Computes what depends only on constants.
    FoldConstants "fold_constants" "constant_folding",
    /// Computes shapes that are known, and what depends only on them and on constants.
    FoldShapes "fold_shapes" "shape_optimization",
    /// Removes ops that give back their input.
    Arithmetic "arithmetic" "arithmetic_optimization",
    /// Merges nodes that compute the same.
    CommonSubexpressions "common_subexpressions" "common_subgraph_elimination",
    /// Transposes constant weights ahead of time, and drops the reshapes around a product with them.
    PackWeights "pack_weights" "layout_optimizer",
    /// Makes zero padding part of the convolution or the pool that follows.
    FoldPad "fold_pad" "remapping",
    /// Moves a scale and shift of each channel into the weights and bias of the layer before.
    FoldBatchNorm "fold_batch_norm" "remapping",
    /// Joins ops into fused layers, attention and elementwise programs.
    Fuse "fuse" "remapping",
}

/// How to optimize. By default every [`Pass`] runs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    skipped: BTreeSet<Pass>,
    pub(super) trusts_feeds: bool,
    pub(super) plugins: Vec<Plugin>,
}

impl Options {
    /// Leaves a pass out.
    pub fn without(mut self, pass: Pass) -> Self {
        self.skipped.insert(pass);
        self
    }

    /// Promises that each feed will fit the shape that its placeholder declares.
    pub fn assume_valid_feeds(self, trusts_feeds: bool) -> Self {
        Self { trusts_feeds, ..self }
    }

    /// Adds a plug-in. One that lacks a device type or an optimizer is [`ErrorKind::FailedPrecondition`], and
    /// a second for one device type is [`ErrorKind::AlreadyExists`].
    pub fn plugin(mut self, plugin: Plugin) -> Result<Self> {
        plugin.check()?;
        let kind = &plugin.device_type;
        if self.plugins.iter().any(|other| other.device_type == *kind) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("there already is a plug-in for {kind}"),
            ));
        }
        self.plugins.push(plugin);
        Ok(self)
    }

    pub(super) fn runs(&self, pass: Pass) -> bool {
        !self.skipped.contains(&pass)
    }

    /// With only the plug-ins that apply to the graph, and without the passes that they veto.
    pub(super) fn for_graph(&self, graph: &Graph) -> Self {
        let mut options = self.clone();
        options.plugins.retain(|plugin| plugin.applies_to(graph));
        options.skipped.extend(Pass::ALL.iter().filter(|&&pass| plugin::vetoed(&options.plugins, pass)));
        options
    }

    /// The promise about feeds is for the outer graph's nodes alone.
    pub(super) fn for_functions(&self) -> Self {
        Self { skipped: self.skipped.clone(), ..Self::default() }
    }
}
