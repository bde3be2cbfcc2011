//! Joins ops into ones that make a single pass over memory. Each file is one sweep, and knows patterns, not models.

pub(super) mod attention;
pub(super) mod bottleneck;
pub(super) mod elementwise;
pub(super) mod layers;

use super::layer::{CONV, DENSE, DEPTHWISE};
use crate::graph::Node;

/// The `fused_ops` of a fused layer that has no activation yet, and so can take further steps.
fn steps_of(node: &Node) -> Option<&[String]> {
    let is_activated = node.attrs.strings("activation").is_ok_and(|steps| !steps.is_empty());
    node.attrs
        .strings("fused_ops")
        .ok()
        .filter(|_| matches!(node.op(), CONV | DENSE | DEPTHWISE) && !is_activated)
}
